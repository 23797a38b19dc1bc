"""Selects the games that the page can replay, since embedding every game of a large run makes it slow to open."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import zip_longest
from typing import NamedTuple

from calbench_env.errors import FieldError
from calbench_eval.analysis.records import GameRecord
from calbench_eval.analysis.runs import natural_key
from calbench_eval.behaviours.findings import Behaviour, Finding
from calbench_eval.reporting.replay_steps import Replay, replay_of
from calbench_eval.results.rows import setting_of

DEFAULT_REPLAYS = 1000
DEFAULT_BYTES = 25_000_000
EXAMPLES = 3
"""The most examples shown for each team and each behaviour or cause of failure."""
WORST, MORE_WORST = 3, 10
"""How many of each team's worst games, by each measure, come before the examples, and how many before whole tasks."""


class Example(NamedTuple):
    game: int
    """An index into the list of game records."""
    finding: Finding


def examples_of(records: Sequence[GameRecord], first: Sequence[int] = ()) -> dict[Behaviour, list[Example]]:
    """Choose examples of each behaviour: at most one from a game, preferring the games in `first`."""
    examples: dict[Behaviour, list[Example]] = {behaviour: [] for behaviour in Behaviour}
    games = defaultdict[object, set[int]](set)
    for index in dict.fromkeys([*first, *range(len(records))]):
        for behaviour, occurrences in records[index].occurrences.items():
            for finding in occurrences.findings:
                if len(own := games[behaviour, records[index].team, finding.cause]) < EXAMPLES and index not in own:
                    own.add(index)
                    examples[behaviour].append(Example(index, finding))
    return {behaviour: sorted(own, key=lambda example: example.game) for behaviour, own in examples.items()}


def named_games(records: Sequence[GameRecord], patterns: Sequence[str]) -> list[int]:
    """Return the indices of the matching games. A pattern is a task id or TEAM/TASK, and may have wildcards."""
    found, names = [], [(record.row["task_id"], f"{record.team}/{record.row['task_id']}") for record in records]
    for pattern in patterns:
        matches = [at for at, own in enumerate(names) if pattern in own or any(fnmatchcase(n, pattern) for n in own)]
        if not matches:
            problem = f"no game matches {pattern!r}; give a task's id, or TEAM/TASK as in {names[0][1]!r}"
            raise FieldError("replay", problem)
        found += matches
    return list(dict.fromkeys(found))


def embed(records: Sequence[GameRecord], named: Sequence[int], limit: int | None) -> dict[int, Replay]:
    """Build replays of the `named` games, then of others up to `limit` in all (if None, up to the default caps)."""
    replays: dict[int, Replay] = {}
    size = 0
    for index in dict.fromkeys([*named, *_by_priority(records, named)]):
        full = len(replays) >= DEFAULT_REPLAYS or size >= DEFAULT_BYTES if limit is None else len(replays) >= limit
        if full and len(replays) >= len(named):
            break
        replays[index] = replay_of(records[index])
        size += len(replays[index].data)
    return dict(sorted(replays.items()))


def _by_priority(records: Sequence[GameRecord], named: Sequence[int]) -> Iterator[int]:
    """Yield games by priority: teams' worst, examples of behaviours, more of the worst, then each group's tasks."""
    worst = _worst(records, WORST)
    yield from worst
    yield from (example.game for own in examples_of(records, [*named, *worst]).values() for example in own)
    yield from _worst(records, MORE_WORST)
    tasks: dict[tuple[object, ...], dict[str, list[int]]] = {}
    for index, record in enumerate(records):
        tasks.setdefault((setting_of(record.row), record.size), {}).setdefault(record.task, []).append(index)
    ranked = [(rank, own[task]) for own in tasks.values() for rank, task in enumerate(sorted(own, key=natural_key))]
    yield from (index for _, games in sorted(ranked) for index in games)


def _worst(records: Sequence[GameRecord], count: int) -> list[int]:
    """Return each team's `count` worst games by each measure. Teams take turns, so that a small cap is shared."""
    teams, queues = defaultdict[str, list[int]](list), []
    for index, record in enumerate(records):
        teams[record.team].append(index)
    for own in teams.values():
        strict, score, excess = (_worst_first(records, own, name) for name in ("score_strict", "score", "excess_cost"))
        unfinished = [index for index in own if records[index].row["status"] != "ok"]
        queues.append(_in_turn([games[:count] for games in (strict or score, unfinished, excess, score)]))
    return _in_turn(queues)


def _worst_first(records: Sequence[GameRecord], games: Sequence[int], column: str) -> list[int]:
    """Sort games by a figure's distance from 0, which is the best. A game with 0 or with no figure is left out."""
    figures = {index: figure for index in games if (figure := records[index].row.get(column))}
    return sorted(figures, key=lambda index: -abs(figures[index]))


def _in_turn(queues: Sequence[Sequence[int]]) -> list[int]:
    return list(dict.fromkeys(index for turn in zip_longest(*queues) for index in turn if index is not None))
