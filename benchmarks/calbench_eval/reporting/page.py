"""Renders report.html. Jinja escapes every value and the scripts write only text, so user text is never markup."""

import base64
import hashlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from calbench_env import __version__
from calbench_env.render.text import printable
from calbench_eval.analysis.dataframes import quoted
from calbench_eval.analysis.leaderboards import Leaderboard, TaskGroup, slice_value
from calbench_eval.analysis.records import GameRecord
from calbench_eval.analysis.runs import LoadedRuns
from calbench_eval.behaviours.findings import BEHAVIOURS, CAUSES
from calbench_eval.llm_calls.journal import Spending
from calbench_eval.reporting.games import EXAMPLES, Examples, case_table, game_table
from calbench_eval.reporting.plots import COLOURS, HEAT, INKS, Plot, shades_of
from calbench_eval.reporting.replay_steps import Replay
from calbench_eval.reporting.tables import FIGURES, LETTERS, board_tables, correlations_table
from calbench_eval.results.ranking import SUCCESS_SLACK, Block
from calbench_eval.results.tables import METRICS, TERMS_OF, cell_of, rounded_terms, share, table_of

_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = (
    *("elements.js", "address.js", "leaderboards.js", "game_data.js", "games.js"),
    *("state.js", "drawing.js", "oracle.js", "exposure.js", "pickers.js", "replay.js", "start.js"),
)


def render_page(
    runs: LoadedRuns,
    plots: Mapping[str, Sequence[Plot]],
    examples: Examples,
    replays: Mapping[int, Replay],
    spent: Mapping[Path, Spending],
    notes: Sequence[str],
) -> str:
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
        runs=runs,
        metrics={name: vars(metric) | {"title": metric.title} for name, metric in METRICS.items()},
        plots=plots,
        examples=examples,
        replays=replays,
        index=[_listing(runs.records[number]) | {"row": number} for number in replays],
        games=games,
        case_tables={behaviour: case_table(runs.records, behaviour, replays) for behaviour in games["counts"]},
        cautions=[*runs.gaps, *notes],
        spent=spent,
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
