"""Decides, once in a run, whether a team's games may be replayed to measure their exposure.

A user's team plays a few games in a fresh process. Then each seat plays its own turns of them again, alone in a fresh
process and with the games in another order. A turn that differs shows state that is shared between seats or games.
"""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import cached_property
from threading import Lock
from time import perf_counter
from typing import NamedTuple

from calbench_agents.loading.teams import Roster, Team
from calbench_env import InputError, Scenario
from calbench_env.exposure.cells import changed_tasks
from calbench_env.rules.calendar import Calendar, Meeting
from calbench_env.rules.game import Game
from calbench_env.rules.player import play_to_end
from calbench_eval.results.attachments import MeasuredExposure
from calbench_eval.run.jobs import Job, RunConfig
from calbench_eval.run.one_seat import plays_alike
from calbench_eval.run.plan import Plan
from calbench_eval.run.replay_guard import ServerCallError, guarded
from calbench_eval.run.seeding import sample_seed
from calbench_eval.run.worker_setup import WorkerSetup, set_up_and_work
from calbench_eval.workers.fresh import FreshProcesses
from calbench_eval.workers.pool import WorkerDiedError
from calbench_eval.workers.time_limits import TIME_IS_UP, ProcessLimit, TimeLimitError

SLOW_SECONDS = 1.0
_CHANGED_GAMES = 20

_ASK = "--exposure-cells N replays it all the same"
_SLOW = f"its games take over {SLOW_SECONDS:g} s each; {_ASK}"
CALLS_A_SERVER = f"it calls a server. If that is a language model, set calls_model = True in its class; if not, {_ASK}"


class _Trial(NamedTuple):
    tasks: list[Scenario]
    """The first, a middle and the last task of the run, and then changed copies of the first."""
    asked: bool
    """Whether a flag asked for exposure, so that a team may be slow or call a server."""


class TeamChecks:
    """Thread-safe."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._lock, self._processes = plan, Lock(), FreshProcesses()
        self._reasons: dict[Team, str | None] = {}
        self._refused: dict[Team, str] = {}
        self._checked_as = {team: own[0] for own in plan.seatings.groups.values() for team in own}
        # The setups are copied before any game, or the fresh processes would be given the state that a team gathered.
        self._setups: dict[str, WorkerSetup | InputError] = {}
        for name in {name for team in filter(plan.config.replays, plan.roster.teams) for name in team.names}:
            try:
                self._setups[name] = WorkerSetup.of(plan, [name])
            except InputError as error:
                self._setups[name] = error

    def setup_of(self, team: Team) -> WorkerSetup:
        """It holds this team's policies alone, so that another team's never cost it its rank. Raises `InputError`."""
        parts = []
        for name in sorted(set(team.names)):
            if isinstance(part := self._setups[name], InputError):
                raise part
            parts.append(part)
        return WorkerSetup.joined(parts)

    def why_not_replayed(self, team: Team) -> MeasuredExposure | None:
        """A tournament has many seatings, so each of its policies is checked in a team of its own."""
        is_tournament = self._plan.seatings.tournament is not None
        with self._lock:
            if reason := self._refused.get(team):
                return MeasuredExposure(None, reason)
            for each in [Team(name) for name in team.names] if is_tournament else [self._checked_as[team]]:
                if each not in self._reasons:
                    self._reasons[each] = self._check(each)
                if reason := self._reasons[each]:
                    if is_tournament and len(set(team.names)) > 1:
                        return MeasuredExposure(None, f"{each.spec}: {reason}", team.names.index(each.spec))
                    return MeasuredExposure(None, reason)
        return None

    def refuse(self, team: Team, reason: str) -> None:
        """Replay no more of this team's games. It has no strict score anyway, if one of them has no exposure."""
        self._refused[team] = reason

    def close(self) -> None:
        self._processes.close()

    @cached_property
    def _trial(self) -> _Trial:
        plan, numbers = self._plan, self._plan.task_numbers
        tasks = [plan.config.scenario(plan.tasks.stored(numbers[place])[1]) for place in (0, len(numbers) // 2, -1)]
        changed = changed_tasks(tasks[0], _CHANGED_GAMES, sample_seed(plan.config.seed, tasks[0]))
        changed += [_with_others_reversed(tasks[0], seat) for seat in tasks[0].attendees]
        return _Trial([*tasks, *changed], plan.options.asks_for_exposure)

    def _check(self, team: Team) -> str | None:
        plan, job = self._plan, Job(team, "", b"", 0)
        if not plan.roster.has_users_code(team):
            return None if self._trial.asked or _play_until_timed(plan.config, job, plan.roster, self._trial) else _SLOW
        try:
            return self._check_in_fresh_processes(self.setup_of(team), job)
        except ServerCallError:
            return CALLS_A_SERVER
        except WorkerDiedError as death:
            if death.status == TIME_IS_UP and (seconds := plan.config.replay_seconds):
                return f"a replay {TimeLimitError(seconds)}"
            return f"a replay crashed its process ({death})"
        except InputError as error:
            return f"it cannot be checked in a fresh process ({error})"

    def _check_in_fresh_processes(self, setup: WorkerSetup, job: Job) -> str | None:
        trial, roster = self._trial, self._plan.roster
        games = self._processes.call(_guarded, trial.asked, setup, _play_together, job, trial)
        if games is None:
            return _SLOW
        names = job.team.seats(max(trial.tasks, key=lambda task: task.num_agents))
        for seat in (seat for seat, name in enumerate(names) if roster.is_users(name)):
            if not self._processes.call(_guarded, trial.asked, setup, _plays_alike_alone, job, games, seat):
                return (
                    f"seat {seat} plays otherwise in a fresh process of its own, so the team shares state between "
                    "seats or games, or draws randomness that has no seed"
                )
        return None


def _with_others_reversed(task: Scenario, seat: int) -> Scenario:
    """The seat has the same calendar and hears other things, which shows a cache that ignores what it hears."""

    def reverse(calendar: Calendar) -> Calendar:
        rest = [item for item in calendar if not isinstance(item, Meeting)]
        return tuple(item if isinstance(item, Meeting) else rest.pop() for item in calendar)

    calendars = [own if agent == seat else reverse(own) for agent, own in enumerate(task.calendars)]
    return replace(task, calendars=tuple(calendars))


def _play_until_timed(config: RunConfig, job: Job, roster: Roster, trial: _Trial) -> list[Game] | None:
    """Play the trial's tasks until two were quick, and return the games. None if two were slow first."""
    games, quick = list[Game](), list[bool]()
    while quick.count(True) < 2:
        if quick.count(False) == 2:
            return None
        began = perf_counter()
        games.append(_play(config, job, roster, trial.tasks[len(games)]))
        quick.append(trial.asked or perf_counter() - began <= SLOW_SECONDS)
    return games


def _play(config: RunConfig, job: Job, roster: Roster, task: Scenario) -> Game:
    """The game so far, if a policy raises."""
    game = Game(task, config.settings.rules)
    seconds = config.replay_seconds if roster.has_users_code(job.team) else None  # Built-in teams play in this process.
    with suppress(Exception, SystemExit), closing(ProcessLimit(seconds)):
        policies = [make() for make in config.makers(job, task, roster)]
        play_to_end(game, policies)
    return game


# The rest runs in a fresh process.


def _guarded(may_call_servers: bool, *args: object) -> object:
    with guarded(may_call_servers):
        return set_up_and_work(*args)  # type: ignore[arg-type]


def _play_together(config: RunConfig, job: Job, roster: Roster, trial: _Trial) -> list[Game] | None:
    if (games := _play_until_timed(config, job, roster, trial)) is None:
        return None
    return games + [_play(config, job, roster, task) for task in trial.tasks[len(games) :]]


def _plays_alike_alone(config: RunConfig, job: Job, roster: Roster, games: Sequence[Game], seat: int) -> bool:
    """The seat's first calendar comes last, so that a cache whose key is too coarse is filled from a changed one."""
    own = [game for game in reversed(games) if seat < game.scenario.num_agents]
    for game in sorted(own, key=lambda game: game.scenario.calendars[seat] == own[-1].scenario.calendars[seat]):
        with closing(ProcessLimit(config.replay_seconds)):
            if not plays_alike(game, seat, config.makers(job, game.scenario, roster)[seat]):
                return False
    return True
