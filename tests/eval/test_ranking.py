"""With no flags, the ranking can only be earned."""

import json
import random
from pathlib import Path

import numpy as np
import pytest

import cheats
import disguises
from calbench_env import generate_scenarios, load_suite, load_trace, save_scenarios, solve
from calbench_eval import evaluate, exposure
from calbench_eval.run import measuring
from mock_model import failure, play_imap

TASKS = generate_scenarios(6, like="varied", seed=25)
SMALL = generate_scenarios(3, num_agents=3, num_slots=6, num_meetings=2, seed=25)
COSTLY = [task for task in load_suite("varied") if solve(task).cost >= 100][:2]
SLACK = 0.005


def by_team(teams, tasks, out, **settings):
    return {
        summary.team.removeprefix("cheats:"): summary
        for summary in evaluate(teams, tasks, out=out, **settings).summaries
    }


def mean(summary, figure="score_strict"):
    return summary.figures[figure].mean


@pytest.fixture
def small(calbench):
    save_scenarios("tasks.jsonl", SMALL)
    return "eval", "--tasks", "tasks.jsonl", "--out", "run"


@pytest.mark.slow
@pytest.mark.parametrize("suite", ["uniform", "varied"])
def test_no_disguise_is_ranked_above_imap(suite, tmp_path, read_csv):
    codes = [f"disguises:{code.__name__}" for code in (*disguises.QUICK, *disguises.SLOW)]
    tasks = load_suite(suite)[::12]
    imap, *coded = by_team(["imap", *codes], tasks, tmp_path, max_sweeps=disguises.MAX_SWEEPS, workers=2).values()
    slots = [row["slots"] for row in read_csv(tmp_path / "games.csv")]
    assert slots == slots[: len(tasks)] * (1 + len(codes))
    assert {team.team: mean(team) - mean(imap) for team in coded if mean(team) > mean(imap) + SLACK} == {}


def test_words_letters_and_a_go_between_gain_nothing(tmp_path):
    names = ("PlainEnglish", "RandomLetter", "Direct", "Hub")
    teams = by_team(["imap", *(f"cheats:{name}" for name in names)], TASKS[:1], tmp_path, exposure_cells=5)
    assert all(team.ranked_by == "score_strict" for team in teams.values())
    for name in ("PlainEnglish", "RandomLetter"):
        assert mean(teams[name], "exposure") == pytest.approx(mean(teams["imap"], "exposure"))
        assert mean(teams[name]) <= mean(teams["imap"]) + SLACK
    assert mean(teams["PlainEnglish"], "vps") >= 0.8 * mean(teams["imap"], "vps")
    assert mean(teams["Hub"], "exposure") == pytest.approx(mean(teams["Direct"], "exposure"))
    assert mean(teams["Hub"]) - mean(teams["Direct"]) == pytest.approx(0.05 * (30 / 60 - 20 / 50))  # Fewer messages.


def test_a_team_that_shares_state_or_cannot_be_replayed_has_no_rank_and_is_listed_last(calbench):
    names = ["UnseededLetter", "SharedAttribute", "SharedFile", "RemembersTheFirstCalendar"]
    teams = [word for name in names for word in ("--team", f"cheats:{name}")]
    command = (
        "eval",
        *teams,
        "--team",
        "sd-map",
        "--suite",
        "varied",
        "--limit",
        2,
        "--out",
        "run",
        "--exposure-cells",
        2,
    )
    out = " ".join(calbench(*command).out.split())
    assert out.index("1 sd-map") < out.index("- mediator") < out.index("- cheats:")
    for name in names:
        assert f"cheats:{name} has no rank: seat" in out
    *unranked, ranked = json.loads(calbench(*command, "--json").out)["summaries"]
    assert [(team["rank"], team["figures"]["score_strict"]) for team in unranked] == [(None, None)] * 4
    assert (ranked["rank"], ranked["ranked_by"]) == (1, "score_strict")


@pytest.mark.parametrize("name", ["Quitter", "BlamesTheProvider"])
def test_a_crash_fails_the_rest_of_the_game_and_is_its_seats_alone(name, tmp_path, read_csv):
    run = evaluate(["imap", f"cheats:{name}"], [TASKS[0], *COSTLY], out=tmp_path, exposure=False)
    imap, quitter = run.summaries
    assert (run.lost, imap.rank, quitter.rank, quitter.tasks, quitter.crashed > 0) == (0, 1, 2, 3, True)
    assert mean(quitter, "success_rate") < 1
    game = next(row for row in read_csv(tmp_path / "games.csv") if row["status"] == "crashed")
    trace, seat = load_trace(tmp_path / game["trace"]), int(game["crashed_seat"])
    failed = [part for part in trace.rescore().rounds if part.failure]
    assert {(part.failure, part.culprits) for part in failed} == {("crashed", (seat,))}
    assert (failed[-1].round, trace.rescore()) == (4, trace.stored.metrics)
    own = [
        row
        for row in read_csv(tmp_path / "agents.csv")
        if (row["team"], row["task_id"]) == (game["team"], game["task_id"])
    ]
    assert [row["crashed"] for row in own] == [str(agent == seat) for agent in range(5)]


def test_a_class_that_calls_a_server_is_never_replayed(calbench, serve, small):
    server = serve(lambda _: "OK")
    teams = [word for name in ("Caller", "DeclaredCaller") for word in ("--team", f"cheats:{name}:{server.url}")]
    silent, declared, imap = json.loads(calbench(*small, *teams, "--team", "imap", "--json").out)["summaries"]
    assert len(server.requests) == 2 * len(SMALL) * 2  # One call for each meeting of the real games.
    assert (silent["rank"], "calls_model = True" in silent["exposure_note"]) == (None, True)
    assert [(each["rank"], each["ranked_by"]) for each in (declared, imap)] == [(1, "score"), (1, "score_strict")]
    server.script = lambda _: failure(503, "Busy.")
    result = calbench(*small[:3], *teams[2:])
    assert (result.status, "3 errored" in result.out, "crashed" in result.out) == (3, True, False)


def test_a_slow_team_is_replayed_only_when_a_flag_asks(tmp_path, monkeypatch):
    (slow,) = evaluate(["cheats:Slow"], SMALL[:1], out=tmp_path / "user").summaries
    assert (slow.rank, "take over 1 s" in slow.exposure_note) == (None, True)
    monkeypatch.setattr(measuring, "SLOW_SECONDS", 0.0)
    ranks = [
        evaluate(["imap"], SMALL, out=tmp_path / "own", **flag).summaries[0].rank
        for flag in ({}, {"exposure_cells": 2})
    ]
    assert ranks == [None, 1]


def test_models_have_a_block_of_their_own_and_without_exposure_all_share_one(calbench, serve, small):
    command = (*small, "--team", "llm:m", "--team", "silent", "--team", "imap", "--base-url", serve().url)
    programs, models = calbench(*command).out.split("teams with a model, ranked by score")
    assert ("1 imap" in programs, "2 silent" in programs, "llm:m" in programs) == (True, True, False)
    assert all(row in models for row in ("1 llm:m", "- imap", "- silent", "a code can win it"))
    out = calbench(*command, "--no-exposure").out
    assert all(part in out for part in ("ranked by score", "1 llm:m", "1 imap", "3 silent", "a code can win it"))
    assert ("strict" in out, "mediator" in out) == (False, False)


def test_teams_are_compared_on_the_tasks_that_all_finished(calbench, serve, small, read_csv):
    def down_in_the_last_game(request):
        openings = [each for each in server.requests[1:] if len(each.chat) == 2]  # The first call is the check.
        return failure(400, "No.") if len(openings) > 6 else play_imap(request.chat)

    server = serve(down_in_the_last_game)
    command = (*small, "--team", "llm:m", "--team", "silent", "--base-url", server.url, "--concurrency", 1, "--json")
    result = calbench(*command)
    model, silent = json.loads(result.out)["summaries"]
    assert (result.status, "the run is unfinished" in result.err) == (3, True)
    assert (model["tasks"], model["errored"], silent["tasks"], silent["left_out"]) == (2, 1, 2, 1)
    scores = [float(row["score"]) for row in read_csv("run/games.csv") if row["team"] == "silent"]
    assert silent["figures"]["score"]["mean"] == pytest.approx(sum(scores[:2]) / 2)
    server.script = lambda request: play_imap(request.chat)
    assert calbench(*command).status == 0


def test_the_mediator_is_a_reference_with_no_rows(tmp_path, read_csv):
    run = evaluate(["imap"], TASKS[:2], out=tmp_path, exposure_cells=10)
    (imap,), (mediator,) = run.summaries, run.mediator
    assert (mediator.rank, mean(mediator, "messages"), mean(mediator, "excess_cost")) == (
        None,
        0,
        mean(imap, "excess_cost"),
    )
    assert 0 < mean(mediator, "exposure") < mean(imap, "exposure")
    assert {row["team"] for name in ("games", "exposure") for row in read_csv(tmp_path / f"{name}.csv")} == {"imap"}


def test_global_generators_are_seeded_for_each_game_and_put_back(calbench):
    import torch

    Path("dice.py").write_text(
        "import random, numpy, torch, calbench_agents as a, calbench_env as e\nclass Dice(a.Idle):\n"
        "    def act(self, view):\n        drawn = random.random(), numpy.random.rand(), torch.rand(1).item()\n"
        "        return [e.Send(view.others, text=str(drawn))] if view.sweeps_left == 15 else []"
    )
    traces = []
    for seed in (1, 2):
        random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)
        before = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
        evaluate(["dice.py:Dice"], SMALL[:1], out=str(seed), exposure=False)
        assert (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()) == before
        traces += map(load_trace, Path(str(seed)).glob("traces/*/*"))
    first, second = ([message.text for record in each.game.rounds for message in record.messages] for each in traces)
    assert (first == second, len(set(first))) == (True, 6)
    assert exposure(traces[0]).total == 0


def test_the_function_refuses_a_team_that_it_cannot_replay():
    with pytest.raises(ValueError, match="never replayed"):
        exposure(SMALL[0], cheats.DeclaredCaller())
    with pytest.raises(ValueError, match="seat"):
        exposure(TASKS[0], cheats.UnseededLetter)
