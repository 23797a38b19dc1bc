"""Finds which seat ended a worker, by playing its game once more with each turn written to a file."""

import pickle
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from time import time
from typing import Any

from calbench_agents.loading.teams import Roster
from calbench_env.rules.game import Game
from calbench_env.rules.player import repeat_attempt, turn_of
from calbench_eval.run.jobs import Finished, Job, RunConfig, crashed_game, lost_game
from calbench_eval.run.worker_setup import WorkerSetup, set_up_and_work
from calbench_eval.workers.fresh import FreshProcesses
from calbench_eval.workers.pool import WorkerDiedError
from calbench_eval.workers.time_limits import TIME_IS_UP, ProcessLimit


def game_until_death(setup: WorkerSetup, job: Job, reason: str) -> Finished:
    """The game as far as it got, with the crash charged to a seat. If no policy is at fault, the game is lost."""
    config = setup.config
    with TemporaryDirectory() as folder, closing(FreshProcesses()) as processes:
        log = Path(folder, "turns")
        try:
            processes.call(set_up_and_work, setup, _play_with_a_log, job, log)
        except WorkerDiedError as death:
            return _from_log(config, job, reason, [*_entries(log), (time(), None, None)], death.status == TIME_IS_UP)
    return lost_game(config, job, reason)


def _from_log(config: RunConfig, job: Job, reason: str, entries: list[Any], timed_out: bool) -> Finished:
    """An entry has the time, the seat that is called next, and the attempt that was just played."""
    game, seconds = Game(config.scenario(job.packed), config.settings.rules), defaultdict[int, float](float)
    for (began, seat, attempt), (ended, *_) in pairwise(entries):
        seconds[seat] += ended - began
        if attempt is not None:
            repeat_attempt(game, attempt)
    if not seconds:
        return lost_game(config, job, reason)
    return crashed_game(config, job, game, max(seconds, key=seconds.__getitem__) if timed_out else seat, reason)


def _entries(log: Path) -> Iterator[Any]:
    with suppress(FileNotFoundError, EOFError, pickle.UnpicklingError), log.open("rb") as file:
        while True:
            yield pickle.load(file)


def _play_with_a_log(config: RunConfig, job: Job, roster: Roster, log: Path) -> None:
    game, policies, attempt = Game(config.scenario(job.packed), config.settings.rules), [], None
    with log.open("wb", buffering=0) as file, closing(ProcessLimit(config.game_seconds)), suppress(Exception):
        for seat, make in enumerate(config.makers(job, game.scenario, roster)):
            file.write(pickle.dumps((time(), seat, None)))
            policies.append(make())
        while not game.over:
            file.write(pickle.dumps((time(), game.agent, attempt)))
            record = game.rounds[-1]
            game.play(turn_of(policies[game.agent], game.view(game.agent)))
            attempt = record.attempts[-1]
