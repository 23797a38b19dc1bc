"""Runs the `calbench` command in a process of its own, and measures it. For Linux and macOS."""

import subprocess
import sys
from time import perf_counter
from typing import NamedTuple

RSS_TO_MEGABYTES = 1e-6 if sys.platform == "darwin" else 1024e-6  # macOS reports bytes, and Linux KiB.
_MEASURED = """
import atexit, resource, time
peak = lambda who: resource.getrusage(who).ru_maxrss
atexit.register(lambda: print(time.process_time(), peak(resource.RUSAGE_SELF), peak(resource.RUSAGE_CHILDREN)))
from calbench_eval.cli import main
main()
"""


class Measured(NamedTuple):
    seconds: float
    own_seconds: float
    """CPU time in the command's own process, excluding its workers."""
    megabytes: float
    """Peak resident memory. It is never below the caller's own, so the caller should import little."""
    worker_megabytes: float


def measure(*args: object) -> Measured:
    start = perf_counter()
    printed = subprocess.check_output([sys.executable, "-c", _MEASURED, *map(str, args)], text=True)
    seconds = perf_counter() - start
    own_seconds, peak, workers_peak = map(float, printed.splitlines()[-1].split())
    return Measured(seconds, own_seconds, peak * RSS_TO_MEGABYTES, workers_peak * RSS_TO_MEGABYTES)
