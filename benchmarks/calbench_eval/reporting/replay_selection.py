"""Selects the games that the page can replay, since embedding every game of a large run makes it slow to open."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import zip_longest
from math import inf
from typing import NamedTuple

from calbench_env.errors import FieldError
from calbench_env.render.text import printable
from calbench_eval.analysis.records import GameRecord
from calbench_eval.analysis.runs import natural_key
from calbench_eval.behaviours.findings import Behaviour, Finding
from calbench_eval.reporting.replay_steps import Replay, replay_of
from calbench_eval.results.rows import setting_of
from calbench_eval.results.tables import SCORE, STRICT

DEFAULT_REPLAYS = 1000
DEFAULT_BYTES = 25_000_000
EXAMPLES = 3
"""The most examples shown for each team and each behaviour or cause of failure."""
_WORST = 5


class Example(NamedTuple):
    game: int  # An index into the list of game records.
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
        matches = [index for index, own in enumerate(names) if any(_matches(name, pattern) for name in own)]
        if not matches:
            problem = f"no game matches {pattern!r}; give a task's id, or TEAM/TASK as in {names[0][1]!r}"
            raise FieldError("replay", problem)
        found += matches
    return list(dict.fromkeys(found))


def _matches(name: str, pattern: str) -> bool:
    """A name may itself hold brackets or a star, and the page's commands give it as it is printed."""
    return printable(name) == pattern or fnmatchcase(name, pattern)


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
    """Yield each team's worst games, then examples of behaviours, then whole tasks from each group in turn."""
    teams, groups = defaultdict[str, list[int]](list), defaultdict[object, dict[str, list[int]]](dict)
    for index, record in enumerate(records):
        teams[record.team].append(index)
        groups[setting_of(record.row), record.size].setdefault(record.task, []).append(index)

    def badness(index: int) -> float:
        row = records[index].row
        return -(row.get(STRICT) or row.get(SCORE) or 0) if records[index].scored else inf

    # Teams take turns, so that they share a small limit.
    by_team = (sorted(own, key=badness, reverse=True)[:_WORST] for own in teams.values())
    yield from (worst := [index for turn in zip_longest(*by_team) for index in turn if index is not None])
    yield from (example.game for own in examples_of(records, [*named, *worst]).values() for example in own)
    ranked = [(rank, own[task]) for own in groups.values() for rank, task in enumerate(sorted(own, key=natural_key))]
    yield from (index for _, games in sorted(ranked) for index in games)
