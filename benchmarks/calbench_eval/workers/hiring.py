"""The crew that a run was asked for."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from calbench_eval.workers.crew import Crew
from calbench_eval.workers.processes import Processes
from calbench_training.ray_instance import connected_ray


@contextmanager
def hire(workers: int | None, ray_address: str | None) -> Iterator[Crew | None]:
    """None if this process is to do it all."""
    crew: Crew | None = None
    with ExitStack() as stack:
        if ray_address is not None:
            started = stack.enter_context(connected_ray(ray_address, cpus=workers))
            from calbench_eval.workers.cluster import Cluster

            crew = Cluster(None if started else workers)
        elif workers is not None and workers > 1:
            crew = Processes(workers)
        if crew is not None:
            stack.callback(crew.dismiss)
        yield crew
