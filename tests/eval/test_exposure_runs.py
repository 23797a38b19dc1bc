"""Exposure in a run: what is stored, how it resumes, and the strict score that it gives."""

import json
import re
from collections import defaultdict
from pathlib import Path

import pytest

from calbench_env import InputError, generate_scenarios, load_trace, save_scenarios
from calbench_env.exposure.measure import DEFAULT_CELLS, entropy, prior_of
from calbench_env.metrics.score import Scorer
from calbench_eval import evaluate, exposure
from helpers import contents

SMALL = generate_scenarios(4, num_agents=3, num_slots=8, num_meetings=2, costs=(1, 100, 1000))
FILES = "exposure-v2/*/*.json"
EVAL = ("eval", "--tasks", "tasks.jsonl")
IMAP = (*EVAL, "--limit", 2, "--team", "imap")
RUN = (*IMAP, "--team", "disguises:Letters")


@pytest.fixture
def calbench(calbench):
    save_scenarios("tasks.jsonl", SMALL)
    return calbench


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
        strict, stated = scale * bits, float(game["vps"])
        assert (float(game["exposure"]), game["exposure_cells"]) == (bits, "")
        half = Scorer(trace.game.scenario, trace.settings.weights).vps_scale
        extra = 0.3 * (strict / (strict + half) - stated / (stated + half))
        assert float(game["score_strict"]) == pytest.approx(float(game["score"]) - extra)


def test_it_is_added_to_a_finished_run_and_then_kept_with_no_replay(calbench, read_csv, monkeypatch):
    calbench(*IMAP, "--out", "late", "--no-exposure")
    assert {(row["score_strict"], row["exposure"]) for row in read_csv("late/games.csv")} == {("", "")}
    assert "Played 0 games" in calbench(*IMAP, "--out", "late", "--exposure").out
    calbench(*IMAP, "--out", "at-once", "--exposure")
    assert contents("late") == contents("at-once")
    monkeypatch.setattr("calbench_eval.run.measuring.Measurer._replay", None)
    for flags in ((), ("--exposure",), ("--exposure-cells", 5)):
        assert calbench(*IMAP, "--out", "late", *flags).status == 0
        assert contents("late") == contents("at-once")


def test_a_sample_says_so_and_gives_way_to_a_larger_one_or_to_all_cells(calbench, read_csv):
    for flags, cells in ((("--exposure-cells", 10), "10"), (("--exposure-cells", 20), "20"), (("--exposure",), "")):
        summaries = json.loads(calbench(*IMAP, "--out", "run", "--json", *flags).out)["summaries"]
        assert {row["exposure_cells"] for row in read_csv("run/games.csv")} == {cells}
        assert {summary["sampled"] for summary in summaries} == {2 if cells else 0}
        total = sum(float(row["bits"]) * float(row["scale"]) for row in read_csv("run/exposure.csv"))
        assert total == pytest.approx(sum(float(row["exposure"]) for row in read_csv("run/games.csv")))


@pytest.mark.parametrize(
    ("damage", "warning"), [("cut", "is damaged"), ("shorten", "is damaged"), ("swap", "measured on another trace")]
)
def test_a_damaged_or_misplaced_file_is_measured_again(damage, warning, tmp_path):
    evaluate(["imap"], SMALL[:2], out=tmp_path, exposure=True)
    before, (first, second) = contents(tmp_path), sorted(tmp_path.glob(FILES))
    shortened = re.sub(rb'("parts":\[\[.*?\]).*\]\]', rb"\1]", first.read_bytes())
    assert len(json.loads(shortened)["exposure"]["exposure"]["parts"]) == 1
    first.write_bytes({"cut": first.read_bytes()[:200], "shorten": shortened, "swap": second.read_bytes()}[damage])
    with pytest.warns(UserWarning, match=warning):
        evaluate(["imap"], SMALL[:2], out=tmp_path, exposure=True)
    assert contents(tmp_path) == before


def test_a_file_of_a_later_version_is_refused_and_kept(tmp_path):
    evaluate(["imap"], SMALL[:1], out=tmp_path, exposure=True)
    (path,) = tmp_path.glob(FILES)
    path.write_text(later := json.dumps(json.loads(path.read_text()) | {"version": 3}))
    with pytest.raises(InputError, match="this release reads 2, not 3"):
        evaluate(["imap"], SMALL[:1], out=tmp_path, exposure=True)
    assert path.read_text() == later


def test_a_team_that_is_not_reproducible_gets_a_note_and_a_seeded_random_one_gets_exposure(calbench, read_csv):
    Path("dice.py").write_text(
        "import calbench_agents\nclass Unseeded(calbench_agents.Random):\n    def reset(self, seed): pass"
    )
    teams = ("--team", "dice.py:Unseeded", "--team", "random")
    result = calbench(*EVAL, *teams, "--limit", 1, "--max-sweeps", 1, "--exposure-cells", 5, "--out", "run")
    unseeded, seeded = read_csv("run/games.csv")
    assert (unseeded["exposure"], unseeded["score_strict"]) == ("", "")
    assert "randomness that has no seed" in unseeded["exposure_note"]
    assert "dice.py:Unseeded has no rank" in result.out
    assert (float(seeded["exposure"]) > 0, seeded["exposure_note"]) == (True, "")


def test_a_team_with_a_model_is_not_replayed_even_when_asked(calbench, serve, read_csv):
    server = serve()
    run = (*EVAL, "--limit", 1, "--team", "imap,llm:m,imap", "--base-url", server.url, "--out", "run")
    calbench(*run)
    calls = len(server.requests)
    calbench(*run, "--exposure")
    (game,) = read_csv("run/games.csv")
    assert (game["has_model"], game["exposure"], game["score_strict"], len(server.requests)) == ("True", "", "", calls)


def test_a_replay_that_failed_is_tried_again(calbench, read_csv):
    Path("flaky.py").write_text(
        "import os, calbench_agents\nclass Flaky(calbench_agents.Imap):\n"
        "    def reset(self, seed): assert not os.path.exists('down')"
    )
    run = (*EVAL, "--team", "flaky.py:Flaky", "--limit", 1, "--out", "run")
    calbench(*run, "--no-exposure")
    Path("down").touch()
    assert "the same way twice" in " ".join(calbench(*run).out.split())
    Path("down").unlink()
    calbench(*run)
    assert float(read_csv("run/games.csv")[0]["exposure"]) > 0


def test_every_team_gets_the_same_sample_and_each_task_another(tmp_path):
    evaluate(["imap", "silent"], SMALL[:2], out=tmp_path)
    cells = [json.loads(path.read_text())["exposure"]["exposure"]["cells"] for path in sorted(tmp_path.glob(FILES))]
    assert cells[:2] == cells[2:]
    assert (cells[0] != cells[1], len(cells[0])) == (True, DEFAULT_CELLS)


def test_a_sample_cannot_go_with_no_exposure(calbench):
    result = calbench(*RUN, "--no-exposure", "--exposure-cells", 4)
    assert (result.status, "--exposure-cells: cannot go with --no-exposure" in result.err) == (2, True)


@pytest.mark.parametrize("flags", [(), ("--no-exposure",)])
def test_a_few_tasks_with_a_small_sample_and_then_all_tasks_give_one_kind_of_score(calbench, flags):
    run = ("eval", "--team", "imap", "--tasks", "tasks.jsonl", "--json")
    calbench(*run, "--sample", 2, "--exposure-cells", 5, "--out", "grown")
    grown, fresh = (json.loads(calbench(*run, *flags, "--out", out).out) for out in ("grown", "fresh"))
    assert (grown["resumed"], grown["summaries"], grown["mediator"]) == (2, fresh["summaries"], fresh["mediator"])
    assert Path("grown/games.csv").read_bytes() == Path("fresh/games.csv").read_bytes()
