"""`calbench eval --ray`: all the tests of workers again, and those of Ray's own."""

import inspect
import ipaddress
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import ray

from calbench_env import InputError, load_suite
from calbench_eval import evaluate
from calbench_eval.workers.pool import RayPool
from calbench_training.ray_instance import _on_loopback, connected_ray
from helpers import contents, start_command
from test_workers import *  # noqa: F403

BRIEF = ("eval", "--team", "sieve", "--suite", "varied", "--limit", "4", "--exposure-cells", "3", "--out")


@pytest.fixture
def worker_flags():
    return ("--ray", "--workers", 2)


def test_a_run_joins_a_cluster_by_its_address_or_by_the_callers_connection_and_leaves_it_running(calbench):
    calbench(*BRIEF, "alone")
    with connected_ray(cpus=2):
        address = ray.get_runtime_context().gcs_address
        assert address.startswith("127.0.0.1:")
        with start_command(*BRIEF, "joined", "--ray", address, "--workers", 9) as process:
            assert process.wait(120) == 0, process.stderr.read()
        evaluate(["sieve"], load_suite("varied"), out="shared", limit=4, exposure_cells=3, ray=True)
        with pytest.raises(InputError, match="connected already"):
            evaluate(["sieve"], load_suite("varied"), ray=address)
        assert ray.get(ray.put(7)) == 7
    assert not ray.is_initialized()
    assert contents("joined") == contents("shared") == contents("alone")


def test_ray_still_has_the_private_names_that_keep_it_on_the_loopback_address():
    with _on_loopback() as options:  # Patching a missing name raises. No instance is started.
        assert ray._private.ray_constants.ENABLE_RAY_CLUSTER is False
        assert options["_node_ip_address"] == "127.0.0.1"
    assert '"_node_ip_address"' in inspect.getsource(ray.init)


def test_the_limit_on_games_at_a_time_holds_however_many_threads_ask():
    def nap(_):
        return pool.call("a nap", eval, "(t := __import__('time')).time(), t.sleep(1.5), t.time()")

    with connected_ray(cpus=2), ThreadPoolExecutor(2) as threads:
        pool = RayPool(limit=1)
        first, second = sorted(threads.map(nap, range(2)))
    assert first[-1] < second[0]


def test_a_bad_address_is_refused_at_once_and_leaves_no_folder(calbench, dead_url):
    for address, error in ((dead_url.split("/")[2], "nothing answers at 127.0.0.1"), ("6379", "should be HOST:PORT")):
        result = calbench(*BRIEF, "run", "--ray", address)
        assert (result.status, result.err.startswith(f"error: --ray: {error}"), os.listdir()) == (2, True, [])


@pytest.mark.skipif(not shutil.which("strace") and not os.environ.get("CALBENCH_REQUIRE_TOOLS"), reason="no strace")
@pytest.mark.parametrize(
    "command",
    [(*BRIEF, "run", "--ray"), ("train", "rllib", "--steps=1", "--set=rllib.runners=1", "--set=evaluation.games=2")],
    ids=["eval", "train"],
)
def test_no_process_of_a_local_instance_uses_any_address_but_the_loopback(calbench, command):
    watch = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,bind,sendto,sendmsg,sendmmsg", "-o", "calls.txt"]
    subprocess.run([*watch, sys.executable, "-m", "calbench_eval", *command], check=True)
    calls = Path("calls.txt").read_text()
    used = {
        ipaddress.ip_address(found) for found in re.findall(r'(?:inet_addr\(|AF_INET6, )"(?:::ffff:)?(.*?)"', calls)
    }
    assert ipaddress.ip_address("127.0.0.1") in used
    assert [address for address in used if not address.is_loopback] == []
    assert "htons(53)" not in calls  # No name was looked up.
