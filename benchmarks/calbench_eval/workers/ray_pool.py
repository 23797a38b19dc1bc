"""Workers on Ray. Each piece of work is a task, so Ray places it, and follows a cluster that grows or shrinks."""

from threading import Semaphore

import ray
from ray.exceptions import RayError, RayTaskError

from calbench_eval.workers.ordered import POLL_SECONDS, Stopped
from calbench_eval.workers.pool import WorkerDiedError, WorkerPool, answer


class RayPool(WorkerPool):
    """Ray must be connected. With no `limit` on the tasks at a time, each CPU has one under way and one waiting."""

    def __init__(self, limit: int | None) -> None:
        super().__init__()
        self.threads = limit or 2 * max(1, int(ray.cluster_resources().get("CPU", 0)))
        self._task = ray.remote(num_cpus=1, max_retries=0, enable_task_events=False)(answer)
        self._room = Semaphore(self.threads)  # The threads that a run has for models may come here too.

    def send(self, request: bytes) -> bytes:
        with self._room:
            return self._wait_for(request)

    def _wait_for(self, request: bytes) -> bytes:
        pending = None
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
                raise WorkerDiedError(type(error).__name__) from None
        if pending and ray.is_initialized():  # Or Ray would start an instance of its own accord.
            ray.cancel(pending, force=True)
        raise Stopped
