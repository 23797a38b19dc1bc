"""From a game to its rows: reads its text, asks its models to reflect, and replays it to measure its exposure."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Lock, Semaphore
from time import perf_counter
from typing import Any, NamedTuple

from calbench_agents import Policy
from calbench_agents.llm.errors import CallError
from calbench_agents.loading.teams import Roster, Team
from calbench_env import InputError, Meeting, Scenario, load_trace
from calbench_env.exposure.measure import (
    Prior,
    changed_tasks,
    measure_exposure,
    mediated_game,
    mediator_exposure,
    worst_exposure,
)
from calbench_env.exposure.result import NotReproducibleError
from calbench_env.metrics.score import Scorecard
from calbench_env.rules.game import Game, play_to_end, repeat_attempt, turn_of
from calbench_env.rules.scenario import Calendar
from calbench_env.settings import GameSettings
from calbench_env.traces.files import Result, Trace
from calbench_eval.llm_calls.calls import Calls
from calbench_eval.llm_calls.reflection import reflect
from calbench_eval.results import attachments
from calbench_eval.results.attachments import EXPOSURE, EXPOSURE_V1, MEDIATOR, REFLECTION, MeasuredExposure, Reflection
from calbench_eval.results.rows import Played, ReaderResult, Row, csv_lines, rows_of
from calbench_eval.run.jobs import Job, Maker, RunConfig, keeping_global_generators, play_job, sample_seed, seat_seed
from calbench_eval.run.plan import Plan
from calbench_eval.run.remote import ServerCallError, Workers
from calbench_eval.workers.pool import WorkerDiedError
from calbench_eval.workers.threads import TIME_IS_UP, TimeLimitError, process_limit

SLOW_SECONDS = 1.0
_CHANGED_GAMES = 20
_ASK = "--exposure-cells N (in a benchmark, --replay-anyway) replays it all the same"
_CALLS_A_SERVER = f"it calls a server. If that is a language model, set calls_model = True in its class; if not, {_ASK}"
_SLOW = f"its games take over {SLOW_SECONDS:g} s each; {_ASK}"


class GameRows(NamedTuple):
    """All that a run keeps of a measured game."""

    row: Row
    """Its row of games.csv."""
    agents: list[Row]
    lines: dict[str, bytes]
    """Its lines of each CSV file."""
    has_traceback: bool
    unread: str | None
    """Why the judge could not read its text, if it could not."""


class Measurer:
    """Thread-safe. What it measures is saved beside the trace, and is not measured again."""

    def __init__(self, plan: Plan, root: Path, calls: Calls, workers: Workers) -> None:
        self._plan, self._root, self._calls, self._workers = plan, root, calls, workers
        self._checks = TeamChecks(plan, workers)
        self.problems: defaultdict[str, list[str]] = defaultdict(list)
        """For each warning, whose `{}` stands for a number of games, what was wrong in each of those games."""
        self.calling = Semaphore(plan.options.concurrency)
        """Held by each game, judge or reflection that calls a model, which it does one call at a time."""

    def rows(self, job: Job, result: Result, game: Game | None = None) -> GameRows:
        """`game` is given if it was just played. A stored one is loaded only if it is needed."""
        plan, measured = self._plan, dict[str, Any]()
        if result.metrics is None:
            return _rows(plan.config, job, result)
        if result.has_text and plan.reader.judge:
            with self.calling:
                measured["reading"] = plan.reader.reading(self._load(job), job.trace, self._calls)
        if plan.config.models[job.team] and result.crashed is None:
            measured["reflection"] = self._reflection(job)
        if job.team in plan.config.replayed:
            measured["exposure"] = self._exposure(job, result, game)
        exposure_v1 = None if game else EXPOSURE_V1.load(self._root, job.trace)
        return _rows(plan.config, job, result, exposure_v1=exposure_v1, **measured)

    def can_leave_to_a_worker(self, team: Team) -> bool:
        """Whether measuring the team's games calls no model, and needs no replay that could cost the game."""
        plan = self._plan
        if not self._workers.pool or plan.reader.judge or plan.config.models[team]:
            return False
        return team not in plan.config.replayed or not (
            self._replays_apart(team) or self._checks.why_not_replayed(team)
        )

    def mediator_row(self, task: Scenario) -> Row:
        seed, settings, cells = self._plan.config.seed, self._plan.config.settings, self._plan.config.exposure_cells
        row = attachments.load_mediator(self._root, task.task_id)
        if row is None or (row["exposure_cells"] is not None and (cells is None or cells > row["exposure_cells"])):
            attachments.save_mediator(self._root, row := mediator_row(task, settings, cells, seed))
        return row

    def _load(self, job: Job) -> Trace:
        trace = load_trace(self._root / job.trace)
        trace.game.scenario.solved.update(job.task.solved)
        return trace

    def _reflection(self, job: Job) -> Reflection | None:
        plan = self._plan
        if (stored := REFLECTION.load(self._root, job.trace)) or not plan.options.reflect:
            return stored
        models = plan.seat_models.models[job.team]
        seed_of = partial(seat_seed, plan.config.seed, job.task, repeat=job.repeat)
        try:
            with self.calling:
                reflection = reflect(self._load(job), job.trace, models, seed_of, self._calls)
        except CallError as error:
            self.problems["reflection failed in {} game(s), which are left out of its means"].append(f"{job}, {error}")
            return None
        REFLECTION.save(self._root, job.trace, reflection)
        return reflection

    def _exposure(self, job: Job, result: Result, game: Game | None) -> MeasuredExposure:
        """A stored exposure is kept, unless this run asks for a more exact one."""
        config, stored = self._plan.config, EXPOSURE.load(self._root, job.trace)
        if stored and stored.exposure and stored.exposure.covers(config.exposure_cells):
            return stored
        if result.crashed is not None:
            measured = _exposure_of_a_crash(config, job)
        else:
            measured = self._checks.why_not_replayed(job.team) or self._replay(job, game or self._load(job).game)
        if measured.exposure is None and stored and stored.exposure:
            return stored
        EXPOSURE.save(self._root, job.trace, measured)
        return measured

    def _replays_apart(self, team: Team) -> bool:
        """A user's policy may hang or crash on a changed task, and a time limit can end only a whole process."""
        return self._plan.roster.has_users_code(team) or self._plan.config.game_seconds is not None

    def _replay(self, job: Job, game: Game) -> MeasuredExposure:
        config, apart = self._plan.config, self._replays_apart(job.team)
        if not apart and not self._workers.pool:
            return expose_job(config, job, self._plan.roster, game)
        seconds = config.replay_seconds if apart else None
        try:
            return self._workers.replay(expose_job, job, game, seconds, seconds=seconds)
        except (ServerCallError, TimeLimitError, WorkerDiedError) as error:
            return self._checks.refuse(job.team, error)


def mediator_row(task: Scenario, settings: GameSettings, cells: int | None, seed: int) -> Row:
    """The mediator is the reference for exposure, as the oracle is for cost. Its row is like those of games.csv."""
    card = Scorecard(mediated_game(task, settings.rules), settings.weights, settings.oracle_seconds)
    found = MeasuredExposure(mediator_exposure(task, None, cells, sample_seed(seed, task)))
    played = Played(Team(MEDIATOR), task, Result(card.metrics()), settings.weights, exposure=found)
    return rows_of(played)["games.csv"][0]


def play_and_measure(
    config: RunConfig, job: Job, roster: Roster
) -> tuple[list[bytes], MeasuredExposure | None, GameRows]:
    """All of a game's work in one call of a worker, so that the run's process has only to save its trace and rows."""
    (game, result, lines), exposure = play_job(config, job, roster), None
    if job.team in config.replayed:
        crashed = result.crashed is not None
        exposure = _exposure_of_a_crash(config, job) if crashed else expose_job(config, job, roster, game)
    return lines, exposure, _rows(config, job, result, exposure=exposure)


def _exposure_of_a_crash(config: RunConfig, job: Job) -> MeasuredExposure:
    """A crash counts as exposing every cell, so that no team gains by one."""
    seed = sample_seed(config.seed, job.task, job.repeat)
    return MeasuredExposure(worst_exposure(job.task, cells=config.exposure_cells, seed=seed))


def _rows(config: RunConfig, job: Job, result: Result, **measured: Any) -> GameRows:
    """`measured` are the fields of `Played` that are found after the game."""
    measured.setdefault("reading", ReaderResult(config.reader if result.has_text else None))
    origin = job.team, job.task, result, config.settings.weights, job.trace, job.repeat, config.nosy
    models = config.models[job.team], config.prompt_versions[job.team], job.team in config.with_model
    played = Played(*origin, *models, **measured)
    rows = rows_of(played)
    lines = csv_lines(rows, played.exposure)
    return GameRows(rows["games.csv"][0], rows["agents.csv"], lines, bool(result.traceback), played.reading.problem)


class TeamChecks:
    """Decides, once in a run, whether a team's games may be replayed. Thread-safe.

    A user's team plays a few games in a fresh process. Then each seat plays its own turns of them again, alone in a
    fresh process and with the games in another order. A turn that differs shows state shared between seats or games.
    """

    def __init__(self, plan: Plan, workers: Workers) -> None:
        self._plan, self._workers, self._lock = plan, workers, Lock()
        self._reasons: dict[Team, str | None] = {}
        self._refused: dict[Team, str] = {}
        self._checked_as = {team: own[0] for own in plan.seatings.groups.values() for team in own}

    def why_not_replayed(self, team: Team) -> MeasuredExposure | None:
        """A tournament has many seatings, so each of its policies is checked in a team of its own."""
        is_tournament = self._plan.seatings.tournament is not None
        if reason := self._refused.get(team):
            return MeasuredExposure(None, reason)
        for each in map(Team, team.names) if is_tournament else [self._checked_as[team]]:
            with self._lock:
                if each not in self._reasons:
                    self._reasons[each] = self._check(each)
            if (reason := self._reasons[each]) and is_tournament and len(set(team.names)) > 1:
                return MeasuredExposure(None, f"{each.spec}: {reason}", team.names.index(each.spec))
            if reason:
                return MeasuredExposure(None, reason)
        return None

    def refuse(self, team: Team, error: Exception) -> MeasuredExposure:
        """Replay no more of a team's games after this error. If one has no exposure, the team has no strict score."""
        return MeasuredExposure(None, self._refused.setdefault(team, self._reason(error)))

    def _reason(self, error: Exception) -> str:
        if isinstance(error, WorkerDiedError) and error.status == TIME_IS_UP and self._plan.config.replay_seconds:
            error = TimeLimitError(self._plan.config.replay_seconds)
        if isinstance(error, ServerCallError):
            return _CALLS_A_SERVER
        if isinstance(error, InputError):
            return f"it cannot be checked in a fresh process ({error})"
        return f"a replay {error}" if isinstance(error, TimeLimitError) else f"a replay crashed its process ({error})"

    def _check(self, team: Team) -> str | None:
        config, roster, every = self._plan.config, self._plan.roster, self._plan.tasks
        tasks = [every[0], every[len(every) // 2], every[-1]]
        job = Job(team, max(tasks, key=lambda task: task.num_agents))
        if not roster.has_users_code(team):
            may_replay = config.asks_for_exposure or _play_if_quick(config, job, roster, tasks, apart=False)
            return None if may_replay else _SLOW
        tasks += changed_tasks(tasks[0], _CHANGED_GAMES, sample_seed(config.seed, tasks[0]))
        tasks += [_with_others_reversed(tasks[0], seat) for seat in tasks[0].attendees]
        try:
            if not (games := self._workers.replay_afresh(_play_if_quick, job, tasks, True)):
                return _SLOW
            for seat, name in enumerate(team.seats(job.task)):
                if name in roster.users and not self._workers.replay_afresh(_plays_alike_alone, job, games, seat):
                    cause = "the team shares state between seats or games, or draws randomness that has no seed"
                    return f"seat {seat} plays otherwise in a fresh process of its own, so {cause}"
        except (WorkerDiedError, InputError) as error:
            return self._reason(error)
        return None


def _with_others_reversed(task: Scenario, seat: int) -> Scenario:
    """The seat has the same calendar and hears other things, which shows a cache that ignores what it hears."""

    def reverse(calendar: Calendar) -> Calendar:
        rest = [item for item in calendar if not isinstance(item, Meeting)]
        return tuple(item if isinstance(item, Meeting) else rest.pop() for item in calendar)

    calendars = [own if agent == seat else reverse(own) for agent, own in enumerate(task.calendars)]
    return replace(task, calendars=tuple(calendars))


def _play_if_quick(config: RunConfig, job: Job, roster: Roster, tasks: list[Scenario], apart: bool) -> list[Game]:
    """Play each task until its end or a policy's exception. Gives no games if two of the first three are slow."""
    games, slow = list[Game](), 0
    for task in tasks:
        began = perf_counter()
        games.append(game := Game(task, config.settings.rules))
        with suppress(Exception, SystemExit), process_limit(config.replay_seconds if apart else None):
            play_to_end(game, [make() for make in config.makers(Job(job.team, task), roster)])
        slow += len(games) <= 3 and perf_counter() - began > SLOW_SECONDS
        if slow == 2 and not config.asks_for_exposure:
            return []
    return games


def _plays_alike_alone(config: RunConfig, job: Job, roster: Roster, games: Sequence[Game], seat: int) -> bool:
    """The seat's first calendar comes last, so that a cache whose key is too coarse is filled from a changed one."""
    own = [game for game in reversed(games) if seat < game.scenario.num_agents]
    for game in sorted(own, key=lambda game: game.scenario.calendars[seat] == own[-1].scenario.calendars[seat]):
        with process_limit(config.replay_seconds):
            if not plays_alike(game, seat, config.makers(Job(job.team, game.scenario), roster)[seat]):
                return False
    return True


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
                if name in roster.users and not plays_alike(game, seat, makers[seat]):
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
