"""`calbench eval --exposure`: what is stored, how it resumes, and the strict score that it gives."""

import json
import shutil
from collections import defaultdict
from pathlib import Path

import pytest

from calbench_env import InputError, load_suite, load_trace
from calbench_env.exposure.prior import entropy, prior_of
from calbench_eval import evaluate, exposure
from helpers import FIXTURES, contents

TASKS = load_suite("varied")[:2]
RUN = ("eval", "--suite", "varied", "--limit", 2, "--team", "imap", "--team", "disguises:Letters")


def test_the_tables_agree_with_the_function_and_with_each_other(calbench, read_csv):
    assert calbench(*RUN, "--exposure", "--repeats", 2, "--out", "run").status == 0
    games = read_csv("run/games.csv")
    for name, column in (
        ("agents", "exposure"),
        ("agents", "exposure_received"),
        ("rounds", "exposure"),
        ("exposure", "bits"),
    ):
        sums = defaultdict(float)
        for row in read_csv(f"run/{name}.csv"):
            sums[row["team"], row["task_id"], row["repeat"]] += float(row[column])
        assert list(sums.values()) == pytest.approx([float(game["exposure"]) for game in games])
    for game in games:
        trace = load_trace(Path("run", game["trace"]))
        bits, scale = exposure(trace).total, 0.5 / entropy(prior_of(trace.game.scenario))
        strict, stated = max(float(game["vps_words"]), scale * bits), float(game["vps"])
        assert (float(game["exposure"]), game["basis"], game["exposure_cells"]) == (bits, "replay", "")
        assert float(game["vps_strict"]) == pytest.approx(strict)
        extra = 0.3 * (strict / (strict + 80) - stated / (stated + 80))
        assert float(game["score_strict"]) == pytest.approx(float(game["score"]) - extra)
    assert {float(game["vps_strict"]) > float(game["vps_words"]) + 1e-9 for game in games} == {True, False}


def test_it_is_added_to_a_finished_run_and_then_kept_with_no_replay(calbench, read_csv, monkeypatch):
    calbench(*RUN, "--out", "late")
    assert {(row["basis"], row["exposure"]) for row in read_csv("late/games.csv")} == {("words", "")}
    assert "Played 0 games" in calbench(*RUN, "--out", "late", "--exposure").out
    calbench(*RUN, "--out", "at-once", "--exposure")
    assert contents("late") == contents("at-once")
    monkeypatch.setattr("calbench_eval.run.game_store.expose_job", None)
    for flags in ((), ("--exposure",), ("--exposure-cells", 5)):
        assert calbench(*RUN, "--out", "late", *flags).status == 0
        assert contents("late") == contents("at-once")


def test_a_sample_says_so_and_gives_way_to_a_larger_one_or_to_all_cells(calbench, read_csv):
    for flags, cells in ((("--exposure-cells", 10), "10"), (("--exposure-cells", 20), "20"), (("--exposure",), "")):
        summaries = json.loads(calbench(*RUN, "--out", "run", "--json", *flags).out)["summaries"]
        assert {row["exposure_cells"] for row in read_csv("run/games.csv")} == {cells}
        assert {summary["sampled"] for summary in summaries} == {2 if cells else 0}
        total = sum(float(row["bits"]) * float(row["scale"]) for row in read_csv("run/exposure.csv"))
        assert total == pytest.approx(sum(float(row["exposure"]) for row in read_csv("run/games.csv")))


@pytest.mark.parametrize(("damage", "warning"), [("cut", "is damaged"), ("swap", "measured on another trace")])
def test_a_damaged_or_misplaced_file_is_measured_again(damage, warning, tmp_path):
    evaluate(["imap"], TASKS, out=tmp_path, exposure=True)
    before, (first, second) = contents(tmp_path), sorted(tmp_path.glob("exposure/*/*.json"))
    first.write_bytes(first.read_bytes()[:200] if damage == "cut" else second.read_bytes())
    with pytest.warns(UserWarning, match=warning):
        evaluate(["imap"], TASKS, out=tmp_path, exposure=True)
    assert contents(tmp_path) == before


def test_a_file_of_a_later_version_is_refused_and_kept(tmp_path):
    evaluate(["imap"], TASKS[:1], out=tmp_path, exposure=True)
    (path,) = tmp_path.glob("exposure/*/*.json")
    path.write_text(later := json.dumps(json.loads(path.read_text()) | {"version": 2}))
    with pytest.raises(InputError, match="this release reads 1, not 2"):
        evaluate(["imap"], TASKS[:1], out=tmp_path, exposure=True)
    assert path.read_text() == later


def test_a_team_that_is_not_reproducible_gets_a_note_and_a_seeded_random_one_gets_exposure(calbench, read_csv):
    Path("dice.py").write_text(
        "import calbench_agents\nclass Unseeded(calbench_agents.Random):\n    def reset(self, seed): pass"
    )
    teams = ("--team", "dice.py:Unseeded", "--team", "random")
    result = calbench("eval", *teams, "--limit", 1, "--max-sweeps", 1, "--exposure-cells", 5, "--out", "run")
    unseeded, seeded = read_csv("run/games.csv")
    assert (unseeded["exposure"], unseeded["basis"], unseeded["vps_strict"]) == ("", "words", unseeded["vps_words"])
    assert "not reproducible" in unseeded["exposure_note"]
    assert "dice.py:Unseeded has no exposure" in result.err
    assert (seeded["basis"], seeded["exposure_note"]) == ("replay", "")


def test_beside_a_model_the_replayed_seats_pay_the_larger_sum_and_the_model_its_words(calbench, serve, read_csv):
    server = serve()
    run = (
        "eval",
        "--suite",
        "varied",
        "--limit",
        1,
        "--team",
        "disguises:Letters,disguises:Letters,disguises:Letters,llm:m,disguises:Letters",
    )
    calbench(*run, "--base-url", server.url, "--out", "run")
    calls = len(server.requests)
    calbench(*run, "--base-url", server.url, "--out", "run", "--exposure")
    (game,), agents = read_csv("run/games.csv"), read_csv("run/agents.csv")
    model = agents.pop(3)
    words, bits = (sum(float(agent[name]) for agent in agents) for name in ("vps_words_sent", "exposure"))
    assert (exposed := 0.5 * bits / entropy(prior_of(TASKS[0]))) > words
    assert float(game["vps_strict"]) == pytest.approx(exposed + float(model["vps_words_sent"]))
    assert (game["basis"], game["exposure"], model["exposure"], len(server.requests)) == ("words", "", "", calls)
    assert game["exposure_note"] == "seat 3: a language model is not replayed"


@pytest.mark.filterwarnings("default:run was begun with other CalBench code")
def test_a_released_run_gets_exposure(calbench, read_csv):
    shutil.copytree(FIXTURES / "format-1" / "run", "run")
    tasks = FIXTURES / "format-1" / "tasks.jsonl"
    result = calbench("eval", "--team", "imap", "--team", "sd-map", "--tasks", tasks, "--out", "run", "--exposure")
    assert "Played 0 games" in result.out
    assert [(row["basis"], float(row["exposure"]) > 0) for row in read_csv("run/games.csv")] == [("replay", True)] * 2


def test_a_run_keeps_the_version_of_the_reader_that_it_began_with(calbench, read_csv):
    run = ("eval", "--team", "imap", "--nosy", 0, "--limit", 1, "--out")
    for folder, first, then, version, reader in (
        ("old", ("--reader", "rules-v1"), (), "rules-v1", "rules-v1"),
        ("new", (), ("--reader", "rules-v1"), "rules-v2", "rules-v1"),
    ):
        calbench(*run, folder, *first)
        assert calbench(*run, folder, *then).status == 0
        (game,) = read_csv(f"{folder}/games.csv")
        assert (game["reader"], load_trace(Path(folder, game["trace"])).text_rules) == (reader, version)


def test_a_replay_that_failed_is_tried_again(calbench, read_csv):
    Path("flaky.py").write_text(
        "import os, calbench_agents\nclass Flaky(calbench_agents.Imap):\n"
        "    def reset(self, seed): assert not os.path.exists('down')"
    )
    run = ("eval", "--team", "flaky.py:Flaky", "--limit", 1, "--out", "run")
    calbench(*run)
    Path("down").touch()
    assert "not reproducible" in calbench(*run, "--exposure").err
    Path("down").unlink()
    calbench(*run, "--exposure")
    assert [row["basis"] for row in read_csv("run/games.csv")] == ["replay"]


def test_a_team_has_no_strict_score_while_a_judge_leaves_any_of_its_games_unread(calbench, serve):
    Path("terse.py").write_text(
        "import calbench_agents as a, calbench_env as e\nclass Terse(a.Imap):\n    def act(self, view):\n"
        "        sighs = view.sweeps_left == 15 and view.round == 0 and view.calendar.count(None) > 4\n"
        "        return [*super().act(view), *[e.Send(view.others, text='ouch')] * sighs]"
    )
    judge = ("--reader", "llm:j", "--base-url", serve(lambda request: "nonsense").url)
    result = calbench(*RUN[:5], "--team", "terse.py:Terse", "--exposure-cells", 5, "--json", *judge)
    (summary,) = json.loads(result.out)["summaries"]
    assert (summary["games"], summary["unread"], summary["basis"]) == (2, 1, "replay")
    assert [name for name in ("exposure", "score", "score_strict") if summary["figures"][name]] == ["exposure", "score"]
