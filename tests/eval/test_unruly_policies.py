"""Policies that end the process, write to descriptor 1, hang, or load a file that changes."""

import json
import subprocess
from pathlib import Path

import pytest

from calbench_env import save_scenarios
from calbench_eval import evaluate
from helpers import SUPPORT, scenario, start_command

UNRULY = f"{SUPPORT / 'unruly.py'}:Unruly"
TASKS = [scenario(["5 . 1", "# 9 ."], [0, 1], task_id="a"), scenario([". 2 1", "3 . ."], [0, 1], task_id="b")]


def command(*args):
    save_scenarios("tasks.jsonl", TASKS)
    with start_command("eval", "--tasks", "tasks.jsonl", "--out", "run", *args, stdout=subprocess.PIPE) as process:
        out, err = process.communicate()
    return process.returncode, out, err


@pytest.mark.slow
@pytest.mark.filterwarnings("default:a worker died")
def test_a_policy_that_exits_its_worker_costs_one_game(tmp_path, read_csv):
    evaluate([f"{UNRULY}:exit"], TASKS, out=tmp_path, workers=2, exposure=False)
    games = read_csv(tmp_path / "games.csv")
    assert [(row["status"], row["crashed_seat"]) for row in games] == [("crashed", "0"), ("ok", "")]


@pytest.mark.slow
def test_a_policy_that_ended_the_command_costs_one_game_when_it_is_repeated(calbench, read_csv):
    save_scenarios("tasks.jsonl", TASKS)
    args = ("eval", "--team", f"{UNRULY}:exit", "--tasks=tasks.jsonl", "--no-exposure")
    outputs = []
    for _ in range(2):
        with start_command(*args, stdout=subprocess.PIPE) as process:
            outputs.append(process.communicate()[0])
    assert (["Played" in out for out in outputs], process.returncode) == ([False, True], 0)
    (games,) = Path("runs").glob("*/games.csv")
    own = [(row["status"], row["crashed_seat"]) for row in read_csv(games)]
    assert own == [("crashed", "0"), ("ok", "")]


@pytest.mark.slow
def test_a_game_with_a_model_that_ends_the_command_twice_is_skipped(calbench, serve, read_csv):
    args = ("--team", f"{UNRULY}:exit,llm:m", "--base-url", serve().url, "--concurrency", "1")
    assert [command(*args)[0] for _ in range(3)] == [0, 0, 3]
    assert [row["status"] for row in read_csv("run/games.csv")] == ["errored", "ok"]


def test_json_stays_json_when_native_code_prints(calbench):
    _, out, err = command("--team", f"{UNRULY}:write", "--json", "--no-exposure")
    assert (json.loads(out)["played"], "buffered noise" in err) == (2, True)


@pytest.mark.parametrize(("how", "workers"), [("c-loop", None), pytest.param("loop", 2, marks=pytest.mark.slow)])
def test_a_game_that_takes_too_long_is_failed_by_the_slow_seat(tmp_path, read_csv, how, workers):
    run = evaluate([f"{UNRULY}:{how}"], TASKS, out=tmp_path, game_seconds=1, workers=workers, exposure=False)
    assert run.first_error.endswith("on task 'a' took longer than the limit of 1 seconds")
    games = read_csv(tmp_path / "games.csv")
    assert [(row["status"], row["crashed_seat"], row["scheduled"]) for row in games] == [
        ("crashed", "0", "0"),
        ("ok", "", "1"),
    ]


def test_a_seat_that_hangs_beside_a_model_is_stopped(tmp_path, serve, read_csv):
    evaluate([f"{UNRULY}:loop,llm:m"], TASKS, out=tmp_path, game_seconds=1, llm={"base_url": serve().url})
    assert ["limit of 1 seconds" in row["error"] for row in read_csv(tmp_path / "games.csv")] == [True, False]


def test_a_replay_that_hangs_gives_no_exposure_and_the_limit_is_not_part_of_the_run(tmp_path, read_csv):
    evaluate([f"{UNRULY}:replay"], TASKS[:1], out=tmp_path, exposure=False)
    assert evaluate([f"{UNRULY}:replay"], TASKS[:1], out=tmp_path, exposure=True, game_seconds=1).resumed == 1
    (row,) = read_csv(tmp_path / "games.csv")
    assert (row["status"], row["exposure"], "a replay took longer" in row["exposure_note"]) == ("ok", "", True)


@pytest.mark.parametrize("argument", ["nets/model.zip", "depth=2:weights=nets/model.zip", "nets"])
def test_a_run_does_not_resume_after_a_file_in_its_spec_changed(calbench, argument):
    Path("nets").mkdir()
    Path("nets/model.zip").write_text("one")
    team = [f"{UNRULY}:{argument}"]
    assert [evaluate(team, TASKS, out=out, exposure=False).played for out in ("run", None, "run", None)] == [2, 2, 0, 0]
    Path("nets/model.zip").write_text("two")
    with pytest.raises(ValueError, match=r"other policy files: nets.* has changed"):
        evaluate(team, TASKS, out="run")
    assert [evaluate(team, TASKS, exposure=False).played for _ in range(2)] == [2, 0]


def test_a_policy_may_write_its_own_log(calbench):
    assert [evaluate([f"{UNRULY}:turns.txt"], TASKS, limit=limit, exposure=False).resumed for limit in (1, 2, 2)] == [
        0,
        1,
        2,
    ]
