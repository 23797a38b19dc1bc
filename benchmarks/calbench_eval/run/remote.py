"""Has worker processes play or replay a run's games. A worker is sent a policy when it first needs it."""

import importlib
import json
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
from typing import Any, Self, TypeVar

import cloudpickle

from calbench_agents.learned.policy import AnyNetwork, pinned_weights
from calbench_agents.llm.policy import no_stray_calls
from calbench_agents.loading.specs import is_built_in, policy_digest, project_modules, resolve
from calbench_agents.loading.teams import Roster, changed_files
from calbench_env import InputError, Turn
from calbench_env.errors import FieldError
from calbench_env.rules.game import Game, play_to_end, repeat_attempt
from calbench_env.traces.files import Result
from calbench_eval.run.jobs import Job, Recorded, RunConfig, record
from calbench_eval.run.plan import Plan
from calbench_eval.workers.pool import ProcessPool, WorkerDiedError, WorkerPool
from calbench_eval.workers.threads import TIME_IS_UP, process_limit

_T = TypeVar("_T")
_SERVER_CALLS = frozenset({"socket.connect", "socket.getaddrinfo", "socket.sendto", "http.client.send"})
_blocked_calls: list[list[str]] = []  # While calls are blocked, its one list collects those that were tried.


@dataclass(frozen=True)
class PackedPolicy:
    """Carries a policy to a worker, with the values that a script has set in its modules and classes."""

    name: str
    pickled: bytes | None
    """An object, or a class of the user's script. A worker imports any other policy by its SPEC."""
    code: str | None
    modules: dict[str, str]
    """The digests that an imported policy must have."""
    values: dict[str | int, dict[str, bytes]]
    """Pickled attributes, for each module by its name, and for each base class by its place."""

    @classmethod
    def of(cls, roster: Roster, name: str) -> Self:
        spec, policy = roster.specs[name], roster.samples[name]
        try:
            pickled = cloudpickle.dumps(spec) if spec.module_name in (None, "__main__") else None
        except Exception as error:
            problem = f"cannot be sent to a worker ({error}); move it to a file of its own"
            raise FieldError("team", f"{name} {problem}") from None
        bases = type(policy).__mro__
        owners: dict[str | int, object] = {base.__module__: sys.modules.get(base.__module__) for base in bases}
        owners |= [*project_modules(spec, policy).items(), *enumerate(bases)]
        owners.pop("__main__", None)
        values = {key: _plain_values(owner) for key, owner in owners.items() if owner and not is_built_in(owner)}
        return cls(name, pickled, None if pickled else policy_digest(spec, policy), roster.module_digests(name), values)

    def add_to(self, roster: Roster) -> None:
        try:
            roster.add(pickle.loads(self.pickled) if self.pickled else resolve(self.name))
        except Exception as error:
            cause = error if isinstance(error, InputError) else f"{self.name} could not be unpickled ({error!r})"
            raise FieldError("team", f"in a worker, {cause}") from None
        policy = roster.samples[self.name]
        for key, attributes in self.values.items():
            # A module of a package may be imported only during a game. Any other that is not loaded is the script's.
            if isinstance(key, int) or key in sys.modules or key.partition(".")[0] in sys.modules:
                owner = type(policy).__mro__[key] if isinstance(key, int) else importlib.import_module(key)
                for name, pickled in attributes.items():
                    _set(owner, name, pickle.loads(pickled))
        is_same = self.pickled or policy_digest(roster.specs[self.name], policy) == self.code
        if not is_same or changed_files(self.modules, roster.module_digests(self.name)):
            problem = "its code or its fingerprint is not what it was when the run began"
            raise FieldError("team", f"in a worker, {self.name}: {problem}")


def _plain_values(owner: object) -> dict[str, bytes]:
    """The public attributes that JSON could hold."""
    values = {}
    for name, value in list(vars(owner).items()):
        if not name.startswith("_"):
            with suppress(TypeError, ValueError, RecursionError, AttributeError, pickle.PicklingError):
                json.dumps(value)
                values[name] = pickle.dumps(value)
    return values


def _set(owner: object, name: str, value: Any) -> None:
    """A list or a dict is changed in place, since other code may already hold it."""
    held = vars(owner).get(name)
    if type(held) is type(value) is list:
        held[:] = value
    elif type(held) is type(value) is dict:
        held.clear()
        held.update(value)
    elif name not in vars(owner) or held != value:
        setattr(owner, name, value)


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
        self.pool = pool
        """The workers that the user asked for. Without them, one process serves what must be kept out of this one."""
        self._pool, self._forking = pool or ProcessPool(1), ProcessPool(1)  # A process starts only if it is needed.
        self._serve_guarded = partial(_guarded, plan.config.asks_for_exposure, _serve)
        self._packed, self._unsendable = dict[str, PackedPolicy](), dict[str, InputError]()
        for name in {name for team in plan.roster.teams if not plan.config.models[team] for name in team.names}:
            try:
                self._packed[name] = PackedPolicy.of(plan.roster, name)
            except InputError as error:
                if pool is not None:
                    raise
                self._unsendable[name] = error  # The policy can still play in this process.
        with pinned_weights() as weights:
            self._weights = dict(weights)

    def play(self, work: Callable[..., _T], job: Job) -> _T:
        """Within the time limit of a game. It raises as `WorkerPool.call` does."""
        return self._call(_serve, self._config.game_seconds, work, job)

    def replay(self, work: Callable[..., _T], job: Job, *args: object, seconds: float | None) -> _T:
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

    def _call(self, serve: Any, seconds: float | None, work: Callable[..., _T], job: Job, *args: object) -> _T:
        """The setup is large, so it is sent only to a worker that turns out to lack it."""
        call: Callable[..., _T] = partial(self._pool.call, str(job), serve, self._run, seconds=seconds)
        return call(None, work, job, *args) or call(self._setup(job), work, job, *args)

    def _setup(self, job: Job) -> _Setup:
        if unsendable := [self._unsendable[name] for name in job.team.names if name in self._unsendable]:
            raise unsendable[0]
        return _Setup(self._config, self._weights, [self._packed[name] for name in dict.fromkeys(job.team.names)])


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
