"""A worker pool on Ray. Each call is a Ray task, so Ray schedules it even as the cluster grows or shrinks."""

from threading import Semaphore
from time import monotonic

import ray
from ray.exceptions import RayError, RayTaskError

from calbench_eval.workers.ordered import POLL_SECONDS, Stopped
from calbench_eval.workers.pool import WorkerDiedError, WorkerPool, handle_request


class RayPool(WorkerPool):
    """Needs a Ray connection. `limit` caps the concurrent tasks; the default is one running and one queued per CPU."""

    late_deaths = 2  # A call's time includes its wait in Ray's queue, so one late death may be a crash.

    def __init__(self, limit: int | None) -> None:
        super().__init__()
        self.threads = limit or 2 * max(1, int(ray.cluster_resources().get("CPU", 0)))
        self._task = ray.remote(num_cpus=1, max_retries=0, enable_task_events=False)(handle_request)
        self._capacity = Semaphore(self.threads)  # A run's threads for LLM calls may also submit tasks.

    def send(self, request: bytes) -> bytes:
        with self._capacity:
            return self._wait_for(request)

    def _wait_for(self, request: bytes) -> bytes:
        pending, began = None, monotonic()
        while not self.closed.is_set():
            pending = pending or self._task.remote(request)
            try:
                return bytes(ray.get(pending, timeout=POLL_SECONDS))
            except TimeoutError:
                continue
            except RayTaskError as error:
                cause = str(error.cause).strip().rpartition("\n")[2]
                raise OSError(f"a worker could not start ({cause}); every machine needs CalBench") from None
            except RayError as error:
                death = WorkerDiedError(type(error).__name__)
                death.seconds = monotonic() - began
                raise death from None
        if pending and ray.is_initialized():  # Without a connection, `cancel` would start a new instance.
            ray.cancel(pending, force=True)
        raise Stopped
