"""Plays a finished game again to measure its exposure, after checking that its team can be trusted with that."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from threading import Lock
from time import perf_counter

from calbench_agents import Policy
from calbench_agents.loading.teams import Roster, Team
from calbench_env import InputError, Meeting, Scenario
from calbench_env.exposure.cells import Prior, changed_tasks
from calbench_env.exposure.measure import measure_exposure
from calbench_env.exposure.result import NotReproducibleError
from calbench_env.rules.game import Game, play_to_end, repeat_attempt, turn_of
from calbench_env.rules.scenario import Calendar
from calbench_eval.results.attachments import MeasuredExposure
from calbench_eval.run.jobs import Job, Maker, RunConfig, keeping_global_generators, sample_seed
from calbench_eval.run.plan import Plan
from calbench_eval.run.remote import ServerCallError, Workers
from calbench_eval.workers.pool import WorkerDiedError
from calbench_eval.workers.threads import TIME_IS_UP, TimeLimitError, process_limit

SLOW_SECONDS = 1.0
_CHANGED_GAMES = 20
_ASK = "--exposure-cells N replays it all the same"
_SLOW = f"its games take over {SLOW_SECONDS:g} s each; {_ASK}"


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
        self._refused[team] = self._reason(error)
        return MeasuredExposure(None, self._refused[team])

    def _reason(self, error: Exception) -> str:
        if isinstance(error, WorkerDiedError) and error.status == TIME_IS_UP and self._plan.config.replay_seconds:
            error = TimeLimitError(self._plan.config.replay_seconds)
        if isinstance(error, ServerCallError):
            return (
                f"it calls a server. If that is a language model, set calls_model = True in its class; if not, {_ASK}"
            )
        if isinstance(error, InputError):
            return f"it cannot be checked in a fresh process ({error})"
        return f"a replay {error}" if isinstance(error, TimeLimitError) else f"a replay crashed its process ({error})"

    def _check(self, team: Team) -> str | None:
        config, roster, every = self._plan.config, self._plan.roster, self._plan.tasks
        tasks = [every[0], every[len(every) // 2], every[-1]]
        job = Job(team, max(tasks, key=lambda task: task.num_agents))
        if not roster.has_users_code(team):
            return None if config.asks_for_exposure or _play_if_quick(config, job, roster, tasks, None) else _SLOW
        tasks += changed_tasks(tasks[0], _CHANGED_GAMES, sample_seed(config.seed, tasks[0]))
        tasks += [_with_others_reversed(tasks[0], seat) for seat in tasks[0].attendees]
        try:
            if not (games := self._workers.replay_afresh(_play_if_quick, job, tasks, config.replay_seconds)):
                return _SLOW
            for seat, name in enumerate(team.seats(job.task)):
                if roster.is_users(name) and not self._workers.replay_afresh(_plays_alike_alone, job, games, seat):
                    return (
                        f"seat {seat} plays otherwise in a fresh process of its own, so the team shares state between "
                        "seats or games, or draws randomness that has no seed"
                    )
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


def _play_if_quick(
    config: RunConfig, job: Job, roster: Roster, tasks: Sequence[Scenario], seconds: float | None
) -> list[Game]:
    """Play each task until its end or a policy's exception. Gives no games if two of the first three are slow."""
    games, slow = list[Game](), 0
    for task in tasks:
        began = perf_counter()
        games.append(game := Game(task, config.settings.rules))
        with suppress(Exception, SystemExit), process_limit(seconds):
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
            if not _plays_alike(game, seat, config.makers(Job(job.team, game.scenario), roster)[seat]):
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
                if roster.is_users(name) and not _plays_alike(game, seat, makers[seat]):
                    raise NotReproducibleError(f"replayed alone, seat {seat} plays another turn", seat)
            return MeasuredExposure(measure_exposure(game, makers, prior, config.exposure_cells, seed))
        except NotReproducibleError as error:
            reason = f"it does not play task {job.task.task_id!r} the same way twice ({error})"
            return MeasuredExposure(None, reason, error.seat)


def _plays_alike(game: Game, seat: int, make: Maker) -> bool:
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
