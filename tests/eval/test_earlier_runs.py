"""A run of each stored version opens whole: turns, costs, paid replies, paid readings and exposure."""

import json
import shutil
from pathlib import Path

import pytest

from calbench_env import load_trace
from calbench_eval import load_tables
from helpers import FIXTURES, contents
from stored_runs import COMMAND, script

pytestmark = pytest.mark.filterwarnings("default")
WORDY = "stored_runs.py:Wordy"


def stored_files():
    return {name: held for name, held in contents("run").items() if len(name.parts) > 1}


@pytest.fixture
def resume(calbench, serve):
    def run(version, *flags):
        if not Path("run").exists():
            shutil.copytree(FIXTURES / f"format-{version}" / "measured", ".", dirs_exist_ok=True)
        old_url = json.loads(Path("run/run.json").read_text())["models"]["llm:m"]["0"]["base_url"]
        result = calbench(*COMMAND, "--base-url", server.url, "--moved-from", old_url, *flags)
        assert (result.status, server.requests) == (0, [])
        return result

    server = serve(script)
    return run


@pytest.mark.parametrize("version", [1, 2])
def test_it_resumes_with_no_call_and_rewrites_no_finished_game(resume, read_csv, version):
    result = resume(version, "--reflect", "--reader", "llm:by-round")
    stored = FIXTURES / f"format-{version}" / "measured" / "run"
    assert "found 3 already finished" in result.out
    kept = {
        name: held for name, held in contents(stored).items() if len(name.parts) > 1 and "crashing" not in str(name)
    }
    assert stored_files().items() >= kept.items()
    same = ("slots", "cost", "excess_cost", "messages", "calls", "prompt_tokens", "reflection", "trace")
    for new, old in list(zip(read_csv("run/games.csv"), read_csv(stored / "games.csv"), strict=True))[:3]:
        assert [new[name] for name in same] == [old[name] for name in same]


def test_words_of_release_0_1_are_priced_again_as_an_upgrade(resume, calbench, read_csv):
    assert "that this release corrects" in resume(1, "--no-exposure").err
    _, imap, wordy, _ = read_csv("run/games.csv")
    assert (float(wordy["vps"]), Path("run/set-aside").exists()) == (float(imap["vps"]) + 1, False)
    replayed = calbench("replay", Path("run", wordy["trace"]), "--json")
    assert (replayed.status, json.loads(replayed.out)["vps"]) == (0, float(wordy["vps"]))
    assert "release 0.1.0 priced words otherwise" in replayed.err


@pytest.mark.parametrize(
    ("judge", "name"), [("by-round", "llm:by-round"), ("by-message", "llm:by-message (by message)")]
)
def test_paid_readings_of_both_earlier_judges_are_used(resume, read_csv, judge, name):
    resume(1, "--reader", f"llm:{judge}", "--no-exposure")
    _, imap, wordy, _ = read_csv("run/games.csv")
    # In each of two rounds, the rules find slot 1 and the judge finds slot 3.
    assert (wordy["reader"], float(wordy["vps"])) == (name, float(imap["vps"]) + 2)


def test_the_earlier_exposure_keeps_its_own_name_and_is_in_no_score(resume, read_csv):
    shutil.copytree(FIXTURES / "format-1" / "measured", ".", dirs_exist_ok=True)
    old = {row["team"]: row for row in read_csv("run/games.csv")}
    games = load_tables("run").games.set_index("team")
    assert games.exposure_v1[WORDY] == pytest.approx(float(old[WORDY]["exposure"]))
    assert (games.exposure.isna().all(), games.score_strict.isna().all()) == (True, True)
    assert (games.status.iloc[3], games.crashed_seat.iloc[3], games.success_rate.iloc[3]) == ("crashed", 1, 0.5)
    resume(1)
    _, imap, *_ = read_csv("run/games.csv")
    assert float(imap["exposure_v1"]) == pytest.approx(float(old["imap"]["exposure"]))
    assert 0 < float(imap["exposure"]) != float(imap["exposure_v1"])


@pytest.mark.parametrize(("team", "turns"), [("*crashing*", 0), ("llm-*", 4)])
def test_an_earlier_error_before_any_turn_or_in_a_models_seat_is_nobodys_crash(tmp_path, team, turns):
    traces = FIXTURES / "format-1" / "measured" / "run" / "traces"
    opening = next(traces.glob(f"{team}/*")).read_text().splitlines()[: 1 + turns]
    *_, result = next(traces.glob("*crashing*/*")).read_text().splitlines()
    (path := tmp_path / "trace.jsonl").write_text("\n".join([*opening, result, ""]))
    stored = load_trace(path).stored
    assert (bool(stored.traceback), stored.crashed) == (True, None)
