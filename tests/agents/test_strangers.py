"""`learned` and `emergent` among other policies, where the network plays every turn itself."""

from statistics import fmean

import pytest

from bare_games import bare_game, failures
from calbench_agents import Emergent, Learned
from calbench_agents.baselines import BASELINES
from calbench_agents.learned.policy import EMERGENT, SHIPPED
from calbench_env import generate_scenarios
from calbench_eval import evaluate, exposure, play
from chatty import Plain

TASKS = generate_scenarios(10, seed=3, like="varied")
trained = pytest.mark.parametrize("policy", ["learned", "emergent"])


def in_one_seat(policy, others, index):
    return [policy if seat == index % 5 else others for seat in range(5)]


def success_of_its_meetings(games):
    """Game `index` has the network in seat `index % 5`."""
    own = [
        record for index, game in enumerate(games) for record in game.rounds if index % 5 in record.meeting.participants
    ]
    return fmean(record.outcome.failure is None for record in own)


@trained
@pytest.mark.parametrize("others", [*BASELINES, "sieve", "training", "validation"])
def test_in_one_seat_it_schedules_its_meetings(policy, others):
    games = [bare_game(task, in_one_seat(policy, others, index), seed=index) for index, task in enumerate(TASKS)]
    assert success_of_its_meetings(games) >= 0.9
    assert not any("invalid" in failures(game) for game in games)


@trained
def test_among_imap_it_pays_little_more_than_imap(policy):
    costs = [play(task, in_one_seat(policy, "imap", index)).metrics().excess_cost for index, task in enumerate(TASKS)]
    assert fmean(costs) < fmean(play(task, "imap").metrics().excess_cost for task in TASKS) + 200


@trained
def test_it_answers_follows_and_leads_those_that_write_only_text(policy):
    teams = [[policy if seat == index % 5 else Plain() for seat in range(5)] for index in range(len(TASKS))]
    assert success_of_its_meetings(list(map(bare_game, TASKS, teams))) >= 0.9


@pytest.mark.parametrize(("make", "weights"), [(Learned, SHIPPED), (Emergent, EMERGENT)], ids=["learned", "emergent"])
def test_a_copy_of_its_weights_plays_the_same_turns(make, weights, tmp_path):
    (tmp_path / "copy.npz").write_bytes(weights.read_bytes())
    games = [
        bare_game(TASKS[0], ["imap", policy, "sieve", "sd-map", policy])
        for policy in (make(), Learned(tmp_path / "copy.npz"))
    ]
    assert [record.attempts for record in games[0].rounds] == [record.attempts for record in games[1].rounds]


@trained
def test_a_mixed_game_replays_for_exposure(policy, tmp_path):
    team = f"imap,{policy},{policy},sieve,{policy}"
    (summary,) = evaluate([team], TASKS[:1], out=tmp_path, exposure_cells=5).summaries
    assert summary.figures["exposure"].mean > 0
    assert exposure(TASKS[0], team, cells=5).total > 0
