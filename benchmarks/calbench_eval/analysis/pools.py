"""Pools: several teams, such as the training seeds of one method, that share a row of the leaderboards."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from statistics import fmean

import numpy as np

from calbench_env.errors import FieldError, brief, suggest
from calbench_eval.analysis.inference import Grid
from calbench_eval.analysis.records import GameRecord
from calbench_eval.results.mediator_file import MEDIATOR

PoolPatterns = Mapping[str, str | Sequence[str]]
"""For each pool's name, one or more patterns over the names of teams."""
Pools = Mapping[str, Sequence[str]]
"""For each pool's name, the names of its teams."""


@dataclass(frozen=True)
class TeamGames:
    """The games behind one row of a leaderboard."""

    seeds: list[list[GameRecord]]
    """The games of each team of a pool, or of the one team."""
    among: Collection[str] | None = None
    """If given, only these tasks count."""

    @cached_property
    def tasks(self) -> dict[str, int]:
        """The tasks that every seed finished, with no repeat lost, each with its column in a grid."""
        first, *rest = (dict.fromkeys(game.task for game in own) for own in self.seeds)
        lost = {game.task for own in self.seeds for game in own if not game.scored}
        needed = rest if self.among is None else [*rest, self.among]
        shared = (task for task in first if task not in lost and all(task in other for other in needed))
        return {task: column for column, task in enumerate(shared)}

    @cached_property
    def counted(self) -> list[GameRecord]:
        """The games on those tasks."""
        return [game for own in self.seeds for game in own if game.task in self.tasks]

    def grid(self, value: Callable[[GameRecord], float | None]) -> Grid:
        """Each seed's mean on each task. A task is left out if some seed has no game with a value on it."""
        means = [
            task_means(
                (game.task, found) for game in own if game.task in self.tasks and (found := value(game)) is not None
            )
            for own in self.seeds
        ]
        tasks = [task for task in self.tasks if all(task in own for own in means)]
        return np.array([[own[task] for task in tasks] for own in means], dtype=float)

    def figure(self, name: str) -> Grid:
        return self.grid(lambda game: game.row.get(name))

    def has(self, name: str) -> bool:
        """Whether there are games, and all of them have this figure."""
        return bool(self.counted) and all(game.row.get(name) is not None for game in self.counted)


def task_means(values: Iterable[tuple[str, float]]) -> dict[str, float]:
    """Average the repeats of each task. They are not independent, so they count as one observation."""
    repeats: dict[str, list[float]] = {}
    for task, value in values:
        repeats.setdefault(task, []).append(value)
    return {task: fmean(own) for task, own in repeats.items()}


def games_by_team(records: Sequence[GameRecord], pools: Pools) -> dict[str, TeamGames]:
    """The games of each pool and of each team outside the pools, if it has any."""
    pool_of = {team: name for name, teams in pools.items() for team in teams}
    played: dict[str, dict[str, list[GameRecord]]] = {}
    for record in records:
        played.setdefault(pool_of.get(record.team, record.team), {}).setdefault(record.team, []).append(record)
    return {name: TeamGames([own.get(team, []) for team in pools.get(name, [name])]) for name, own in played.items()}


def checked_patterns(pool: PoolPatterns | None) -> dict[str, list[str]]:
    """Check what can be checked before any game is read."""
    if pool is None:
        return {}
    if not isinstance(pool, Mapping):
        raise FieldError("pool", f"should map each name to a pattern or a list of them, got {brief(pool)}")
    checked = {}
    for name, given in pool.items():
        if not isinstance(name, str) or not name.strip():
            raise FieldError("pool", f"a pool needs a name, got {brief(name)}")
        patterns = [given] if isinstance(given, str) else given
        if not (isinstance(patterns, Sequence) and patterns and all(isinstance(each, str) for each in patterns)):
            raise FieldError("pool", f"{name!r} should have a pattern or a list of them, got {brief(given)}")
        checked[name] = list(patterns)
    return checked


def match_pools(patterns: Mapping[str, Sequence[str]], records: Sequence[GameRecord]) -> dict[str, list[str]]:
    teams = list(dict.fromkeys(record.team for record in records))
    with_model = {record.team for record in records if record.row["has_model"]}
    pools: dict[str, list[str]] = {}
    for name, own in patterns.items():
        if name in (*teams, MEDIATOR):
            raise FieldError("pool", f"{name!r} is already the name of a team; give the pool another name")
        matched = {team for pattern in own for team in _matches(pattern, teams)}
        members = [team for team in teams if team in matched]
        if len(members) == 1:
            raise FieldError("pool", f"{name!r} has only the team {members[0]!r}, and a pool needs at least two")
        if matched & with_model and matched - with_model:
            mix = f"{min(matched & with_model)!r}, which has a model, with the program {min(matched - with_model)!r}"
            raise FieldError("pool", f"{name!r} mixes {mix}; they are ranked on different scores")
        for other, theirs in pools.items():
            if both := [team for team in members if team in theirs]:
                raise FieldError("pool", f"the team {both[0]!r} is in both {other!r} and {name!r}")
        pools[name] = members
    return pools


def pool_cautions(records: Sequence[GameRecord], pools: Pools) -> Iterator[str]:
    """Describe the games of one task group that its pools leave out."""
    for name, games in games_by_team(records, pools).items():
        ended = sum(game.scored for own in games.seeds for game in own)
        if name in pools and (left_out := ended - len(games.counted)):
            yield f"{name} leaves out {left_out:,} game(s), on tasks that not all its seeds finished."


def _matches(pattern: str, teams: Sequence[str]) -> list[str]:
    # A name may itself hold brackets or a star.
    if found := [pattern] if pattern in teams else [team for team in teams if fnmatchcase(team, pattern)]:
        return found
    raise FieldError("pool", f"no team matches {pattern!r}; {suggest(pattern, teams)}")
