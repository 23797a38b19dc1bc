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
from calbench_eval.analysis.analyse import Analysis
from calbench_eval.analysis.dataframes import quoted
from calbench_eval.analysis.leaderboards import TaskGroup, slice_value
from calbench_eval.analysis.records import GameRecord
from calbench_eval.behaviours.findings import BEHAVIOURS, CAUSES, Behaviour
from calbench_eval.llm_calls.spending import Spending
from calbench_eval.reporting.game_table import case_table, game_table
from calbench_eval.reporting.plots import COLOURS, Plot, TournamentBoard, shade_styles
from calbench_eval.reporting.replay_selection import EXAMPLES, Example
from calbench_eval.reporting.replay_steps import Replay
from calbench_eval.reporting.tables import LETTERS, board_tables, correlations_table, figures_table, gap_cell, why_ahead
from calbench_eval.results.formatting import share
from calbench_eval.results.metrics import METRICS
from calbench_eval.results.ranking import SUCCESS_SLACK
from calbench_eval.results.tables import TERMS_OF, summary_cell, terms_of

_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = (
    *("elements.js", "address.js", "leaderboards.js", "game_data.js", "games.js"),
    *("state.js", "drawing.js", "oracle.js", "exposure.js", "pickers.js", "replay.js", "start.js"),
)


def render_page(
    analysis: Analysis,
    tournaments: Sequence[TournamentBoard],
    plots: Mapping[str, Sequence[Plot]],
    examples: Mapping[Behaviour, Sequence[Example]],
    replays: Mapping[int, Replay],
    spent: Mapping[Path, Spending],
    notes: Sequence[str],
) -> str:
    runs, loader = analysis.runs, FileSystemLoader(_ASSETS)
    jinja = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    jinja.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    for function in (_base64, _breakable, printable, quoted, share, slice_value):
        jinja.filters[function.__name__.lstrip("_")] = function
    for helper in (board_tables, correlations_table, figures_table, gap_cell, summary_cell, terms_of, why_ahead):
        jinja.globals[helper.__name__] = helper
    style = _asset("report.css") + "".join(f".c{index}{{--team:{colour}}}" for index, colour in enumerate(COLOURS))
    style += shade_styles()
    script = "\n".join(['"use strict";', *map(_asset, _SCRIPTS)])
    games = game_table(runs, analysis.groups)
    return jinja.get_template("report.html.jinja").render(
        runs=runs,
        groups=analysis.groups,
        scales={group.name: _scales(group) for group in analysis.groups},
        weights=runs.sources[0].manifest.settings.weights,
        metrics={name: vars(metric) | {"title": metric.title} for name, metric in METRICS.items()},
        score_terms=TERMS_OF,
        letters_note=LETTERS,
        plots=plots,
        tournaments=tournaments,
        rates=analysis.rates,
        examples=examples,
        replays=replays,
        index=[_listing(runs.records[number]) | {"row": number} for number in replays],
        games=games,
        case_tables={behaviour: case_table(runs.records, behaviour, replays) for behaviour in games["counts"]},
        cautions=[*analysis.gaps, *notes],
        spent={str(folder): " ".join(own.totals()) for folder, own in spent.items()},
        colours={team: f"c{index % len(COLOURS)}" for index, team in enumerate(runs.teams)},
        behaviours=BEHAVIOURS,
        causes=CAUSES,
        most_examples=EXAMPLES,
        slack=round(100 * SUCCESS_SLACK),
        version=__version__,
        style=style,
        script=script,
        # This Content Security Policy allows only our own style and script, and no network requests.
        policy=f"default-src 'none'; img-src data:; style-src {_hash(style)}; script-src {_hash(script)}",
    )


def _listing(record: GameRecord) -> dict[str, object]:
    game = record.row
    result = "did not end"
    if "scheduled" in game:
        result = f"{game['scheduled']}/{game['meetings']} met, excess {game['excess_cost']:,}"
        result += ", crashed" if game["status"] == "crashed" else ""
    task = printable(game["task_id"]) + (f", repeat {game['repeat']}" if game["repeat"] else "")
    trace = printable(str(record.trace))
    return {"id": record.key, "team": printable(record.team), "task": task, "result": result, "trace": trace}


def _scales(group: TaskGroup) -> dict[str, str]:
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


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _hash(text: str) -> str:
    return f"'sha256-{_base64(hashlib.sha256(text.encode()).digest())}'"
