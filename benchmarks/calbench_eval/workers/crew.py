"""Has a worker play a game, and another if that one dies."""

import warnings
from abc import ABC, abstractmethod
from threading import Event

from calbench_eval.games import Finished, Job, give_up
from calbench_eval.pool import Stopped
from calbench_eval.workers.briefing import Briefing

ATTEMPTS = 3


class WorkerDiedError(Exception):
    """Its text says how."""


class Crew(ABC):
    """Any thread may use it."""

    games_at_once: int
    """How many threads it takes to keep every worker busy."""

    def __init__(self, briefing: Briefing) -> None:
        self.briefing = briefing
        self.dismissed = Event()

    def play(self, job: Job) -> Finished:
        """A game that kills every worker that tries it is an errored game, so that the others can go on."""
        for _ in range(ATTEMPTS):
            try:
                answer = self.send(job)
            except WorkerDiedError as death:
                if self.dismissed.is_set():
                    raise Stopped from None
                warnings.warn(f"a worker died ({death}) with {job.team.spec} on task {job.task_id!r}", stacklevel=1)
                continue
            if isinstance(answer, BaseException):
                raise answer
            return answer
        return give_up(self.briefing.terms, job, f"{ATTEMPTS} workers in a row died in this game")

    @abstractmethod
    def send(self, job: Job) -> Finished | BaseException:
        """Wait for what `Briefing.play` returns in a worker, or raise `WorkerDiedError`."""

    def dismiss(self) -> None:
        """Give up the games that are under way."""
        self.dismissed.set()
