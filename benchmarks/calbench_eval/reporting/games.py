"""The page's table of games, and the choice of those that it can replay."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import zip_longest
from math import inf
from typing import Any

from calbench_env.errors import FieldError
from calbench_env.render.text import printable
from calbench_eval.analysis.leaderboards import slice_value
from calbench_eval.analysis.records import GameRecord
from calbench_eval.analysis.runs import LoadedRuns, natural_key
from calbench_eval.behaviours.findings import Behaviour, Finding
from calbench_eval.reporting.replay_steps import Replay, replay_of
from calbench_eval.results.rows import is_scored, setting_of
from calbench_eval.results.tables import BOUND_MARK, SAMPLED_MARK, SCORE, STRICT

_METRICS = (STRICT, SCORE, "scheduled", "excess_cost", "exposure", "vps", "messages", "fairness")


def game_table(runs: LoadedRuns) -> dict[str, Any]:
    """Return the columns, each in the order of `runs.records`."""
    records = runs.records
    group_of = {record.key: group.name for group in runs.groups for record in group.records}
    texts = {
        "team": [record.team for record in records],
        "task": [record.row["task_id"] for record in records],
        "content": [record.task for record in records],
        "seating": [record.row.get("seating") or "" for record in records],
        "setting": [group_of.get(record.key) or setting_of(record.row) for record in records],
        "costs": [setting_of(record.row) for record in records],
        "density": [slice_value(record.row["density"]) for record in records],
        "difficulty": [slice_value(record.row["difficulty"]) for record in records],
        "status": ["unread" if record.reading.problem else record.row["status"] for record in records],
        "marks": [_marks(record) for record in records],
        "folder": [str(record.trace.parent) for record in records],
        "file": [record.trace.name for record in records],
    }
    # Seven places are enough for the page's own rounding to agree with the CSV files'.
    columns = {name: [record.row.get(name) for record in records] for name in (*_METRICS, "repeat", "crashed_seat")}
    figures = {name: [value and round(value, 7) for value in own] for name, own in columns.items()}
    figures["meetings"] = [record.size[2] for record in records]
    counts = {behaviour: [len(_findings(record, behaviour)) for record in records] for behaviour in Behaviour}
    return {
        "keys": [record.key for record in records],
        "texts": {name: _dictionary(own) for name, own in texts.items()},
        "figures": figures,
        "counts": {behaviour: own for behaviour, own in counts.items() if any(own)},
        "command": printable(shlex.join(["calbench", "report", *(str(source.folder) for source in runs.sources)])),
    }


def case_table(records: Sequence[GameRecord], behaviour: Behaviour, replays: Mapping[int, Replay]) -> dict[str, Any]:
    """Return the columns of every finding of one behaviour, game by game. The table's `counts` say whose each is."""
    cases = [(index, finding) for index, record in enumerate(records) for finding in _findings(record, behaviour)]
    shown = ((number, replays[index], finding) for number, (index, finding) in enumerate(cases) if index in replays)
    return {
        "round": [finding.round for _, finding in cases],
        "detail": _dictionary(finding.detail for _, finding in cases),
        "cause": _dictionary(finding.cause or "" for _, finding in cases),
        "steps": {number: replay.moments[finding.round, finding.place] for number, replay, finding in shown},
    }


def _findings(record: GameRecord, behaviour: Behaviour) -> list[Finding]:
    return record.occurrences[behaviour].findings if behaviour in record.occurrences else []


def _dictionary(column: Iterable[str]) -> dict[str, Any]:
    """Return a column's distinct `values`, and for each row the index of its value (`codes`)."""
    values: dict[str, int] = {}
    codes = [values.setdefault(text, len(values)) for text in column]
    return {"values": list(map(printable, values)), "codes": codes}


def _marks(record: GameRecord) -> str:
    sampled = "" if record.row.get("exposure_cells") is None else SAMPLED_MARK
    return sampled + (BOUND_MARK if record.row.get("oracle_status") == "bound" else "")


DEFAULT_REPLAYS = 1000
DEFAULT_BYTES = 25_000_000
EXAMPLES = 3  # The most that are shown for each team and each behaviour or cause of failure.
_WORST = 5

Examples = dict[Behaviour, list[tuple[int, Finding]]]
"""Findings, each with the index of its game's record."""


def examples_of(records: Sequence[GameRecord], first: Sequence[int]) -> Examples:
    """Choose examples of each behaviour: at most one from a game, preferring the games in `first`."""
    examples: Examples = {behaviour: [] for behaviour in Behaviour}
    games = defaultdict[object, set[int]](set)
    for index in dict.fromkeys([*first, *range(len(records))]):
        for behaviour, occurrences in records[index].occurrences.items():
            for finding in occurrences.findings:
                if len(own := games[behaviour, records[index].team, finding.cause]) < EXAMPLES and index not in own:
                    own.add(index)
                    examples[behaviour].append((index, finding))
    return {behaviour: sorted(own, key=lambda example: example[0]) for behaviour, own in examples.items()}


def named_games(records: Sequence[GameRecord], patterns: Sequence[str]) -> list[int]:
    """Return the indices of the matching games. A pattern is a task id or TEAM/TASK, and may have wildcards."""
    names = [(at, team + each.row["task_id"]) for at, each in enumerate(records) for team in (f"{each.team}/", "")]
    found = []
    for pattern in patterns:
        # A name may itself hold brackets or a star, and the page's commands give it as it is printed.
        matches = [index for index, name in names if printable(name) == pattern or fnmatchcase(name, pattern)]
        if not matches:
            hint = f"give a task's id, or TEAM/TASK as in {names[0][1]!r}"
            raise FieldError("replay", f"no game matches {pattern!r}; {hint}")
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
    """Yield each team's worst games, then examples of behaviours, then whole tasks from each group in turn."""
    teams, groups = defaultdict[str, list[int]](list), defaultdict[object, dict[str, list[int]]](dict)
    for index, record in enumerate(records):
        teams[record.team].append(index)
        groups[setting_of(record.row), record.size].setdefault(record.task, []).append(index)

    def badness(index: int) -> float:
        row = records[index].row
        return -(row.get(STRICT) or row.get(SCORE) or 0) if is_scored(row) else inf

    # Teams take turns, so that they share a small limit.
    by_team = (sorted(own, key=badness, reverse=True)[:_WORST] for own in teams.values())
    yield from (worst := [index for turn in zip_longest(*by_team) for index in turn if index is not None])
    yield from (index for own in examples_of(records, [*named, *worst]).values() for index, _ in own)
    ranked = [(rank, own[task]) for own in groups.values() for rank, task in enumerate(sorted(own, key=natural_key))]
    yield from (index for _, games in sorted(ranked) for index in games)
