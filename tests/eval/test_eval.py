import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
import warnings
from dataclasses import replace
from importlib.metadata import EntryPoint
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pytest
from filelock import FileLock

from calbench_agents.baselines import BASELINES
from calbench_env import generate_scenarios, load_scenarios, load_suite, save_scenarios
from calbench_env.metrics.intervals import mean_of
from calbench_eval import evaluate
from helpers import contents, scenario

pytestmark = pytest.mark.usefixtures("no_exposure")

FLAKY = """
import asyncio, os, pathlib, sys, time
from calbench_agents import Imap

class Flaky(Imap):
    def act(self, view):
        print("thinking")
        if view.num_slots == 9 and view.round == 1 and os.path.exists("trouble"):
            trouble = pathlib.Path("trouble").read_text()
            if trouble == "hang":
                pathlib.Path("hanging").touch()
                time.sleep(60)
            if trouble == "none":
                return None
            errors = {"raise": ValueError, "exit": SystemExit, "cancel": asyncio.CancelledError}
            raise errors.get(trouble, KeyboardInterrupt)("no\\x1b[2J luck")
        return super().act(view)
"""
SIZE = {"num_agents": 3, "num_meetings": 2}
SMALL = generate_scenarios(3, num_slots=6, **SIZE)
FLAKY_RUN = ("eval", "--team", "flaky.py:Flaky", "--tasks", "tasks.jsonl", "--out", "run")


@pytest.fixture
def flaky(calbench, tmp_path):
    """A policy that has trouble in the third of four tasks, while the file `trouble` says which kind."""
    Path("flaky.py").write_text(FLAKY)
    save_scenarios("tasks.jsonl", [*SMALL[:2], *generate_scenarios(1, seed=1, num_slots=9, **SIZE), SMALL[2]])
    spec = f"{tmp_path / 'flaky.py'}:Flaky"
    return tuple(spec if arg == "flaky.py:Flaky" else arg for arg in FLAKY_RUN)


def test_the_default_run_compares_the_baselines_on_standard(calbench, read_csv):
    result = calbench("eval")
    assert (result.status, result.err) == (0, "")
    assert result.out.index("Uniform costs: 36 tasks") < result.out.index("Varied costs: 36 tasks")
    assert all(result.out.count(f" {team} ") == 2 for team in (*BASELINES, "sieve", "learned", "emergent"))
    (folder,) = Path("runs").iterdir()
    games, agents, rounds = (read_csv(folder / f"{name}.csv") for name in ("games", "agents", "rounds"))
    assert (len(games), len(agents), len(rounds)) == (504, 504 * 5, 504 * 5)
    assert {"team", "task_id", "meetings", "scheduled", "cost", "oracle_cost", "excess_cost", "messages"} <= set(
        games[0]
    )
    assert {game["status"] for game in games} == {"ok"}
    assert all((folder / game["trace"]).is_file() for game in games)
    for column in ("cost", "messages", "vps", "vps_weighted"):
        totals = [sum(float(row[column]) for row in rows) for rows in (games, agents, rounds)]
        assert totals == pytest.approx([totals[0]] * 3)
    assert "Played 0 games and found 504 already finished" in calbench("eval").out


def test_the_json_summary_agrees_with_the_rows(calbench, read_csv):
    team = "imap,sd-map,dsm-private,imap,dsm-welfare"
    summaries = json.loads(calbench("eval", "--team", team, "--out", "run", "--json").out)["summaries"]
    assert [(entry["setting"], entry["team"], entry["games"]) for entry in summaries] == [
        ("uniform", team, 36),
        ("varied", team, 36),
    ]
    excess = [int(game["excess_cost"]) for game in read_csv("run/games.csv") if game["costs"] == "varied"]
    figure = summaries[1]["figures"]["excess_cost"]
    assert figure["low"] < figure["mean"] == pytest.approx(sum(excess) / 36)
    expected = mean_of(np.array([excess], float))
    assert (figure["low"], figure["high"]) == pytest.approx((max(0, expected.low), expected.high))
    assert [row["policy"] for row in read_csv("run/agents.csv")[:5]] == team.split(",")


@pytest.mark.parametrize("trouble", ["raise", "exit", "cancel", "none"])
def test_a_policy_that_fails_costs_one_game_which_is_played_again_on_resume(calbench, flaky, read_csv, trouble):
    Path("trouble").write_text(trouble)
    result = calbench(*flaky, "--json")
    others, summary = json.loads(result.out)["summaries"]  # Tasks of each size are summed up apart.
    assert (result.status, others["games"], summary["games"], summary["crashed"]) == (0, 3, 1, 1)
    assert summary["figures"]["success_rate"]["mean"] < 1
    assert "crashed or ran out of time in 1 game(s)" in result.err
    games = read_csv("run/games.csv")
    assert [game["status"] for game in games] == ["ok", "ok", "crashed", "ok"]
    assert (float(games[2]["score"]) <= -1, bool(games[2]["error"])) == (True, True)
    replayed = calbench("replay", f"run/{games[2]['trace']}")
    assert (replayed.status, "so the remaining meetings failed" in replayed.out) == (0, True)
    assert "\x1b" not in result.err + replayed.out
    assert "1 crashed" in calbench(*flaky).out

    Path("trouble").unlink()
    assert "Played 1 games and found 3" in calbench(*flaky).out
    calbench(*flaky[:-1], "clean")
    assert contents("run") == contents("clean")


def test_an_interrupt_stops_the_run_and_is_no_errored_game(calbench, flaky, read_csv):
    Path("trouble").write_text("interrupt")
    assert calbench(*flaky).status == 130
    assert [game["status"] for game in read_csv("run/games.csv")] == ["ok", "ok"]


def test_a_killed_run_has_saved_its_finished_games_and_resumes(calbench, flaky, read_csv):
    Path("trouble").write_text("hang")
    with subprocess.Popen(
        [sys.executable, "-m", "calbench_eval", *flaky, "--no-exposure"], stderr=subprocess.DEVNULL
    ) as process:
        while not Path("hanging").exists() and process.poll() is None:
            time.sleep(0.02)
        process.kill()
    assert len(read_csv("run/games.csv")) == 2
    Path("trouble").unlink()
    with warnings.catch_warnings(action="default"):
        resumed = calbench(*flaky)
    assert ("Played 2 games and found 2" in resumed.out, "was killed during" in resumed.err) == (True, True)
    calbench(*flaky[:-1], "clean")
    assert contents("run") == contents("clean")


def test_a_damaged_trace_or_table_is_made_again(calbench, flaky):
    calbench(*flaky)
    before = contents("run")
    for trace, size in zip(sorted(Path("run").rglob("*.jsonl")), (0, 1500), strict=False):
        os.truncate(trace, size)
    Path("run/games.csv").write_text("team,ta")
    assert "Played 2 games" in calbench(*flaky).out
    assert contents("run") == before


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (("--seed", 1), "seed"),
        (("--team", "idle"), "teams"),
        (("--max-sweeps", 3), "settings"),
        (("--weight", "vps=1"), "settings"),
        (lambda: save_scenarios("tasks.jsonl", generate_scenarios(2)), "tasks"),
        (lambda: Path("flaky.py").write_text(FLAKY + "# edited"), "policy code"),
    ],
)
def test_a_different_run_never_touches_the_folder(calbench, flaky, change, named):
    calbench(*flaky)
    before = contents("run")
    if callable(change):
        change()
    result = calbench(*flaky, *(() if callable(change) else change))
    assert result.status == 2
    assert result.err.startswith(f"error: --out: run holds a different run (other {named}): ")
    assert (" and is now " in result.err, result.err.endswith("; choose another folder\n")) == (True, True)
    assert contents("run") == before


@pytest.mark.parametrize("edited", ["tuned.py", "neighbour.py", "weights.txt"])
def test_a_factory_its_base_classes_and_a_fingerprint_are_all_watched(calbench, monkeypatch, edited):
    Path("mine").mkdir()
    Path("mine/weights.txt").write_text("1")
    Path("mine/tuned.py").write_text("from neighbour import Base\ndef make():\n    return Base()\n")
    Path("mine/neighbour.py").write_text(
        "import pathlib, calbench_agents\nclass Base(calbench_agents.Idle):\n"
        "    def fingerprint(self):\n        return pathlib.Path('mine/weights.txt').read_text()\n"
    )

    def run():
        monkeypatch.delitem(sys.modules, "neighbour", raising=False)
        return calbench("eval", "--team", "mine/tuned.py:make", "--limit", 1, "--out", "run")

    assert (run().status, run().status) == (0, 0)
    with Path("mine", edited).open("a") as file:
        file.write("# edited")
    assert "other policy code" in run().err
    Path("mine/weights.txt").unlink()
    assert run().err.startswith("error: mine/tuned.py:make: fingerprint() failed (FileNotFoundError")


@pytest.fixture
def versions(calbench):
    """Two folders with the same policy, each of which imports its own `settled.py` only once it plays."""
    for folder, base in (("v1", "Imap"), ("v2", "Idle")):
        Path(folder, "deep").mkdir(parents=True)
        Path(folder, "policy.py").write_text("def make():\n    from settled import Base\n    return Base()\n")
        Path(folder, "settled.py").write_text("import json\nfrom deep.choice import Base\n")
        Path(folder, "deep", "choice.py").write_text(f"from calbench_agents import {base} as Base\n")
        Path(folder, "json.py").write_text(f"# Never imported, in {folder}.")
    yield
    for name in ("settled", "deep", "deep.choice"):
        sys.modules.pop(name, None)


def test_one_policy_never_plays_with_the_helper_of_another(calbench, versions):
    both = ("eval", "--team", "v1/policy.py:make", "--team", "v2/policy.py:make", "--limit", 1)
    assert "v1/deep/choice.py in place of its own choice.py; rename one" in calbench(*both).err
    shutil.copy("v1/deep/choice.py", "v2/deep")
    assert calbench(*both).status == 0


@pytest.mark.parametrize("spec", ["v1/policy.py:make", "front/entry.py:make", "registered"])
def test_an_edited_helper_is_another_run(calbench, versions, monkeypatch, spec):
    def run(*more):
        result = calbench("eval", "--team", spec, "--limit", 1, *more)
        for name in ("settled", "deep", "deep.choice", "policy"):
            sys.modules.pop(name, None)
        return result

    Path("front").mkdir()
    Path("front/entry.py").write_text(
        f"import sys\nsys.path.append({str(Path('v1').resolve())!r})\nfrom policy import make"
    )
    helper, other = Path("v1/deep").resolve(), Path("v2/deep/choice.py").resolve()
    if spec == "registered":
        monkeypatch.setattr(
            "calbench_agents.loading.specs._registered", lambda: {spec: EntryPoint(spec, "policy:make", "")}
        )
        monkeypatch.chdir("v1")
    run(), run("--out", "run")
    assert "Played 0 games" in run().out
    shutil.copy(other, helper)
    shutil.rmtree(helper / "__pycache__", ignore_errors=True)
    assert "-5.000" in run().out
    assert "other policy files: module deep.choice" in run("--out", "run").err


def test_each_teams_first_error_is_shown_and_a_file_that_fails_names_its_line(calbench):
    Path("bad.py").write_text("class A:\n    act = lambda *_: 1 / 0\nclass B:\n    act = lambda *_: {}[7]\n")
    errors = calbench("eval", "--team", "bad.py:A", "--team", "bad.py:B", "--limit", 2).err
    assert re.findall(r"the first of (\S+): agent 0: (\w+)", errors) == [
        ("bad.py:A", "ZeroDivisionError"),
        ("bad.py:B", "KeyError"),
    ]
    Path("bad.py").write_text("import json\n\njson.loads('{')\n")
    assert calbench("eval", "--team", "bad.py:A").err.endswith("bad.py:3)\n")


@pytest.mark.filterwarnings("default:run was begun")
def test_new_package_code_gets_a_new_default_folder_and_a_warning_in_an_old_one(calbench, monkeypatch):
    command = ("eval", "--team", "idle", "--suite", "uniform", "--limit", 2)
    calbench(*command), calbench(*command, "--out", "run")
    monkeypatch.setattr("calbench_eval.results.folder.package_digest", lambda: "edited")
    assert "Played 2 games" in calbench(*command).out
    assert "warning: run was begun with other CalBench code" in calbench(*command, "--out", "run").err


def test_an_interrupted_resume_never_shortens_the_tables(tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    evaluate(["idle"], SMALL, out=tmp_path)
    before = contents(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        evaluate(["idle"], SMALL, out=tmp_path, on_game=interrupt)
    assert contents(tmp_path).items() >= before.items()


def test_a_policy_that_wanders_off_or_plays_invalid_turns_is_saved_and_warned_of(calbench, tmp_path, read_csv):
    Path("away").mkdir()
    Path("lost.py").write_text(
        "import os\nclass Lost:\n    def act(self, view):\n"
        f"        os.chdir({str(tmp_path / 'away')!r})\n        return [0]\n"
    )
    result = calbench("eval", "--team", "lost.py:Lost", "--suite", "uniform", "--limit", 2, "--out", "run")
    warning, command = result.err.strip().split("; to see why: calbench ")
    os.chdir(tmp_path)
    assert (warning, "is rejected" in calbench(*shlex.split(command)).out) == (
        "warning: lost.py:Lost played invalid turns",
        True,
    )
    assert [game["status"] for game in read_csv(tmp_path / "run/games.csv")] == ["ok"] * 2


def test_a_task_in_two_files_is_named_with_both(calbench):
    calbench("generate", "--out", "a.jsonl"), calbench("generate", "--out", "b.jsonl")
    result = calbench("eval", "--tasks", "a.jsonl", "--tasks", "b.jsonl")
    assert result.err.startswith("error: b.jsonl, line 1: task_id: ")
    assert "is also in a.jsonl, line 1" in result.err


def test_ray_names_its_extra_if_it_is_missing(calbench, monkeypatch):
    monkeypatch.setattr("calbench_env.errors.find_spec", lambda name: None if name == "ray" else name)
    for command in (("eval", "--ray"), ("train", "rllib")):
        result = calbench(*command)
        assert (result.status, "needs the ray extra" in result.err, os.listdir()) == (2, True, [])


def test_metadata_may_be_any_mapping(tmp_path):
    task = replace(load_suite()[0], metadata=MappingProxyType({"difficulty": "mine"}))
    assert evaluate(["imap"], [task], out=tmp_path).summaries[0].games == 1


def test_a_strangers_folder_is_left_alone(calbench):
    Path("mine").mkdir()
    Path("mine/games.csv").write_text("precious")
    assert "not empty" in calbench("eval", "--out", "mine").err
    assert [(path.name, path.read_text()) for path in Path("mine").iterdir()] == [("games.csv", "precious")]


def test_two_runs_cannot_share_a_folder(calbench, flaky):
    calbench(*flaky)
    with FileLock("run/.lock"):
        assert "in use" in calbench(*flaky).err


def test_a_run_can_be_moved_and_resumed(calbench, flaky):
    calbench(*flaky)
    shutil.move("run", "elsewhere")
    assert "Played 0 games" in calbench(*flaky[:-1], "elsewhere").out


def test_a_policy_module_is_found_in_the_working_folder(calbench):
    Path("plain_policy.py").write_text("class Plain:\n    def act(self, view):\n        return []\n")
    result = calbench("eval", "--team", "plain_policy:Plain", "--limit", 1)
    assert "-5.000" in result.out


def test_awkward_task_ids_stay_text_and_stay_in_the_folder(calbench, read_csv):
    ids = ["=1+1", "../../escape", "Task", "task", "[bold]\x1b[31m\n", "x" * 400, "会議", "@a", "-1"]
    evaluate(["imap"], [scenario([". ."] * 2, [0, 1], task_id=name) for name in ids], out="run")
    games = read_csv("run/games.csv")
    assert [game["task_id"] for game in games] == ["'=1+1", *ids[1:-2], "'@a", "'-1"]
    assert len({path.name.lower() for path in Path("run/traces/imap").iterdir()}) == len(ids)
    assert "Task [bold]\\x1b[31m\\n\n" in calbench("replay", f"run/{games[4]['trace']}").out


def test_a_narrow_terminal_loses_no_digit(calbench, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    result = calbench("eval", "--team", "silent", "--suite", "varied", "--out", "run")
    mean = evaluate(["silent"], load_suite("varied"), out="run").summaries[0].figures["excess_cost"].mean
    assert f" {mean:,.2f} " in result.out
    assert "…" not in result.out


def test_an_oracle_time_out_is_flagged(calbench, read_csv):
    save_scenarios("tasks.jsonl", generate_scenarios(1, num_agents=10, num_slots=24, num_meetings=24, density=1.0))
    result = calbench("eval", "--team", "imap", "--tasks", "tasks.jsonl", "--oracle-seconds", 0, "--out", "run")
    assert "The oracle ran out of time" in " ".join(result.out.split())
    assert read_csv("run/games.csv")[0]["oracle_status"] == "bound"


def test_generate_writes_what_the_function_returns(calbench):
    flags = "--count 4 --seed 3 --agents 4 --slots 21 --meetings 3 --meeting-size 2-3 --density 0.5,0.6,0.7,1"
    more = "--costs 1,10 --blocked 2 --prior-meetings 1 --meeting-cost 5"
    assert calbench("generate", *flags.split(), *more.split(), "--out", "new/tasks.jsonl").status == 0
    assert load_scenarios("new/tasks.jsonl") == generate_scenarios(
        4,
        seed=3,
        num_agents=4,
        num_slots=21,
        num_meetings=3,
        meeting_size=(2, 3),
        density=(0.5, 0.6, 0.7, 1),
        costs=(1, 10),
        blocked=2,
        prior_meetings=1,
        meeting_cost=5,
    )
    assert "exists" in calbench("generate", "--out", "new/tasks.jsonl").err
    calbench("generate", "--suite", "blocked", "--out", "new/tasks.jsonl", "--force")
    assert load_scenarios("new/tasks.jsonl") == load_suite("blocked")
    assert len(calbench("generate", "--like", "blocked", "--count", 7).out.splitlines()) == 7


@pytest.mark.parametrize(
    ("command", "error"),
    [
        ("eval --team imapp", "--team: imapp: unknown policy; did you mean 'imap'?"),
        ("eval --team mine.py", "--team: mine.py: name the class too, as in mine.py:MyPolicy"),
        ("eval --team imap,imap", "--team: imap,imap names 2 seats, but task 'uniform-000' has 5"),
        ("eval --team imap,,imap,imap,imap", "leaves a seat empty"),
        ("eval --team imap --team imap", "--team: 'imap' is given 2 times"),
        ("eval --suite standrad", "--suite: unknown suite 'standrad'; did you mean 'standard'?"),
        ("eval --suite varied --tasks x", "--suite or --tasks"),
        ("eval --tasks missing.jsonl", "missing.jsonl: No such file"),
        ("eval --tasks .", ".: Is a directory"),
        ("eval --tasks bad.jsonl", "bad.jsonl, line 1: calendars: is missing"),
        ("eval --out bad.jsonl", "--out: bad.jsonl is a file"),
        ("eval --out bad.jsonl/run", "bad.jsonl/run: Not a directory"),
        ("eval --seed x", "--seed"),
        ("eval --workers 0", "--workers: should be greater than or equal to 1"),
        ("eval --ray=", "--ray: "),
        ("eval --sede 1", "--seed"),
        ("eval --max-sweeps 0", "--max-sweeps: should be greater than or equal to 1"),
        ("eval --weight vsp=1", "--weight: vsp: unknown setting"),
        ("eval --weight vps=nan", "--weight: vps: should be a finite number"),
        ("eval --weight vps", "--weight: expected distinct settings such as vps=0.6"),
        ("generate --agents 300", "--agents: 300 is over the limit of 256"),
        ("generate --density 0,5", "--density: 5.0 is over the limit of 1"),
        ("generate --density high", "--density"),
        ("generate --count 0", "--count"),
        ("generate --suite varied --seed 1", "--seed: cannot go with --suite"),
        ("replay bad.jsonl", "bad.jsonl, line 1: not a CalBench trace"),
        ("replay", "TRACE"),
        ("evaluate", "No such command"),
    ],
)
def test_a_mistake_is_one_line_that_names_it(calbench, command, error):
    Path("bad.jsonl").write_text('{"task_id": "x"}')
    result = calbench(*command.split())
    assert result.status != 0
    assert (result.out, result.err.count("\n"), os.listdir()) == ("", 1, ["bad.jsonl"])
    assert error in result.err


@pytest.mark.parametrize("fewer", [("--sample", 2), ("--limit", 3)])
def test_the_report_covers_the_games_that_the_terminal_shows(calbench, flaky, read_csv, monkeypatch, fewer):
    monkeypatch.setattr("calbench_eval.reporting.plots.plots_of", lambda *_: [])
    calbench(*flaky)
    shown = json.loads(calbench(*flaky, *fewer, "--report", "--json").out)["summaries"]
    reported = {
        row["setting"]: int(row["tasks"]) for row in read_csv("run/report/leaderboard.csv") if row["by"] == "all"
    }
    assert reported == {each["setting"]: each["tasks"] for each in shown}
    assert (len(reported), sum(reported.values()), len(read_csv("run/games.csv"))) == (2, fewer[1], fewer[1])


def test_another_number_of_seatings_on_resuming_names_its_flag(calbench, flaky):
    command = (
        "tournament",
        "--policy",
        "imap",
        "--policy",
        "idle",
        "--tasks",
        "tasks.jsonl",
        "--limit",
        1,
        "--out",
        "run",
    )
    assert calbench(*command, "--tables", 4).status == 0
    result = calbench(*command, "--tables", 6)
    assert (result.status, result.err) == (
        2,
        "error: --tables: run was begun with 4; give that, or choose another folder\n",
    )
