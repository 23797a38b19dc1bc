"""Starts the worker pool that `--workers` and `--ray` ask for."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from calbench_eval.workers.pool import WorkerPool
from calbench_eval.workers.process_pool import ProcessPool
from calbench_training.ray_instance import connected_ray


@contextmanager
def start_workers(workers: int | None, ray_address: str | None) -> Iterator[WorkerPool | None]:
    """Yield the pool and close it on exit. Yields None if the games should run in this process."""
    pool: WorkerPool | None = None
    with ExitStack() as stack:
        if ray_address is not None:
            started = stack.enter_context(connected_ray(ray_address, cpus=workers))
            from calbench_eval.workers.ray_pool import RayPool

            pool = RayPool(None if started else workers)
        elif workers is not None and workers > 1:
            pool = ProcessPool(workers)
        if pool is not None:
            stack.callback(pool.close)
        yield pool
