"""Kills, full disks and concurrent runs lose no finished game and leave no wrong row."""

import os
import random
import signal
import subprocess
import time
import warnings
from contextlib import closing
from pathlib import Path
from threading import Event

import pytest

from calbench_env import load_suite, load_trace
from calbench_eval import evaluate
from calbench_eval.workers.pool import ProcessPool, WorkerDiedError
from calbench_eval.workers.threads import in_order
from helpers import SUPPORT, contents, is_running, scenario, start_command, wait_until

RUN = ("eval", "--team", "imap", "--team", "sd-map", "--suite", "varied", "--limit", 20, "--exposure-cells", 1, "--out")
WAYS = pytest.mark.parametrize("way", [(), ("--workers", 2)], ids=["alone", "workers"])


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    run = evaluate(
        ["imap", "sd-map"], load_suite("varied"), limit=20, exposure_cells=1, out=tmp_path_factory.mktemp("clean")
    )
    return contents(run.folder)


def saved(clean):
    """Return the paths of the saved traces, after checking every trace and table against a clean run."""
    files = {path: held for path, held in contents("run").items() if path.suffix != ".partial"}
    for path, held in files.items():
        whole_rows = path.suffix == ".csv" and clean[path].startswith(held) and held.endswith(b"\n")
        assert whole_rows or held == clean[path], path
    return {path for path in files if path.suffix == ".jsonl"}


@WAYS
@pytest.mark.slow
def test_a_run_that_is_killed_again_and_again_ends_as_a_clean_one(calbench, clean, way):
    rng, before = random.Random(0), set()
    for _ in range(3):
        goal = len(before) + rng.randrange(1, 8)
        with start_command(*RUN, "run", *way) as process:
            wait_until(lambda: len(list(Path("run").glob("traces/*/*"))) >= goal)  # noqa: B023
            process.kill()
        now = saved(clean)
        assert now >= before
        before = now
    Path("run/traces/imap/varied-000.jsonl.123.partial").write_text("{")
    assert f"and found {len(before)} already" in calbench(*RUN, "run").out
    assert contents("run") == clean


@pytest.mark.parametrize(
    ("size", "way", "named"),
    [(100, (), "run.json"), (5000, (), ".jsonl"), (20_000, (), ".csv"), (20_000, ("--workers", 2), ".csv")],
)
def test_a_full_disk_is_one_line_and_leaves_only_whole_rows(calbench, clean, read_csv, size, way, named):
    """A limit on a file's size fails a write halfway, as a full disk does."""
    limit = f"import resource, calbench_eval.run.runner; resource.setrlimit(resource.RLIMIT_FSIZE, ({size}, {size}))"
    with start_command(*RUN, "run", *way, before=limit) as process:
        error = process.stderr.read()
    assert (process.returncode, error.count("\n"), error.endswith(f"{named}: File too large\n")) == (1, 1, True), error
    assert (len(saved(clean)) > 0, list(Path("run").rglob("*.partial"))) == (named == ".csv", [])
    if named == ".csv":
        assert len(read_csv("run/agents.csv")) == len(read_csv("run/rounds.csv")) == 5 * len(read_csv("run/games.csv"))
    assert calbench(*RUN, "run").status == 0
    assert contents("run") == clean


def test_of_runs_that_start_together_on_one_folder_none_spoils_it(calbench, clean):
    rivals = [start_command(*RUN, "run", stdout=subprocess.PIPE) for _ in range(2)]
    said = ["".join(rival.communicate()) for rival in rivals]
    assert sum("Played 40 games." in each for each in said) == 1
    assert all(any(news in each for news in ("Played 40", "Played 0", "in use by a run")) for each in said), said
    assert contents("run") == clean


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text.replace('"type":"turn"', '"type":"tu', 1),
        lambda text: text.replace('"agents":[{', '"agents":[],"were":[{'),
        lambda text: text + "[" * 10**5,
        lambda text: "\0" * len(text),
    ],
    ids=["a turn", "the result", "nested", "zeros"],
)
def test_a_game_with_text_whose_trace_is_damaged_is_played_again(tmp_path, damage):
    def run():
        return evaluate([f"{SUPPORT / 'chatty.py'}:Plain"], tasks, out=tmp_path, exposure=False)

    tasks = [scenario(["5 . 1", "# 9 ."], [0, 1])]
    run()
    before, (trace,) = contents(tmp_path), tmp_path.glob("traces/*/*")
    trace.write_text(damage(trace.read_text()))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*The file is kept as")
        assert run().played == 1
    after = {path: held for path, held in contents(tmp_path).items() if path.parts[0] != "set-aside"}
    assert (after, load_trace(trace).game.over) == (before, True)


def test_a_worker_that_is_killed_while_idle_is_replaced():
    with closing(ProcessPool(1)) as pool:
        os.kill(first := pool.call("a job", os.getpid), signal.SIGKILL)
        with pytest.warns(UserWarning, match=r"a worker died \(signal 9\)"):
            assert pool.call("a job", os.getpid) != first


def test_a_forked_child_does_not_hide_the_death_of_its_worker(tmp_path, monkeypatch):
    monkeypatch.setattr("calbench_eval.workers.pool.ATTEMPTS", 1)
    job = "import os, time\nif child := os.fork():\n    os.setpgid(child, child)\n"
    job += "    open(path, 'w').write(str(child))\n    os._exit(3)\n"
    job += "time.sleep(20)\nos._exit(0)"
    with closing(ProcessPool(1)) as pool, pytest.warns(UserWarning, match="status 3"), pytest.raises(WorkerDiedError):
        pool.call("a job", exec, job, {"path": tmp_path / "child"})
    child = int((tmp_path / "child").read_text())
    assert is_running(child)
    os.kill(child, signal.SIGKILL)


def test_results_do_not_pile_up_behind_a_slow_job():
    def work(job):
        begun.append(job)
        if job == 0:
            wait_until(lambda: len(begun) > 10)
            time.sleep(0.1)  # For more to begin, if they can.
            return len(begun)
        return job

    begun = []
    first, *rest = in_order(range(100), work, waits=lambda _: True, threads=2, stop=Event(), most_ahead=10)
    assert (first <= 10 + 2 * 2 + 1, rest) == (True, list(range(1, 100)))
