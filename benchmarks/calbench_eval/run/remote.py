"""Has worker processes play or replay a run's games. A worker is sent a policy when it first needs it."""

import logging
import os
import pickle
import sys
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from time import time
from typing import Any

from calbench_agents.learned.weights import AnyNetwork, pinned_weights
from calbench_agents.llm.policy import no_stray_calls
from calbench_agents.loading.packing import PackedPolicy
from calbench_agents.loading.teams import Roster
from calbench_env import InputError, Turn
from calbench_env.rules.game import Game, play_to_end, repeat_attempt
from calbench_env.traces.files import Result
from calbench_eval.run.jobs import Job, Recorded, RunConfig, record
from calbench_eval.run.plan import Plan
from calbench_eval.workers.pool import ProcessPool, WorkerDiedError, WorkerPool
from calbench_eval.workers.threads import TIME_IS_UP, process_limit

_SERVER_CALLS = frozenset({"socket.connect", "socket.getaddrinfo", "socket.sendto", "http.client.send"})
_blocked_calls: list[list[str]] = []  # While calls are blocked, its one list collects those that were tried.


class ServerCallError(InputError):
    """A replay tried to call a server, and was stopped before it did."""


@dataclass(frozen=True)
class _Setup:
    config: RunConfig
    weights: dict[str, AnyNetwork]
    policies: list[PackedPolicy]


class Workers:
    """Thread-safe. Each method runs `work(config, job, roster, *args)` in another process, and returns its result.

    Make it before any game, or the workers would be sent the state that a team has gathered.
    """

    def __init__(self, plan: Plan, pool: WorkerPool | None = None) -> None:
        self._config, self._run = plan.config, uuid.uuid4().hex
        self._pool, self._forking = pool or ProcessPool(1), ProcessPool(1)  # A process starts only if it is needed.
        self._serve_guarded = partial(_guarded, plan.config.asks_for_exposure, _serve)
        self._packed: dict[str, PackedPolicy | InputError] = {}
        for name in {name for team in plan.roster.teams if not plan.config.models[team] for name in team.names}:
            try:
                self._packed[name] = PackedPolicy.of(plan.roster, name)
            except InputError as error:
                if pool is not None:
                    raise
                self._packed[name] = error  # The policy can still play in this process.
        with pinned_weights() as weights:
            self._weights = dict(weights)

    def play(self, work: Callable[..., Any], job: Job) -> Any:
        """Within the time limit of a game. It raises as `WorkerPool.call` does."""
        return self._call(_serve, self._config.game_seconds, work, job)

    def replay(self, work: Callable[..., Any], job: Job, *args: object, seconds: float | None) -> Any:
        """Silently, and with no call of a server unless a flag asks for exposure. It may raise `ServerCallError`."""
        return self._call(self._serve_guarded, seconds, work, job, *args)

    def replay_afresh(self, work: Callable[..., Any], job: Job, *args: object) -> Any:
        """As `replay`, but tried only once, in a process that has run no policy before."""
        return self._forking.call_afresh(self._serve_guarded, self._run, self._setup(job), work, job, *args)

    def game_until_death(self, job: Job, reason: str) -> Recorded:
        """Play a game that ended its workers once more, to find the seat at fault. If none is, the game is lost."""
        game, seconds, culprit = Game(job.task, self._config.settings.rules), defaultdict[Any, float](float), None
        with TemporaryDirectory() as folder:
            log = Path(folder, "turns")
            try:
                self._forking.call_afresh(_serve, self._run, self._setup(job), _play_with_a_log, job, log)
            except WorkerDiedError as death:
                for (began, seat, attempt), (ended, *_) in pairwise([*_entries(log), (time(), None, None)]):
                    seconds[seat] += ended - began
                    culprit = max(seconds, key=seconds.__getitem__) if death.status == TIME_IS_UP else seat
                    if attempt is not None:
                        repeat_attempt(game, attempt)
        return record(self._config, job, game, Result(None, reason, crashed=culprit), {})

    def close(self) -> None:
        self._pool.close()
        self._forking.close()

    def _call(self, serve: Callable[..., Any], seconds: float | None, work: object, job: Job, *args: object) -> Any:
        """The setup is large, so it is sent only to a worker that turns out to lack it."""
        call = partial(self._pool.call, str(job), serve, self._run, seconds=seconds)
        return call(None, work, job, *args) or call(self._setup(job), work, job, *args)

    def _setup(self, job: Job) -> _Setup:
        policies = []
        for name in dict.fromkeys(job.team.names):
            if isinstance(packed := self._packed[name], InputError):
                raise packed
            policies.append(packed)
        return _Setup(self._config, self._weights, policies)


def _entries(log: Path) -> Iterator[Any]:
    with suppress(FileNotFoundError, EOFError, pickle.UnpicklingError), log.open("rb") as file:
        while True:
            yield pickle.load(file)


# The rest runs in a worker.

_current: dict[str, tuple[_Setup, Roster]] = {}
"""By its id, the run that this worker last served."""


def _serve(run: str, setup: _Setup | None, work: Callable[..., Any], job: Job, *args: object) -> Any:
    """Returns None if it needs the setup."""
    if (known := _current.pop(run, None)) is None:
        _current.clear()
        if setup is None:
            return None
        known = setup, Roster([])
    first, roster = known
    with pinned_weights(first.weights), no_stray_calls():
        for policy in setup.policies if setup else ():
            if policy.name not in roster.samples:
                policy.add_to(roster)
        _current[run] = known  # Only now, so that a policy that was refused never plays.
        return work(first.config, job, roster, *args) if roster.samples.keys() >= set(job.team.names) else None


def _play_with_a_log(config: RunConfig, job: Job, roster: Roster, log: Path) -> None:
    """An entry of the log has the time, the seat that is called next, and the attempt that was just played."""

    def play(turn: Turn) -> None:
        attempts = game.rounds[-1].attempts
        game.play(turn)
        file.write(pickle.dumps((time(), game.agent, attempts[-1])))

    game, policies = Game(job.task, config.settings.rules), []
    with log.open("wb", buffering=0) as file, process_limit(config.game_seconds), suppress(Exception):
        for seat, make in enumerate(config.makers(job, roster)):
            file.write(pickle.dumps((time(), seat, None)))
            policies.append(make())
        file.write(pickle.dumps((time(), game.agent, None)))
        play_to_end(game, policies, play)


def _guarded(may_call_servers: bool, work: Callable[..., object], *args: object) -> object:
    """Call `work` silently, and keep it from paying for calls."""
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
