"""How many cores this process may use."""

import os


def usable_cores() -> int:
    """Count the cores in the CPU affinity mask, which a batch system or `taskset` may restrict."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
