"""A run: every team on every task, each game saved as it ends."""

import os
import traceback
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from calbench_agents.learned.loading import pinned_weights
from calbench_env import Scenario
from calbench_env.errors import FieldError, brief
from calbench_env.jsonfiles import StrPath
from calbench_env.settings import GameSettings
from calbench_env.traces.files import read_result, write_trace
from calbench_env.traces.results import Result
from calbench_eval.folder import open_run, trace_path
from calbench_eval.identity import default_folder, identify
from calbench_eval.playing import check_playable, finish, start, task_list
from calbench_eval.rows import Played, rows_of
from calbench_eval.summary import Summary, Tally
from calbench_eval.teams import Team


@dataclass(frozen=True)
class Run:
    """A finished run."""

    folder: Path
    played: int
    resumed: int
    """Games that were found finished in the folder, and not played again."""
    first_error: str | None
    summaries: list[Summary]


@pinned_weights()
def evaluate(
    teams: Iterable[str],
    scenarios: Iterable[Scenario],
    *,
    out: StrPath | None = None,
    seed: int = 0,
    on_game: Callable[[], object] | None = None,
    **settings: Any,
) -> Run:
    """Play each team (a SPEC) on each scenario, as `calbench eval` does. The same call again resumes.

    `settings` are `max_sweeps`, `max_retries`, `weights` and `oracle_seconds`.
    """
    lineup = [Team(spec) for spec in ([teams] if isinstance(teams, str) else teams)]
    tasks, game_settings = task_list(scenarios), GameSettings(**settings)
    _check(lineup, tasks, seed)
    policies = check_playable(lineup, tasks, game_settings)
    identity = identify(lineup, policies, tasks, seed, game_settings)
    folder = default_folder(identity) if out is None else Path(out)
    root = str(folder.absolute())  # A policy may change the working folder.

    tally, resumed, first_error = Tally(), 0, None
    with open_run(folder, identity) as files:
        for team, scenario in product(lineup, tasks):
            trace = trace_path(team, scenario)
            path = os.path.join(root, trace)
            result = read_result(path)
            if result is not None and result.metrics is not None:
                resumed += 1
            else:
                result = _play(team, scenario, seed, game_settings, path)
            if result.error is not None and first_error is None:
                first_error = f"{result.error} (traceback: calbench replay {folder / trace})"
            rows = rows_of(Played(team, scenario, result, trace))
            files.add(rows)
            tally.add(rows["games.csv"][0])
            if on_game is not None:
                on_game()
    return Run(folder, len(lineup) * len(tasks) - resumed, resumed, first_error, tally.summaries())


def _check(teams: list[Team], tasks: list[Scenario], seed: int) -> None:
    """Refuse now whatever would stop the run halfway."""
    if type(seed) is not int:
        raise FieldError("seed", f"should be an integer, got {brief(seed)}")
    for field, names in (("team", [team.spec for team in teams]), ("tasks", [task.task_id for task in tasks])):
        if not names:
            raise FieldError(field, "none was given")
        name, count = Counter(names).most_common(1)[0]
        if count > 1:
            raise FieldError(field, f"{name!r} is given {count} times")


def _play(team: Team, scenario: Scenario, seed: int, settings: GameSettings, trace: str) -> Result:
    env, seats = start(scenario, dict(settings)), team.seats(scenario)
    try:
        finish(env, seats, seed)
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # `sys.exit` and a cancelled task too.
        result = Result(None, f"{type(error).__name__}: {error}", traceback.format_exc())
    else:
        result = Result(env.metrics())
    write_trace(trace, env.game, settings, result, team=team.spec, policies=seats, seed=seed)
    return result
