"""The data of the page's table of games. It is stored by column, with each distinct text once, to keep it small."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from calbench_env.render.text import printable
from calbench_eval.analysis.leaderboards import TaskGroup, slice_value
from calbench_eval.analysis.records import GameRecord
from calbench_eval.analysis.runs import LoadedRuns
from calbench_eval.behaviours.findings import Behaviour, Finding
from calbench_eval.reporting.replay_steps import Replay
from calbench_eval.results.rows import setting_of
from calbench_eval.results.tables import BOUND_MARK, SAMPLED_MARK

_METRICS = ("score_strict", "score", "scheduled", "excess_cost", "exposure", "vps", "messages", "fairness")


def game_table(runs: LoadedRuns, groups: Sequence[TaskGroup]) -> dict[str, Any]:
    """Return the columns, each in the order of `runs.records`."""
    records = runs.records
    group_of = {record.key: group.name for group in groups for record in group.records}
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
    figures = {
        name: [_rounded(record.row.get(name)) for record in records] for name in (*_METRICS, "repeat", "crashed_seat")
    }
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
    steps = {
        number: replays[index].moments[finding.round, finding.place]
        for number, (index, finding) in enumerate(cases)
        if index in replays
    }
    return {
        "round": [finding.round for _, finding in cases],
        "detail": _dictionary(finding.detail for _, finding in cases),
        "cause": _dictionary(finding.cause or "" for _, finding in cases),
        "steps": steps,
    }


def _findings(record: GameRecord, behaviour: Behaviour) -> list[Finding]:
    return record.occurrences[behaviour].findings if behaviour in record.occurrences else []


def _dictionary(column: Iterable[str]) -> dict[str, Any]:
    """Return a column's distinct `values`, and for each row the index of its value (`codes`)."""
    values: dict[str, int] = {}
    codes = [values.setdefault(text, len(values)) for text in column]
    return {"values": list(map(printable, values)), "codes": codes}


def _marks(record: GameRecord) -> str:
    """Return the leaderboards' marks, for one game."""
    sampled = "" if record.row.get("exposure_cells") is None else SAMPLED_MARK
    return sampled + (BOUND_MARK if record.row.get("oracle_status") == "bound" else "")


def _rounded(figure: float | None) -> float | None:
    """Keep enough places that the page's own rounding agrees with the CSV files'."""
    return None if figure is None else round(figure, 7)
