"""A run gives the same files with or without workers. `on_ray/test_cluster.py` runs these tests again, on Ray."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from threading import Lock

import pytest

from calbench_agents.learned.policy import SHIPPED
from calbench_env import generate_scenarios, save_scenarios
from calbench_eval import load_tables
from helpers import SUPPORT, contents, finds_nothing, is_running, scenario, start_command, task, wait_until

MOODY = """
import os, pathlib, signal, time
from calbench_agents import Imap

class Moody(Imap):
    def act(self, view):
        if view.num_slots == 9 and view.round == 1 and os.path.exists("trouble"):
            trouble = pathlib.Path("trouble").read_text()
            print("in trouble")
            os.write(1, b"in trouble, below Python")
            pathlib.Path("pid.new").write_text(str(os.getpid()))
            os.replace("pid.new", "pid")
            exec(trouble)
        return super().act(view)
"""
ONCE = "os.unlink('trouble'); "
DIE = "os.kill(os.getpid(), signal.SIGKILL)"
HANG = "sum(range(10**11))"  # In C code, which lets no other thread run.
RUN = ("eval", "--team", "moody.py:Moody", "--tasks", "tasks.jsonl", "--no-exposure", "--out")

pytestmark = [pytest.mark.filterwarnings("default:a worker died"), pytest.mark.usefixtures("no_exposure")]


@pytest.fixture
def worker_flags():
    return ("--workers", 2)


@pytest.fixture
def clean(calbench):
    """The files of a single-process run of eight tasks. In the third, the policy runs the file `trouble`, if any."""
    Path("moody.py").write_text(MOODY)
    tasks = generate_scenarios(7, num_agents=3, num_slots=6, num_meetings=2)
    tasks[2:2] = generate_scenarios(1, num_agents=3, num_slots=9, num_meetings=2)
    save_scenarios("tasks.jsonl", tasks)
    assert calbench(*RUN, "clean").status == 0
    return contents("clean")


def traces():
    return len(list(Path("run").glob("traces/*/*.jsonl")))


def test_every_file_is_the_same_and_either_way_resumes_the_other(calbench, worker_flags):
    teams = ["imap,sieve,sd-map,learned,dsm-private", "random", f"{SUPPORT / 'chatty.py'}:Vague"]
    save_scenarios("tasks.jsonl", generate_scenarios(8, like="blocked"))
    run = ["eval", *(f"--team={team}" for team in teams), "--tasks", "tasks.jsonl", "--json"]
    run += ["--repeats", 2, "--seed", 3, "--nosy", 1, "--max-sweeps", 4, "--weight", "vps=0.7", "--no-exposure"]
    alone = json.loads(calbench(*run, "--limit", 6, "--out", "alone").out)
    calbench(*run, "--limit", 2, "--out", "run")
    assert json.loads(calbench(*run, "--limit", 5, "--out", "run", *worker_flags).out)["played"] == 18
    last = json.loads(calbench(*run, "--limit", 6, "--out", "run").out)
    assert (last["played"], last["summaries"], contents("run")) == (6, alone["summaries"], contents("alone"))
    assert not any(summary["errored"] or summary["crashed"] for summary in last["summaries"])


def test_a_worker_that_is_killed_changes_nothing(calbench, clean, worker_flags):
    Path("trouble").write_text(ONCE + DIE)
    result = calbench(*RUN, "run", *worker_flags)
    assert (result.status, result.err.count("warning: a worker died"), contents("run")) == (0, 1, clean)
    assert int(Path("pid").read_text()) != os.getpid()


def test_a_game_that_kills_every_worker_is_a_crash_and_is_played_again_on_resume(
    calbench, clean, worker_flags, read_csv
):
    Path("trouble").write_text(DIE)
    assert "the first: agent 0: 3 workers in a row died" in calbench(*RUN, "run", *worker_flags).err
    assert [game["status"] for game in read_csv("run/games.csv")] == ["ok"] * 2 + ["crashed"] + ["ok"] * 5
    assert list(load_tables("run").games.status).count("crashed") == 1
    os.unlink("trouble")
    assert "Played 1 games" in calbench(*RUN, "run").out
    assert contents("run") == clean


def test_a_policy_that_raises_costs_the_same_game_and_what_it_prints_stays_out_of_the_results(
    calbench, clean, worker_flags
):
    Path("trouble").write_text("raise SystemExit('no luck')")
    with start_command(*RUN, "run", "--json", *worker_flags, stdout=subprocess.PIPE) as process:
        out, _ = process.communicate()
    assert json.loads(out)["first_error"].startswith("agent 0: SystemExit: no luck")
    calbench(*RUN, "alone")
    assert contents("run") == contents("alone")


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT], ids=["kill", "interrupt"])
def test_a_game_that_hangs_holds_up_no_other_and_its_worker_ends_with_the_run(calbench, clean, worker_flags, stop):
    Path("trouble").write_text(HANG)
    with start_command(*RUN, "run", *worker_flags) as process:
        try:
            wait_until(lambda: Path("pid").exists() and traces() == 7)
            assert "in use by a run that is still going" in calbench(*RUN, "run").err
        finally:
            process.send_signal(stop)
        assert process.wait(30) == (130 if stop == signal.SIGINT else -stop)
        wait_until(lambda: not is_running(int(Path("pid").read_text())))
    Path("trouble").unlink()
    assert "Played 1 games and found 7" in calbench(*RUN, "run").out
    assert contents("run") == clean


def test_a_worker_never_plays_a_policy_that_was_edited_meanwhile(calbench, clean, worker_flags):
    edit = "with open('moody.py', 'a') as file: file.write('# edited')"
    Path("trouble").write_text(f"{edit}\n{DIE}")
    result = calbench(*RUN, "run", *worker_flags)
    assert result.status == 2
    assert "--team: in a worker, moody.py:Moody: its code or its fingerprint is not what it was" in result.err


def test_workers_play_the_weights_that_the_run_began_with(calbench, worker_flags):
    shutil.copy(SHIPPED, "mine.npz")
    Path("thief.py").write_text(
        "import os, calbench_agents\ndef make():\n"
        "    if os.path.exists('mine.npz'):\n        os.unlink('mine.npz')\n    return calbench_agents.Idle()\n"
    )
    teams = ("--team", "learned:mine.npz", "--team", "learned", "--team", "thief.py:make")
    mine, shipped, _ = json.loads(calbench("eval", *teams, "--suite=varied", "--limit=3", "--json", *worker_flags).out)[
        "summaries"
    ]
    assert (mine["games"], mine["figures"], Path("mine.npz").exists()) == (3, shipped["figures"], False)


def test_a_worker_with_other_code_is_refused(calbench, worker_flags, monkeypatch):
    monkeypatch.setattr("calbench_eval.workers.pool.package_digest", lambda: "another release")
    result = calbench("eval", "--team", "imap", "--out", "run", *worker_flags)
    assert (result.status, "a worker has other CalBench code" in result.err, traces()) == (2, True, 0)


def test_workers_measure_the_same_exposure_and_add_it_to_a_finished_run(calbench, worker_flags):
    run = ("eval", "--team", "imap", "--team", "learned,sd-map,sieve,imap,random", "--limit", 2, "--max-sweeps", 3)
    calbench(*run, "--exposure-cells", 10, "--out", "alone")
    calbench(*run, "--limit", 1, "--out", "spread")
    assert calbench(*run, "--exposure-cells", 10, "--out", "spread", *worker_flags).status == 0
    assert contents("spread") == contents("alone")
    assert len(list(Path("spread/exposure-v2").glob("*/*.json"))) == 4


def test_a_value_that_a_script_has_set_reaches_the_workers_of_a_partial(calbench, worker_flags, monkeypatch):
    Path("tunable.py").write_text(
        "import functools, calbench_agents\nclass Mine(calbench_agents.Imap):\n    lazy = False\n"
        "    def act(self, view): return [] if self.lazy else super().act(view)\nmake = functools.partial(Mine)\n"
    )
    monkeypatch.syspath_prepend(".")

    def success(out):
        result = calbench("eval", "--team", "tunable:make", "--limit", 2, "--json", "--out", out, *worker_flags)
        return json.loads(result.out)["summaries"][0]["figures"]["success_rate"]["mean"]

    try:
        assert success("eager") == 1
        sys.modules["tunable"].Mine.lazy = True
        assert success("lazy") == 0
    finally:
        del sys.modules["tunable"]


def test_values_set_in_a_policys_modules_classes_and_helpers_reach_the_workers(calbench, worker_flags):
    Path("pkg").mkdir()
    Path("pkg/__init__.py").write_text("from pkg.core import Base\n")
    Path("pkg/knobs.py").write_text("DEEP = 0")
    Path("helper.py").write_text("NEAR = 0")
    Path("plots.py").write_text("DPI = 0\nprint('imported')")
    Path("pkg/core.py").write_text(
        "import calbench_agents\nLIMIT, TABLE = 0, {}\nclass Base(calbench_agents.Imap):\n    lazy = 0\n"
        "    def act(self, view, table=TABLE):\n        from pkg import knobs\n"
        "        assert (LIMIT, self.lazy, knobs.DEEP, table) == (1, 1, 1, {2: (3,)})\n"
        "        return super().act(view)\n"
    )
    Path("script.py").write_text(
        "import calbench_agents, calbench_env, calbench_eval, helper, plots, pkg.knobs\n"
        "helper.NEAR = pkg.knobs.DEEP = pkg.core.LIMIT = pkg.Base.lazy = 1\npkg.core.TABLE[2] = (3,)\n"
        "class Own(calbench_agents.Imap):\n    def act(self, view): return super().act(view) * helper.NEAR\n"
        "run = calbench_eval.evaluate(['pkg:Base', '__main__:Own'], calbench_env.load_suite('varied'), limit=1, "
        f"workers=2, ray={'--ray' in worker_flags})\n"
        "print(run.first_error, [each.figures['success_rate'].mean for each in run.summaries])\n"
    )
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, check=True)
    assert (done.stdout, "imported" in done.stderr) == ("imported\nNone [1.0, 1.0]\n", False)


def test_a_script_needs_no_guard_and_may_define_its_policy(calbench, worker_flags):
    Path("script.py").write_text(
        "import calbench_agents, calbench_env, calbench_eval\nprint('started')\n"
        "class Mine(calbench_agents.Imap):\n    pass\n"
        f"run = calbench_eval.evaluate(['__main__:Mine'], calbench_env.load_suite('varied'), limit=4, workers=2, "
        f"ray={'--ray' in worker_flags}, exposure=False)\nprint(run.summaries[0].figures['vps'].mean)\n"
    )
    assert subprocess.check_output([sys.executable, "script.py"], text=True).split() == ["started", "85.0"]


def test_workers_that_read_a_file_name_its_first_fault(calbench, worker_flags):
    good = [task(["1 . ."] * 2, [0, 1], task_id=str(number)) | {"note": "x" * 9000} for number in range(40)]
    good[20]["calendars"][0][0]["cost"] = -1
    Path("tasks.jsonl").write_text("".join(json.dumps(each) + "\n" for each in good)[:-5000])
    alone, shared = (calbench("eval", "--tasks", "tasks.jsonl", *flags) for flags in ((), worker_flags))
    ours = [line for line in shared.err.splitlines() if line.startswith("error")]
    assert (shared.status, ours) == (2, alone.err.splitlines())
    assert [line.split(": ")[1] for line in ours] == ["tasks.jsonl, line 21"]


def test_the_cap_and_the_budget_hold_for_players_and_the_judge_together(calbench, worker_flags, serve, read_csv):
    def counting(request):
        with lock:
            live.append(request)
            peaks.append(len(live))
        time.sleep(0.01)
        with lock:
            live.remove(request)
        return finds_nothing(request) if request.body["model"] == "j" else '{"actions": []}'

    server, lock, live, peaks = serve(counting), Lock(), [], []
    run = ["eval", "--team", "llm:m", "--team", f"{SUPPORT / 'chatty.py'}:Plain", "--reader", "llm:j"]
    run += ["--base-url", server.url, "--suite", "varied", "--limit", 5, "--concurrency", 3, "--json", *worker_flags]
    stopped = json.loads(calbench(*run, "--out", "run", "--token-budget", 1).out)
    assert (stopped["spent"]["calls"], len(server.requests)) == (2, 2)  # The checks.
    spent = json.loads(calbench(*run, "--out", "run").out)["spent"]
    assert (max(peaks), spent["calls"]) == (3, len(server.requests))
    games = [(game["status"], game["reader"]) for game in read_csv("run/games.csv")]
    assert games == [("ok", "")] * 5 + [("ok", "llm:j")] * 5


@pytest.mark.slow
def test_a_time_limit_ends_a_worker_that_is_stuck_in_c(calbench, worker_flags, read_csv):
    save_scenarios("tasks.jsonl", [scenario([f"{cost} .", ". 1"], [0, 1], task_id=str(cost)) for cost in (5, 6)])
    stuck = ("--team", f"{SUPPORT / 'unruly.py'}:Unruly:c-loop", "--tasks", "tasks.jsonl", "--game-seconds", 1)
    assert "took longer than the limit" in calbench("eval", *stuck, "--out", "run", *worker_flags).err
    assert [row["status"] for row in read_csv("run/games.csv")] == ["crashed", "ok"]
