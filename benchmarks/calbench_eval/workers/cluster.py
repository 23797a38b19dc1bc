"""Workers on Ray. Each game is a task, so Ray places it, and follows a cluster that grows or shrinks."""

import uuid
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from calbench_eval.games import Finished, Job
from calbench_eval.pool import POLL_SECONDS, Stopped
from calbench_eval.workers.briefing import Briefing
from calbench_eval.workers.crew import Crew, WorkerDiedError

_briefings: dict[str, Briefing] = {}
"""In a worker, that of the run which it last served."""


class Cluster(Crew):
    """Ray must be connected. With no `limit` on the games at a time, each CPU has one to play and one waiting."""

    def __init__(self, briefing: Briefing, limit: int | None) -> None:
        super().__init__(briefing)
        self.games_at_once = limit or 2 * max(1, int(ray.cluster_resources().get("CPU", 0)))
        # Within a list it is fetched when it is asked for, and not for every task.
        self._run = (uuid.uuid4().hex, [ray.put(briefing)])
        self._task = ray.remote(num_cpus=1, max_retries=0)(_play)

    def send(self, job: Job) -> Finished | BaseException:
        pending = self._task.remote(*self._run, job)
        while not self.dismissed.is_set():
            try:
                answer: Finished | BaseException = ray.get(pending, timeout=POLL_SECONDS)
            except TimeoutError:
                continue
            except RayTaskError as error:
                raise OSError(f"a worker could not start ({error.cause!r}); every node needs CalBench") from None
            except RayError as error:
                raise WorkerDiedError(type(error).__name__) from None
            return answer
        ray.cancel(pending, force=True)
        raise Stopped


def _play(run: str, stored: list[Any], job: Job) -> Finished | BaseException:
    if run not in _briefings:
        _briefings.clear()
        _briefings[run] = ray.get(stored[0])
    return _briefings[run].play(job)
