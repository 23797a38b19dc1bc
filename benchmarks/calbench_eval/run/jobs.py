"""One game of a run, from its job to its trace and CSV rows. It uses no folder, so any machine can play it."""

import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from copy import copy
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

from calbench_agents import Llm, Policy
from calbench_agents.llm.errors import CallError, ContextOverflowError, FatalCallError
from calbench_agents.llm.model import Model
from calbench_agents.loading.teams import Roster, Team
from calbench_env import Scenario, Turn, View, with_labels
from calbench_env.aec import CalBenchEnv
from calbench_env.exposure.cells import Prior
from calbench_env.exposure.measure import measure_exposure
from calbench_env.exposure.result import NotReproducibleError
from calbench_env.io.json_files import to_line
from calbench_env.metrics.scorecard import Scorecard
from calbench_env.rules.actions import Unreadable
from calbench_env.rules.game import Game
from calbench_env.scenarios.schema import scenario_to_json
from calbench_env.settings import GameSettings
from calbench_env.text.exchanges import Chat, Completion
from calbench_env.text.prompts import TemplateError
from calbench_env.text.unwrapping import REPAIRS
from calbench_env.traces.files import trace_lines
from calbench_env.traces.results import Exchanges, Result, result_of, usage_by_seat
from calbench_eval.llm_calls.journal import JournalError
from calbench_eval.llm_calls.usage import JournalledCalls
from calbench_eval.results.attachments import MeasuredExposure
from calbench_eval.results.csv_files import csv_lines
from calbench_eval.results.folder import trace_path
from calbench_eval.results.rows import Played, ReaderResult, rows_of
from calbench_eval.run.one_seat import plays_alike
from calbench_eval.run.playing import start
from calbench_eval.run.seeding import Maker, keeping_global_generators, ready, sample_seed, seat_seed
from calbench_eval.run.tasks import line_of, unpack
from calbench_eval.run.unfinished import Resumed
from calbench_eval.workers.ordered import Stopped
from calbench_eval.workers.time_limits import ProcessLimit, ThreadLimit, TimeLimitError

_ENDS_THE_RUN = (KeyboardInterrupt, Stopped, FatalCallError, JournalError, TemplateError)
_trace_path = lru_cache(maxsize=256)(trace_path)  # A game needs it several times, and a mixed team's is a digest.


class Job(NamedTuple):
    """One game to play."""

    team: Team
    task_id: str
    packed: bytes
    repeat: int

    @property
    def trace(self) -> str:
        """The path of its trace, relative to the run's folder."""
        return _trace_path(self.team, self.task_id, self.repeat)

    def __str__(self) -> str:
        return f"{self.team.spec} on task {self.task_id!r}{f', repeat {self.repeat}' if self.repeat else ''}"


class GameRows(NamedTuple):
    """All that a run's tables take from a game."""

    row: dict[str, Any]
    """Its row of games.csv."""
    csv: dict[str, bytes]
    """Its encoded lines, by the name of the CSV file."""
    has_traceback: bool
    unread: str | None
    """Why the judge could not read its text, if it could not."""
    unreflected: str | None = None
    """Why it has no reflection, if that was asked for and failed."""
    agents: Sequence[Mapping[str, Any]] = ()
    """Its rows of agents.csv."""


class Finished(NamedTuple):
    trace: bytes
    rows: GameRows


class _Task(NamedTuple):
    scenario: Scenario
    line: bytes
    """The scenario as JSON, for the headers of traces."""


@lru_cache(maxsize=4)  # A task's repeats and seatings are played one after another.
def _task(packed: bytes, labels: bool) -> _Task:
    if not labels:
        return _Task(unpack(packed), line_of(packed))
    scenario = with_labels(unpack(packed))
    return _Task(scenario, to_line(scenario_to_json(scenario)))


@dataclass(frozen=True)
class RunConfig:
    """What all the games of a run share."""

    seed: int
    settings: GameSettings
    nosy: int | None
    labels: bool
    models: Mapping[Team, Mapping[int, str]]
    """For each team, the name of the model in each seat that has one."""
    with_model: frozenset[Team]
    """The teams in which a seat calls a model: an `Llm`, or a user's class that declares it."""
    measures_exposure: bool
    exposure_cells: int | None
    """The size of the sample. None stands for every cell."""
    reader: str | None
    """The name of the offline reader. None if a judge reads text, or nothing does."""
    game_seconds: float | None = None
    replay_seconds: float | None = None
    """The time limit of one replay of a user's team."""
    prompt_versions: Mapping[Team, Mapping[int, str]] = field(default_factory=dict)
    _environments: dict[tuple[int, int], CalBenchEnv] = field(default_factory=dict, init=False, compare=False)

    def scenario(self, packed: bytes) -> Scenario:
        return _task(packed, self.labels).scenario

    def start(self, scenario: Scenario) -> CalBenchEnv:
        """A new environment, reset to this scenario. It is a copy, since `reset` replaces all that a game changes."""
        if (size := (scenario.num_agents, scenario.num_slots)) not in self._environments:
            self._environments[size] = start(scenario, dict(self.settings))
        env = copy(self._environments[size])
        env.reset(options={"scenario": scenario})
        return env

    def replays(self, team: Team) -> bool:
        return self.measures_exposure and team not in self.with_model

    def makers(self, job: Job, scenario: Scenario, roster: Roster) -> list[Maker]:
        """For each seat, a function that gives a new policy, ready for this game."""
        # Games with an `Llm` are played in threads, which share the global generators.
        seeded = set() if self.models.get(job.team) else {name for name in job.team.names if roster.is_users(name)}
        makers: list[Maker] = []
        for seat, name in enumerate(job.team.seats(scenario)):
            seed = seat_seed(self.seed, scenario, seat, job.repeat)
            makers.append(partial(ready, partial(roster.make, name), seed, seat == self.nosy, name in seeded))
        return makers

    def rows(self, job: Job, scenario: Scenario, result: Result, **measured: Any) -> GameRows:
        """`measured` are the fields of `Played` that are found after the game."""
        team = job.team
        models = self.models[team], self.prompt_versions.get(team, {}), team in self.with_model
        origin = job.trace, job.repeat, self.nosy
        played = Played(team, scenario, result, self.settings.weights, *origin, *models, **measured)
        rows = rows_of(played)
        csv = csv_lines(rows, played.exposure)
        unread = played.reading.problem
        return GameRows(rows["games.csv"][0], csv, bool(result.traceback), unread, None, rows["agents.csv"])


class _Timed(Policy):
    """A scripted seat of a team with a model."""

    def __init__(self, make: Maker, limit: ThreadLimit) -> None:
        self._policy, self._limit = limit.call(make), limit

    def act(self, view: View) -> Turn:
        return self._limit.call(self._policy.act, view)


class _Watched(Policy):
    """A model's seat in a run. Its calls are journalled, and it reports whether each reply could be read."""

    def __init__(self, llm: Llm, seat: int, calls: JournalledCalls) -> None:
        self._llm, self._first_replies = llm, calls.first_replies

        def call(model: Model, chat: Chat, seed: int) -> Completion:
            try:
                return calls.complete(seat, model, chat, seed)
            except (CallError, *_ENDS_THE_RUN):
                raise
            except Exception as error:  # A user's client failed, which is no fault of the model's play.
                raise CallError(f"{type(error).__name__}: {error}") from error

        llm.caller = call

    def act(self, view: View) -> Turn:
        before, turn = len(self._llm.exchanges), self._llm.act(view)
        for exchange in self._llm.exchanges[before:]:  # A subclass may take a turn with no call, or with several.
            problem = None
            if not REPAIRS.issuperset(exchange.flaws):
                first = turn[0] if isinstance(turn, list) and turn else None
                problem = first.reason if isinstance(first, Unreadable) else exchange.flaws[-1]
            self._first_replies.add(self._llm.model_for(view.agent), exchange.reply, problem)
        return turn


def play_job(
    config: RunConfig,
    job: Job,
    roster: Roster,
    calls: Callable[[], JournalledCalls] | None = None,
    lost: Game | None = None,
) -> Finished:
    """Play one game. `calls` opens the journal, if a seat has an `Llm`, and `lost` is an earlier try at it."""
    scenario, models = config.scenario(job.packed), config.models[job.team]
    env, policies, llms = config.start(scenario), list[Policy](), dict[int, Llm]()
    journalled = calls() if models and calls else None
    # Under a time limit, a team without an `Llm` always plays in a worker, and one with an `Llm` never does.
    in_thread = ThreadLimit(config.game_seconds) if models and config.game_seconds else None
    try:
        with _generators_kept(job, roster), closing(ProcessLimit(None if models else config.game_seconds)):
            for seat, make in enumerate(config.makers(job, scenario, roster)):
                policy = _Timed(make, in_thread) if in_thread and seat not in models else make()
                if isinstance(policy, Llm):
                    llms[seat] = policy
                    policy = _Watched(policy, seat, journalled) if journalled else policy
                elif lost is not None:
                    policy = Resumed(policy, env.game, lost)
                policies.append(policy)
            env.play_out(policies)
    except _ENDS_THE_RUN:
        raise
    except BaseException as error:  # This includes `sys.exit` and a cancelled asyncio task.
        seat = len(policies) if len(policies) < scenario.num_agents else env.game.agent
        return _stopped(config, job, roster, env.game, seat, error, llms)
    return _finished(config, job, env.game, result_of(env.game, env.metrics(), _exchanges(llms)), llms)


def expose_job(
    config: RunConfig, job: Job, roster: Roster, game: Game, seconds: float | None = None, prior: Prior | None = None
) -> MeasuredExposure:
    """Measure the exposure of a job's finished game. The limit of `seconds` starts again whenever a policy is made."""

    def make_in_time(make: Maker) -> Policy:
        limit.restart()
        return make()

    makers, seed = config.makers(job, game.scenario, roster), sample_seed(config.seed, game.scenario, job.repeat)
    if seconds is not None:
        makers = [partial(make_in_time, make) for make in makers]
    with _generators_kept(job, roster), closing(ProcessLimit(seconds)) as limit:
        try:
            for seat, name in enumerate(job.team.seats(game.scenario)):
                if roster.is_users(name) and not plays_alike(game, seat, makers[seat]):
                    raise NotReproducibleError(f"replayed alone, seat {seat} plays another turn", seat)
            return MeasuredExposure(measure_exposure(game, makers, prior, config.exposure_cells, seed))
        except NotReproducibleError as error:
            reason = f"it does not play task {job.task_id!r} the same way twice ({error})"
            return MeasuredExposure(None, reason, error.seat)


def lost_game(config: RunConfig, job: Job, reason: str) -> Finished:
    """A game with no turns, which is nobody's fault."""
    return _finished(config, job, Game(config.scenario(job.packed), config.settings.rules), Result(None, reason), {})


def crashed_game(
    config: RunConfig,
    job: Job,
    game: Game,
    seat: int,
    reason: str,
    details: str | None = None,
    llms: Mapping[int, Llm] | None = None,
) -> Finished:
    """The game, with all its remaining meetings failed by this seat."""
    game.abandon(seat)
    metrics = Scorecard(game, config.settings.weights, config.settings.oracle_seconds).metrics()
    result = replace(result_of(game, metrics, _exchanges(llms or {})), error=reason, traceback=details, crashed=seat)
    return _finished(config, job, game, result, llms or {})


def _stopped(
    config: RunConfig, job: Job, roster: Roster, game: Game, seat: int, error: BaseException, llms: Mapping[int, Llm]
) -> Finished:
    """A game in which a seat raised. That is its own crash, unless it calls a model and the call failed."""
    reason, details = f"{type(error).__name__}: {error}", "".join(traceback.format_exception(error))
    if roster.calls_model(Team(job.team.seats(game.scenario)[seat])) and _is_failed_call(error):
        lost = Result(None, f"agent {seat}: {error if isinstance(error, CallError) else reason}")
        lost = replace(lost, overflow=isinstance(error, ContextOverflowError), usage=usage_by_seat(_exchanges(llms)))
        if not isinstance(error, CallError) or error.__cause__:
            lost = replace(lost, traceback=details)
        return _finished(config, job, game, lost, llms)
    if isinstance(error, TimeLimitError):
        return crashed_game(config, job, game, seat, f"{job} {error}", None, llms)
    return crashed_game(config, job, game, seat, reason, details, llms)


def _is_failed_call(error: BaseException) -> bool:
    """The errors of HTTP libraries and providers' SDKs have no common base, but each holds its request or status."""
    return isinstance(error, CallError | OSError) or any(name in dir(error) for name in ("request", "status_code"))


def _generators_kept(job: Job, roster: Roster) -> AbstractContextManager[None]:
    return keeping_global_generators() if roster.has_users_code(job.team) else nullcontext()


def _exchanges(llms: Mapping[int, Llm]) -> Exchanges:
    return {seat: llm.exchanges for seat, llm in llms.items()}


def _finished(config: RunConfig, job: Job, game: Game, result: Result, llms: Mapping[int, Llm]) -> Finished:
    models = {seat: llm.model_for(seat).settings.model_dump(mode="json") for seat, llm in llms.items()}
    notes = {"repeat": job.repeat or None, "nosy": config.nosy, "models": models or None}
    lines = trace_lines(
        game,
        config.settings,
        result,
        team=job.team.spec,
        policies=job.team.seats(game.scenario),
        seed=config.seed,
        exchanges=_exchanges(llms),
        task_line=_task(job.packed, config.labels).line,
        notes=notes | {"calls_model": job.team in config.with_model or None},
    )
    reading = ReaderResult(config.reader if result.has_text else None)
    return Finished(b"".join(lines), config.rows(job, game.scenario, result, reading=reading))
