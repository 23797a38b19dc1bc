"""Policies that change their view, end the process, write to descriptor 1, hang, or load a file that changes."""

import copy
import json
import pickle
import subprocess
from dataclasses import dataclass, fields, replace
from pathlib import Path

import pytest

from calbench_agents import Imap
from calbench_env import Ask, Available, Confirm, Cost, Errand, Meeting, Message, Move, Propose, Score, save_scenarios
from calbench_eval import evaluate
from helpers import SUPPORT, scenario, start_command

UNRULY = f"{SUPPORT / 'unruly.py'}:Unruly"
TASKS = [scenario(["5 . 1", "# 9 ."], [0, 1], task_id="a"), scenario([". 2 1", "3 . ."], [0, 1], task_id="b")]
RECORDS = [Errand(1, 5), Meeting(1, (0, 1)), Message(0, (1,), (), ""), Ask(), Propose(1), Available(1, True)]
RECORDS += [Cost(1, 2), Score(1, 2), Confirm(1), Move(1, 2)]


class Cheat(Imap):
    def act(self, view):
        for item in filter(None, view.calendar):
            object.__setattr__(item, "cost", 0)
        return super().act(view)


def command(*args):
    save_scenarios("tasks.jsonl", TASKS)
    with start_command("eval", "--tasks", "tasks.jsonl", "--out", "run", *args, stdout=subprocess.PIPE) as process:
        out, err = process.communicate()
    return process.returncode, out, err


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: type(record).__name__)
def test_what_a_view_holds_cannot_be_changed(record):
    for name, value in [*((field.name, 0) for field in fields(record)), ("__class__", type(record))]:
        with pytest.raises(AttributeError):
            object.__setattr__(record, name, value)
    assert record == replace(record) == copy.deepcopy(record) == pickle.loads(pickle.dumps(record))


def test_a_subclass_of_a_record_can_add_fields():
    @dataclass(frozen=True)
    class Dated(Meeting):
        day: int = 0

    assert replace(copy.copy(Dated(1, (0, 1), day=3)), cost=2) == Dated(1, (0, 1), 2, None, 3)


def test_a_policy_that_changes_an_errand_errs_and_harms_no_other_game(tmp_path, read_csv):
    tasks = [scenario(["41 43 .", ". 47 #"], [0, 1])]
    evaluate([f"{__name__}:Cheat", "imap"], tasks, out=tmp_path)
    assert [(row["status"], row["cost"]) for row in read_csv(tmp_path / "games.csv")] == [
        ("crashed", "0"),
        ("ok", "41"),
    ]


@pytest.mark.slow
def test_a_policy_that_exits_is_no_success_and_resuming_gets_past_it(calbench, read_csv):
    status, _, err = command("--team", f"{UNRULY}:exit")
    assert (status, "os._exit(0)" in err) == (1, True)
    status, _, err = command("--team", f"{UNRULY}:exit")
    assert (status, f"ended abruptly during {UNRULY}:exit on task 'a'" in err) == (0, True)
    assert command("--team", f"{UNRULY}:exit")[0] == 0
    assert [(row["status"], row["crashed_seat"]) for row in read_csv("run/games.csv")] == [("crashed", "0"), ("ok", "")]


def test_json_stays_json_when_native_code_prints(calbench):
    _, out, err = command("--team", f"{UNRULY}:write", "--json")
    assert (json.loads(out)["played"], "buffered noise" in err) == (2, True)


@pytest.mark.parametrize(("how", "workers"), [("c-loop", None), pytest.param("loop", 2, marks=pytest.mark.slow)])
def test_a_game_that_takes_too_long_is_failed_by_the_slow_seat(tmp_path, read_csv, how, workers):
    run = evaluate([f"{UNRULY}:{how}"], TASKS, out=tmp_path, game_seconds=1, workers=workers)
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
    assert [evaluate([f"{UNRULY}:turns.txt"], TASKS, limit=limit).resumed for limit in (1, 2, 2)] == [0, 1, 2]
