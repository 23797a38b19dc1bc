"""Plays a finished game again with its team's policies, to measure its exposure."""

import logging
import os
import sys
from collections.abc import Callable
from functools import cache, partial

from calbench_agents import Policy
from calbench_agents.loading.teams import Roster
from calbench_env import InputError
from calbench_env.exposure.cells import Prior
from calbench_env.exposure.measure import measure_exposure
from calbench_env.exposure.result import NotReproducibleError
from calbench_env.rules.game import Game
from calbench_env.rules.player import repeat_attempt, turn_of
from calbench_eval.results.attachments import MeasuredExposure
from calbench_eval.run.jobs import Job, RunConfig
from calbench_eval.run.seeding import Maker, keeping_global_generators, sample_seed
from calbench_eval.workers.time_limits import process_limit

_SERVER_CALLS = frozenset({"socket.connect", "socket.getaddrinfo", "socket.sendto", "http.client.send"})
_blocked_calls: list[list[str]] = []  # While calls are blocked, its one list collects those that were tried.


class ServerCallError(InputError):
    """A replay tried to call a server, and was stopped before it did."""


def expose_job(
    config: RunConfig, job: Job, roster: Roster, game: Game, seconds: float | None = None, prior: Prior | None = None
) -> MeasuredExposure:
    """Measure the exposure of a job's finished game. The limit of `seconds` starts again whenever a policy is made."""

    def make_in_time(make: Maker) -> Policy:
        restart_limit()
        return make()

    makers = [partial(make_in_time, make) for make in config.makers(job, roster)]
    seed = sample_seed(config.seed, job.task, job.repeat)
    with keeping_global_generators(roster.has_users_code(job.team)), process_limit(seconds) as restart_limit:
        try:
            for seat, name in enumerate(job.team.seats(job.task)):
                if roster.is_users(name) and not plays_alike(game, seat, makers[seat]):
                    raise NotReproducibleError(f"replayed alone, seat {seat} plays another turn", seat)
            return MeasuredExposure(measure_exposure(game, makers, prior, config.exposure_cells, seed))
        except NotReproducibleError as error:
            reason = f"it does not play task {job.task.task_id!r} the same way twice ({error})"
            return MeasuredExposure(None, reason, error.seat)


def plays_alike(game: Game, seat: int, make: Maker) -> bool:
    """Whether a fresh policy plays a seat's turns again with no other policy running, so that it reads none's state."""
    again, policy = Game(game.scenario, game.rules), None
    for number, record in enumerate(game.rounds):
        for attempt in record.attempts:
            if attempt.agent != seat:
                repeat_attempt(again, attempt)
                continue
            try:
                policy = policy or make()
                again.play(turn_of(policy, again.view(seat)))
            except (Exception, SystemExit):
                return False
            if again.rounds[number].attempts[-1] != attempt:
                return False
    return True


def guarded(may_call_servers: bool, work: Callable[..., object], *args: object) -> object:
    """Call `work` silently, and keep it from paying for calls. Only for a worker: it affects the whole process."""
    _watch_for_calls()
    tried: list[str] = []
    _blocked_calls[:] = [] if may_call_servers else [tried]
    originals, level = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}, logging.root.manager.disable
    _redirect({descriptor: os.open(os.devnull, os.O_WRONLY) for descriptor in originals})
    logging.disable()
    try:
        return work(*args)
    finally:
        logging.disable(level)
        _redirect(originals)
        _blocked_calls.clear()
        if tried:
            raise ServerCallError("it calls a server") from None


@cache  # An audit hook cannot be removed, so it is added once.
def _watch_for_calls() -> None:
    def block(event: str, _: object) -> None:
        if _blocked_calls and event in _SERVER_CALLS:
            _blocked_calls[0].append(event)
            raise SystemExit  # A client would catch an `Exception`, and try again.

    sys.addaudithook(block)


def _redirect(targets: dict[int, int]) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    for descriptor, target in targets.items():
        os.dup2(target, descriptor)
        os.close(target)
