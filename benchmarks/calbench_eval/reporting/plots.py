"""Draws the report's plots. To add one, return it from `plots_of`."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import ceil, nan
from textwrap import wrap
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from pandas import concat

from calbench_env.metrics.intervals import Estimate
from calbench_env.render import printable
from calbench_eval.analysis.leaderboards import Leaderboard, TaskGroup
from calbench_eval.results.ranking import near_best_success
from calbench_eval.results.rows import Row
from calbench_eval.results.summary import estimate_of, task_means
from calbench_eval.results.tables import METRICS, SCORE, STRICT, estimate_in, number, share
from calbench_eval.tournaments.run import PolicyBlock

# The Okabe-Ito palette, which colour-blind readers can tell apart, plus two more colours.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#8c564b", "#555555")
HEAT = [to_hex(colour) for colour in matplotlib.colormaps["viridis"](np.linspace(0, 1, 12))]
INKS = ["#ffffff"] * 6 + ["#000000"] * 6  # The colour of text on each shade of `HEAT`.
_MARKERS = "osD^vPX"
_STYLE: Any = {
    "text.parse_math": False,  # A team's name may hold dollar signs.
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "calbench",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_FORMATS: dict[str, dict[str, Any]] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}
_LEGEND_WIDTH = 46  # In characters.
_RANKED_BY = {"exposure": STRICT, "vps": SCORE}


class Plot(NamedTuple):
    name: str
    title: str
    files: dict[str, bytes]  # By format: svg, pdf or png.


def plots_of(group: TaskGroup, teams: Sequence[str]) -> list[Plot]:
    """`teams` lists every team in the report, so that colours match across plots."""
    board = group.boards[0]
    if not (rows := [row for row in board.rows if row["games"] and not row["is_reference"]]):
        return []
    successful, styles = near_best_success(team.summary for team in board.results.values()), dict[str, Any]()
    for name in board.results:
        index = teams.index(board.pools.get(name, [name])[0])  # A pool has the colour of its first team.
        colour, marker = COLOURS[index % len(COLOURS)], _MARKERS[index % len(_MARKERS)]
        styles[name] = {"marker": marker, "color": colour, "ecolor": f"{colour}80", "ls": "none", "elinewidth": 1}
        styles[name]["markerfacecolor"] = colour if name in successful else "white"
    # Leakage is exposure if any team has it. VPS is plotted if none has, or if some are ranked on it.
    against = {"leakage": "exposure" if any("exposure" in row for row in rows) else "vps"}
    if against["leakage"] == "exposure" and any(row["ranked_by"] == SCORE for row in rows):
        against["leakage-vps"] = "vps"
    with _style():
        plots = [_cost_plot(name, x, board, styles) for name, x in (against | {"messages": "messages"}).items()]
        return [*plots, _burden_plot(group, rows, styles)]


def frontier(board: Leaderboard, leakage: str) -> list[Row]:
    """Of the successful teams that are ranked on this leakage, those that no other beats on both it and excess cost."""
    successful, best = near_best_success(team.summary for team in board.results.values()), list[Row]()
    eligible = (row for row in board.rows if row["team"] in successful and row["ranked_by"] == _RANKED_BY[leakage])
    for row in sorted(eligible, key=lambda row: (row[leakage], row["excess_cost"])):
        if not best or row["excess_cost"] < best[-1]["excess_cost"]:
            best.append(row)
    return best


def cost_by_agent(group: TaskGroup, teams: Sequence[str], oracle: bool = False) -> list[Estimate]:
    """What each agent of a team paid; or its share of the oracle's plan, on tasks that some team scheduled in full."""
    games = concat(group.boards[0].results[team].games for team in teams)
    games = games[games["counted"]]
    if oracle:
        games = games[(games["success_rate"] == 1) & ~games["bounded"]].assign(seed=0)
    seats = group.frames.agents.join(games[["seed", "task"]], "game", "inner")
    means = task_means(seats, ["agent", "seed", "task"], ["own_oracle_cost" if oracle else "own_cost"])
    grids = (own.to_numpy().reshape(games["seed"].nunique(), -1) for _, own in means.groupby("agent"))
    return [estimate_of("own_cost", grid, games["errand_cost"].mean()) for grid in grids]


def shades_of(block: PolicyBlock) -> dict[tuple[str, str], int]:
    """An index into `HEAT` for each cell of cross-play that has a score."""
    scores = {pair: row[block.ranked_by] for pair, row in block.cells.items() if block.ranked_by in row}
    low, high = min(scores.values(), default=0), max(scores.values(), default=0)
    low = max(low, -1) if high > -1 else low  # Below -1 meetings fail, and one such policy would hide all other gaps.
    return {pair: round(np.interp(score, [low, high], [0, len(HEAT) - 1])) for pair, score in scores.items()}


def heat_map_files(block: PolicyBlock) -> dict[str, bytes]:
    order, score, shades = block.order, block.ranked_by, shades_of(block)
    names = [_shortened(name, 14) for name in order]
    with _style():
        side = 0.62 * len(names) + 0.07 * max(map(len, names)) + 0.9
        axes = Figure((side, side)).subplots()
        axes.imshow([[shades.get((one, rest), nan) for rest in order] for one in order], vmin=0, vmax=len(HEAT) - 1)
        for pair, row in block.cells.items():
            (y, x), ink = map(order.index, pair), INKS[shades.get(pair, -1)]
            axes.text(x, y, number(score, row.get(score)), color=ink, fontsize=8, ha="center", va="center")
        axes.set_xticks(range(len(names)), names, rotation=35, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(names)), names)
        axes.set(xlabel="partners", ylabel="focal seat", title=f"the team's {METRICS[score].heading}")
        return _files(axes)


@contextmanager
def _style() -> Iterator[None]:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # Missing glyphs do no harm, since the browser draws the SVG's text in its own fonts.
        warnings.filterwarnings("ignore", r"Glyph \d+|Matplotlib currently does not support")
        yield


def _cost_plot(name: str, against: str, board: Leaderboard, styles: dict[str, Any]) -> Plot:
    """Excess cost against another figure. Against leakage, it has the frontier, above which all is dominated."""
    metric, having = METRICS[against], [row for row in board.rows if against in row]
    label = f"{metric.heading} in {metric.unit}" if metric.unit else metric.heading
    label += " (sampled)" if against == "exposure" and any(row["sampled"] for row in having) else ""
    rows = [row for row in having if not row["is_reference"]]
    axes = _axes(label, "excess cost", [row["excess_cost"] for row in rows])
    for row in having:
        x, y = estimate_in(row, against), estimate_in(row, "excess_cost")
        if not row["is_reference"]:
            is_ranked = row["ranked_by"] == _RANKED_BY.get(against, row["ranked_by"])
            style = styles[row["team"]] | ({} if is_ranked else {"markerfacecolor": "white"})
            axes.errorbar(x.mean, y.mean, bars([y]), bars([x]), **style)
        elif against == "exposure":
            axes.plot(x.mean, y.mean, "*", color="#222222", markersize=10, label="mediator (no team)")
    if against in _RANKED_BY and (best := frontier(board, against)):
        right, top = axes.set_xlim(axes.get_xlim())[1], axes.set_ylim(axes.get_ylim())[1]
        xs, ys = [row[against] for row in best], [row["excess_cost"] for row in best]
        xs, ys = [xs[0], *xs, right], [top, *ys, ys[-1]]
        axes.step(xs, ys, "--", where="post", color="#777777", linewidth=1, label="frontier", zorder=1)
    return _finish(axes, name, f"Excess cost against {metric.heading}", rows)


def _burden_plot(group: TaskGroup, rows: Sequence[Row], styles: dict[str, Any]) -> Plot:
    costs = {row["team"]: cost_by_agent(group, [row["team"]]) for row in rows}
    shares = [each.mean for each in cost_by_agent(group, list(costs), oracle=True)]
    axes = _axes("agent", "cost paid in a game", [*shares, *(cost.mean for own in costs.values() for cost in own)])
    agents = np.arange(group.records[0].size[0])
    if shares:
        axes.hlines(shares, agents - 0.4, agents + 0.4, color="#222222", linewidth=1, label="oracle's share")
    for place, (team, own) in enumerate(costs.items()):
        xs = agents + 0.7 * ((place + 0.5) / len(costs) - 0.5)
        axes.errorbar(xs, [cost.mean for cost in own], bars(own), markersize=4, **styles[team])
    axes.locator_params(axis="x", integer=True)
    return _finish(axes, "burden", "The burden on each agent", rows)


def bars(estimates: Sequence[Estimate]) -> list[list[float]]:
    """The lengths of error bars, below and above. They stop at 0, since none of these figures can be negative."""
    below = [0 if each.low is None else each.mean - max(0, each.low) for each in estimates]
    return [below, [0 if each.high is None else each.high - each.mean for each in estimates]]


def _axes(x: str, y: str, means: Sequence[float]) -> Axes:
    axes = Figure().subplots()
    if max(means) > 30 * max(1, min(means)):
        axes.set_yscale("symlog", linthresh=1, linscale=0.4)
        axes.yaxis.set_major_formatter("{x:,.0f}")
        y += " (log scale)"
    elif max(means) == 0:
        axes.set_ylim(-0.05, 1)
    axes.set(xlabel=x, ylabel=y)
    axes.margins(0.08)
    axes.grid(alpha=0.2)
    return axes


def _shortened(name: str, each_end: int) -> str:
    """Cut the middle out of a long name, since team names tend to differ at their ends."""
    return printable(name if len(name) <= 2 * each_end + 3 else f"{name[:each_end]}...{name[-each_end:]}")


def _finish(axes: Axes, name: str, title: str, rows: Sequence[Row]) -> Plot:
    handles, labels = axes.get_legend_handles_labels()
    for row in rows:  # Explicit labels, since Matplotlib hides those that start with an underscore.
        note = f" ({share(row['success_rate'])} scheduled)" if row["success_rate"] < 1 else ""
        labels.append("\n".join(wrap(_shortened(row["team"], _LEGEND_WIDTH) + note, _LEGEND_WIDTH)))
    lines, figure = "\n".join(labels).split("\n"), axes.figure.figure
    columns = max(1, min(3, (_LEGEND_WIDTH + 8) // (max(map(len, lines)) + 4)))
    figure.set_size_inches(4.6, 3.3 + 0.21 * ceil(len(lines) / columns))
    handles += [each[0] for each in axes.containers]
    compact: dict[str, Any] = {"frameon": False, "fontsize": 9, "columnspacing": 1}
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, **compact)
    return Plot(name, title, _files(axes))


def _files(axes: Axes) -> dict[str, bytes]:
    files, figure = {}, axes.figure.figure
    ConstrainedLayoutEngine().execute(figure)  # A figure that has an engine is laid out, and drawn twice, at each save.
    for kind, metadata in _FORMATS.items():
        buffer = io.BytesIO()
        figure.savefig(buffer, format=kind, dpi=200, metadata=metadata)
        files[kind] = buffer.getvalue()
    return files
