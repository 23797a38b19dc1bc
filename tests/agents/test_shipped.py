"""The networks `learned` and `emergent` among their own kind, within loose bounds."""

import json
import subprocess
import sys
from statistics import fmean

import pytest

import calbench_env
from bare_games import bare_game, failures
from calbench_agents import make_policy
from calbench_agents.baselines import BASELINES
from calbench_agents.learned.policy import EMERGENT, SHIPPED, unpack_weights
from calbench_env import generate_scenarios
from calbench_eval import evaluate, play
from calbench_training import Recipe, load_recipe

trained = pytest.mark.parametrize("policy", ["learned", "emergent"])


@pytest.mark.parametrize(
    ("weights", "name", "start"), [(SHIPPED, "shipped", None), (EMERGENT, "polish", "runs/emergent")]
)
def test_its_small_file_comes_from_the_whole_of_its_recipe(weights, name, start):
    header, recipe = unpack_weights(weights.read_bytes())[0], load_recipe(name).model_copy(update={"start_from": start})
    assert (header["format"], header["version"]) == ("calbench-turn-weights", 2)
    assert Recipe(**header["origin"]["recipe"]) == recipe
    assert header["origin"]["steps"] >= recipe.ppo.steps
    assert weights.stat().st_size < 500_000


def test_emergent_has_no_teacher_in_either_stage():
    first, second = load_recipe("emergent"), load_recipe("polish")
    assert (first.start_from, first.imitation.teacher, second.imitation.teacher) == (None, None, None)


def test_both_are_ahead_of_imap_on_unseen_tasks(tmp_path):
    tasks = generate_scenarios(20, seed=3, like="varied")
    *ours, imap = (
        each.figures
        for each in evaluate(["learned", "emergent", "imap"], tasks, out=tmp_path, exposure_cells=4).summaries
    )
    for figures in ours:
        assert figures["success_rate"].mean == 1
        assert figures["score_strict"].mean > imap["score_strict"].mean
    assert ours[0]["score"].mean > imap["score"].mean + 0.03


@trained
@pytest.mark.parametrize(
    "game",
    [
        {"costs": "uniform"},
        {"like": "blocked"},
        {"num_slots": 12, "num_agents": 3},
        {"num_slots": 24, "num_agents": 7},
        {"meeting_size": 2},
        {"meeting_size": 4},
        {"num_slots": 40},
    ],
    ids=str,
)
def test_it_plays_other_games(policy, game):
    games = [bare_game(task, policy) for task in generate_scenarios(3, seed=3, **game)]
    assert fmean(record.outcome.failure is None for each in games for record in each.rounds) >= 0.85
    assert not any("invalid" in failures(each) for each in games)


@trained
def test_a_meeting_of_one_needs_no_talk(policy):
    game = play(generate_scenarios(1, seed=3, meeting_size=1)[0], policy).metrics()
    assert (game.success_rate, game.messages) == (1, 0)


@trained
def test_a_turn_depends_on_the_view_alone(policy):
    env, team = calbench_env.env(), [make_policy(policy) for _ in range(5)]
    env.reset(seed=0)
    while not env.game.over:
        turn = team[env.game.agent].act(env.view())
        assert turn == make_policy(policy).act(env.view())
        env.step(turn)


def test_both_play_without_numba_or_torch():
    code = (
        "import sys, calbench_env, calbench_eval.cli, calbench_training;"
        "calbench_eval.play(calbench_env.load_suite()[0], ['learned', 'emergent'] * 2 + ['learned']);"
        "print(sorted({'matplotlib', 'numba', 'stable_baselines3', 'torch'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.usefixtures("no_exposure")
def test_both_are_default_teams_at_any_size(calbench):
    calbench("generate", "--count", 1, "--agents", 4, "--slots", 8, "--out", "tasks.jsonl")
    summaries = json.loads(calbench("eval", "--tasks", "tasks.jsonl", "--json").out)["summaries"]
    assert [summary["team"] for summary in summaries] == [*BASELINES, "sieve", "learned", "emergent"]
