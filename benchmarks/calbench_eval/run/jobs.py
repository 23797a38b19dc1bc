"""One game of a run, from its job to its trace and CSV rows. It uses no folder, so any machine can play it."""

import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple

from calbench_agents import Llm, Policy, make_nosy
from calbench_agents.llm.errors import CallError, ContextOverflowError, FatalCallError
from calbench_agents.loading.teams import Roster, Team
from calbench_env import Scenario, Turn, View, text_leakage, using_reader, with_labels
from calbench_env.aec import CalBenchEnv
from calbench_env.exposure.result import Exposure
from calbench_env.io.json_files import to_line
from calbench_env.rules.actions import Unreadable
from calbench_env.rules.game import Game
from calbench_env.scenarios.schema import scenario_to_json
from calbench_env.settings import GameSettings
from calbench_env.text.prompts import TemplateError
from calbench_env.text.unwrapping import REPAIRS
from calbench_env.traces.files import trace_lines
from calbench_env.traces.results import Result, result_of, usage_by_seat
from calbench_eval.llm_calls.first_replies import FirstReplies
from calbench_eval.llm_calls.journal import JournalError
from calbench_eval.llm_calls.usage import JournalledCalls
from calbench_eval.results.csv_files import to_csv
from calbench_eval.results.folder import trace_path
from calbench_eval.results.reflection import Reflection
from calbench_eval.results.rows import COLUMNS, Played, ReaderResult, exposure_rows, rows_of
from calbench_eval.run.exposure import replay_seats
from calbench_eval.run.playing import finish, start
from calbench_eval.run.tasks import line_of, unpack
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
    text_rules: str
    """The version of the offline reader by which scripted policies follow free text."""
    reader: str | None
    """The version that estimates `vps_text`. None if a judge does, or nothing."""
    game_seconds: float | None = None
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

    def policies(self, team: Team, scenario: Scenario, roster: Roster) -> list[Policy]:
        policies = list(map(roster.make, team.seats(scenario)))
        if self.nosy is not None:
            policies[self.nosy] = make_nosy(policies[self.nosy])
        return policies

    def rows(
        self,
        job: Job,
        scenario: Scenario,
        result: Result,
        reading: ReaderResult,
        exposure: Exposure | None = None,
        reflection: Reflection | None = None,
    ) -> GameRows:
        origin = (job.trace, job.repeat, self.nosy, self.models[job.team], self.settings.weights)
        versions = self.prompt_versions.get(job.team)
        rows = rows_of(Played(job.team, scenario, result, *origin, reading, exposure, reflection, versions))
        rows["exposure.csv"] = exposure_rows(rows["games.csv"][0], exposure)
        csv = {name: to_csv(COLUMNS[name], own) for name, own in rows.items() if own}
        return GameRows(rows["games.csv"][0], csv, bool(result.traceback), reading.problem, None, rows["agents.csv"])


class _Timed(Policy):
    """A scripted seat of a team with a model."""

    def __init__(self, policy: Policy, limit: ThreadLimit) -> None:
        self._policy, self._limit = policy, limit

    def reset(self, seed: int) -> None:
        if hasattr(self._policy, "reset"):
            self._limit.call(self._policy.reset, seed)

    def act(self, view: View) -> Turn:
        return self._limit.call(self._policy.act, view)


class _Watched(Policy):
    """A model's seat, which reports whether each reply could be read."""

    def __init__(self, llm: Llm, first_replies: FirstReplies) -> None:
        self._llm, self._first_replies = llm, first_replies

    def reset(self, seed: int) -> None:
        self._llm.reset(seed)

    def act(self, view: View) -> Turn:
        before, turn = len(self._llm.exchanges), self._llm.act(view)
        for exchange in self._llm.exchanges[before:]:  # A subclass may take a turn with no call, or with several.
            problem = None
            if not REPAIRS.issuperset(exchange.flaws):
                first = turn[0] if isinstance(turn, list) and turn else None
                problem = first.reason if isinstance(first, Unreadable) else exchange.flaws[-1]
            self._first_replies.add(self._llm.model_for(view.agent), exchange.reply, problem)
        return turn


def _process_limit(config: RunConfig, job: Job) -> AbstractContextManager[ProcessLimit | None]:
    """Under a time limit, a team without a model always plays in a worker, and one with a model never does."""
    return (
        nullcontext() if config.game_seconds is None or config.models[job.team] else ProcessLimit(config.game_seconds)
    )


def play_job(
    config: RunConfig, job: Job, roster: Roster, calls: Callable[[], JournalledCalls] | None = None
) -> Finished:
    """Play one game. If a policy raises, the game is errored. `calls` opens the journal, if a seat has a model."""
    scenario = config.scenario(job.packed)
    env = config.start(scenario)
    llms: dict[int, Llm] = {}
    error: BaseException | None = None
    try:
        with _process_limit(config, job):
            policies = config.policies(job.team, scenario, roster)
            llms = {seat: policy for seat, policy in enumerate(policies) if isinstance(policy, Llm)}
            if llms and calls is not None:
                journalled = calls()
                for seat, llm in llms.items():
                    llm.caller = partial(journalled.complete, seat)
                    policies[seat] = _Watched(llm, journalled.first_replies)
            if llms and config.game_seconds is not None:
                limit = ThreadLimit(config.game_seconds)
                policies = [each if seat in llms else _Timed(each, limit) for seat, each in enumerate(policies)]
            with using_reader(config.text_rules):
                finish(env, policies, config.seed, job.repeat)
    except _ENDS_THE_RUN:
        raise
    except BaseException as caught:  # This includes `sys.exit` and a cancelled asyncio task.
        error = caught

    exchanges = {seat: llm.exchanges for seat, llm in llms.items()}
    if error is None:
        result = result_of(env.game, env.metrics(), exchanges)
    elif isinstance(error, CallError):
        overflow = isinstance(error, ContextOverflowError)
        result = Result(None, f"agent {env.game.agent}: {error}", overflow=overflow, usage=usage_by_seat(exchanges))
    elif isinstance(error, TimeLimitError):
        result = Result(None, f"{job} {error}", usage=usage_by_seat(exchanges))
    else:
        details = "".join(traceback.format_exception(error))
        result = Result(None, f"{type(error).__name__}: {error}", details, usage=usage_by_seat(exchanges))
    return _finished(config, job, env.game, result, llms)


def expose_job(config: RunConfig, job: Job, roster: Roster, game: Game, cells: int | None) -> Exposure:
    """Measure the exposure of a job's finished game. The time limit applies to each replay of a seat."""

    def measure(limit: ProcessLimit | ThreadLimit | None) -> Exposure:
        def make(name: str) -> Policy:
            if limit is not None:
                limit.restart()
            return roster.make(name)

        makers = [partial(make, name) for name in job.team.seats(game.scenario)]
        return replay_seats(game, makers, config.seed, job.repeat, config.nosy, cells=cells)

    with using_reader(config.text_rules), _process_limit(config, job) as in_worker:
        if config.game_seconds is None or in_worker:
            return measure(in_worker)
        in_thread = ThreadLimit(config.game_seconds)
        return in_thread.call(measure, in_thread)


def give_up(config: RunConfig, job: Job, reason: str) -> Finished:
    """An errored game with no turns."""
    return _finished(config, job, Game(config.scenario(job.packed), config.settings.rules), Result(None, reason), {})


def _finished(config: RunConfig, job: Job, game: Game, result: Result, llms: Mapping[int, Llm]) -> Finished:
    models = {seat: llm.model_for(seat).settings.model_dump(mode="json") for seat, llm in llms.items()}
    lines = trace_lines(
        game,
        config.settings,
        result,
        team=job.team.spec,
        policies=job.team.seats(game.scenario),
        seed=config.seed,
        exchanges={seat: llm.exchanges for seat, llm in llms.items()},
        text_rules=config.text_rules,
        task_line=_task(job.packed, config.labels).line,
        notes={"repeat": job.repeat or None, "nosy": config.nosy, "models": models or None},
    )
    reading = ReaderResult()
    if config.reader is not None and result.has_text:
        with using_reader(config.reader):
            reading = ReaderResult(text_leakage(game))
    return Finished(b"".join(lines), config.rows(job, game.scenario, result, reading))
