"""Renders report.html. Jinja escapes every value and the scripts write only text, so user text is never markup."""

import base64
import hashlib
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from calbench_env import __version__
from calbench_env.render import printable
from calbench_eval.analysis.dataframes import quoted
from calbench_eval.analysis.leaderboards import Leaderboard, TaskGroup, slice_value
from calbench_eval.analysis.records import GameRecord
from calbench_eval.analysis.runs import LoadedRuns
from calbench_eval.behaviours.findings import BEHAVIOURS, CAUSES, Behaviour, Finding
from calbench_eval.reporting.plots import COLOURS, HEAT, INKS, shades_of
from calbench_eval.reporting.replays import EXAMPLES, Replay
from calbench_eval.reporting.tables import FIGURES, LETTERS, board_tables, correlations_table
from calbench_eval.results import tables
from calbench_eval.results.ranking import SUCCESS_SLACK, Block
from calbench_eval.results.rows import setting_of
from calbench_eval.results.tables import METRICS, TERMS_OF, cell_of, rounded_terms, share, table_of

_LISTED = ("score_strict", "score", "scheduled", "excess_cost", "exposure", "vps", "messages", "fairness")
_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = (
    *("elements.js", "address.js", "leaderboards.js", "game_data.js", "games.js"),
    *("state.js", "drawing.js", "oracle.js", "exposure.js", "pickers.js", "replay.js", "start.js"),
)


def render_page(runs: LoadedRuns, replays: Mapping[int, Replay], **context: object) -> str:
    """`context` goes straight to the template: its `plots`, `examples`, `scorecards`, `cautions` and `spent`."""
    loader = FileSystemLoader(_ASSETS)
    jinja = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    jinja.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    jinja.filters |= {"base64": _base64, "breakable": _breakable, "printable": printable, "quoted": quoted}
    jinja.filters |= {"share": share, "slice_value": slice_value}
    helpers = board_tables, cell_of, correlations_table, rounded_terms, scales_of, shades_of, table_of, why_ahead
    jinja.globals |= {helper.__name__: helper for helper in helpers}
    jinja.globals |= {"score_terms": TERMS_OF, "figures": FIGURES, "letters_note": LETTERS, "version": __version__}
    jinja.globals |= {"behaviours": BEHAVIOURS, "causes": CAUSES, "most_examples": EXAMPLES, "slack": SUCCESS_SLACK}
    style, *scripts = ((_ASSETS / name).read_text(encoding="utf-8") for name in ("report.css", *_SCRIPTS))
    style += "".join(f".c{index}{{--team:{colour}}}" for index, colour in enumerate(COLOURS))
    style += "".join(f".shade{index}{{background:{shade};color:{INKS[index]}}}" for index, shade in enumerate(HEAT))
    script, games = "\n".join(['"use strict";', *scripts]), game_table(runs)
    style_hash, script_hash = (_base64(hashlib.sha256(text.encode()).digest()) for text in (style, script))
    return jinja.get_template("report.html.jinja").render(
        context,
        runs=runs,
        metrics={name: vars(metric) | {"title": metric.title} for name, metric in METRICS.items()},
        replays=replays,
        index=[_listing(runs.records[number]) | {"row": number} for number in replays],
        games=games,
        case_tables={behaviour: case_table(runs.records, behaviour, replays) for behaviour in games["counts"]},
        colours={team: f"c{index % len(COLOURS)}" for index, team in enumerate(runs.rates)},
        style=style,
        script=script,
        # This Content Security Policy allows only our own style and script, and no network requests.
        policy=f"default-src 'none'; img-src data:; style-src 'sha256-{style_hash}'; script-src 'sha256-{script_hash}'",
    )


def why_ahead(board: Leaderboard, block: Block) -> str | None:
    """One sentence on which terms put a block's first team ahead of its second. None with fewer than two."""
    if len(ranked := [row for row in block.rows if row["rank"]][:2]) < 2:
        return None
    first, second = (row["team"] for row in ranked)
    ours, theirs = (rounded_terms(row, block.ranked_by) for row in ranked)
    gains = dict(sorted(((name, theirs[name] - ours[name]) for name in ours), key=lambda pair: -abs(pair[1])))
    if not sum(gains.values()):
        return f"{first} and {second} are level, to three decimal places."
    less = ", ".join(f"{gain / 1000:.3f} less to {name}" for name, gain in gains.items() if gain > 0)
    more = ", ".join(f"{-gain / 1000:.3f} more to {name}" for name, gain in gains.items() if gain < 0)
    doubt = "" if cell_of(board.pairs[second, first], block.ranked_by).bold else ", perhaps by chance"
    return f"{first} leads {second}{doubt}: it loses {less}{more and f', though {more}'}."


def _listing(record: GameRecord) -> dict[str, object]:
    game = record.row
    result = "did not end"
    if "scheduled" in game:
        result = f"{game['scheduled']}/{game['meetings']} met, excess {game['excess_cost']:,}"
        result += ", crashed" if game["status"] == "crashed" else ""
    task = printable(game["task_id"]) + (f", repeat {game['repeat']}" if game["repeat"] else "")
    trace = printable(str(record.trace))
    return {"id": record.key, "team": printable(record.team), "task": task, "result": result, "trace": trace}


def scales_of(group: TaskGroup) -> dict[str, str]:
    """Each scale's range over a group's tasks."""
    ranges = {}
    for name in ("cost", "vps", "messages", "exposure"):
        if values := [value for record in group.records if (value := record.scales.get(name))]:
            ends = (f"{end:,.0f}" if end >= 100 else f"{end:.3g}" for end in (min(values), max(values)))
            ranges[name] = " to ".join(dict.fromkeys(ends))
    return ranges


def _breakable(name: str) -> Markup:
    """Let a long team name wrap after commas, slashes and colons."""
    return Markup("<wbr>").join(re.split("(?<=[,/:])", printable(name)))


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def game_table(runs: LoadedRuns) -> dict[str, Any]:
    """The columns of the page's table of games, each in the order of `runs.records`."""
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
    columns = {name: [record.row.get(name) for record in records] for name in (*_LISTED, "repeat", "crashed_seat")}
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
    sampled = "" if record.row.get("exposure_cells") is None else tables.SAMPLED_MARK
    return sampled + (tables.BOUND_MARK if record.row.get("oracle_status") == "bound" else "")
