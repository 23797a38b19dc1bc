"""One game of a run, from its job to its trace and its rows. It touches no folder, so any machine can play it."""

import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from calbench_agents import Llm, Policy, make_nosy
from calbench_agents.llm.errors import CallError, ContextOverflowError, FatalCallError
from calbench_agents.loading.teams import Roster, Team
from calbench_env import Scenario, text_leakage, with_labels
from calbench_env.rules.game import Game
from calbench_env.settings import GameSettings
from calbench_env.text.prompts import TemplateError
from calbench_env.traces.files import trace_lines
from calbench_env.traces.results import Result, result_of, usage_by_seat
from calbench_eval.llm_calls.journal import JournalError
from calbench_eval.llm_calls.usage import JournalledCalls
from calbench_eval.readers.choice import ReaderResult
from calbench_eval.results.csv_files import to_csv
from calbench_eval.results.folder import trace_path
from calbench_eval.results.rows import COLUMNS, Played, rows_of
from calbench_eval.run.playing import finish, start
from calbench_eval.run.tasks import unpack
from calbench_eval.workers.ordered import Stopped

_ENDS_THE_RUN = (KeyboardInterrupt, Stopped, FatalCallError, JournalError, TemplateError)


class Job(NamedTuple):
    """One game to play."""

    team: Team
    task_id: str
    packed: bytes
    repeat: int

    @property
    def trace(self) -> str:
        """Its path within the run's folder."""
        return trace_path(self.team, self.task_id, self.repeat)


class GameRows(NamedTuple):
    """All that a run's tables take from a game."""

    row: dict[str, Any]
    """That of games.csv."""
    csv: dict[str, bytes]
    """Its lines in each file."""
    has_traceback: bool
    unread: str | None
    """Why the judge left its text unread."""


class Finished(NamedTuple):
    trace: bytes
    rows: GameRows


@dataclass(frozen=True)
class RunConfig:
    """What all the games of a run share."""

    seed: int
    settings: GameSettings
    nosy: int | None
    labels: bool
    models: Mapping[Team, Mapping[int, str]]
    """For each team, the name of the model in each seat that has one."""
    read_by_rules: bool

    def scenario(self, packed: bytes) -> Scenario:
        return with_labels(unpack(packed)) if self.labels else unpack(packed)

    def policies(self, team: Team, scenario: Scenario, roster: Roster) -> list[Policy]:
        policies = list(map(roster.make, team.seats(scenario)))
        if self.nosy is not None:
            policies[self.nosy] = make_nosy(policies[self.nosy])
        return policies

    def rows(self, job: Job, scenario: Scenario, result: Result, reading: ReaderResult) -> GameRows:
        origin = (job.trace, job.repeat, self.nosy, self.models[job.team], self.settings.weights)
        rows = rows_of(Played(job.team, scenario, result, *origin, reading.leakage))
        csv = {name: to_csv(COLUMNS[name], own) for name, own in rows.items() if own}
        return GameRows(rows["games.csv"][0], csv, bool(result.traceback), reading.problem)


def play_job(
    config: RunConfig, job: Job, roster: Roster, calls: Callable[[], JournalledCalls] | None = None
) -> Finished:
    """A policy that fails costs this game. `calls` opens its journal, if it turns out to have a model."""
    scenario = config.scenario(job.packed)
    env = start(scenario, dict(config.settings))
    speakers: dict[int, Llm] = {}
    error: BaseException | None = None
    try:
        policies = config.policies(job.team, scenario, roster)
        speakers = {seat: policy for seat, policy in enumerate(policies) if isinstance(policy, Llm)}
        if speakers and calls is not None:
            journalled = calls()
            for seat, speaker in speakers.items():
                speaker.caller = partial(journalled.complete, seat)
        finish(env, policies, config.seed, job.repeat)
    except _ENDS_THE_RUN:
        raise
    except BaseException as caught:  # `sys.exit` and a cancelled task too.
        error = caught

    exchanges = {seat: speaker.exchanges for seat, speaker in speakers.items()}
    if error is None:
        result = result_of(env.game, env.metrics(), exchanges)
    elif isinstance(error, CallError):
        overflow = isinstance(error, ContextOverflowError)
        result = Result(None, f"agent {env.game.agent}: {error}", overflow=overflow, usage=usage_by_seat(exchanges))
    else:
        details = "".join(traceback.format_exception(error))
        result = Result(None, f"{type(error).__name__}: {error}", details, usage=usage_by_seat(exchanges))
    return _finished(config, job, env.game, result, speakers)


def give_up(config: RunConfig, job: Job, reason: str) -> Finished:
    """An errored game with no turns."""
    return _finished(config, job, Game(config.scenario(job.packed), config.settings.rules), Result(None, reason), {})


def _finished(config: RunConfig, job: Job, game: Game, result: Result, speakers: Mapping[int, Llm]) -> Finished:
    models = {seat: speaker.model_for(seat).settings.model_dump(mode="json") for seat, speaker in speakers.items()}
    lines = trace_lines(
        game,
        config.settings,
        result,
        team=job.team.spec,
        policies=job.team.seats(game.scenario),
        seed=config.seed,
        exchanges={seat: speaker.exchanges for seat, speaker in speakers.items()},
        notes={"repeat": job.repeat or None, "nosy": config.nosy, "models": models or None},
    )
    reading = ReaderResult(text_leakage(game) if config.read_by_rules and result.has_text else None)
    return Finished(b"".join(lines), config.rows(job, game.scenario, result, reading))
