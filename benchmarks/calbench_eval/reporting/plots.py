"""Draws the report's plots. To add one, yield it from `_plots`."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from textwrap import wrap
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from calbench_env.metrics.intervals import Estimate
from calbench_env.render.text import printable
from calbench_eval.analysis.leaderboards import TaskGroup
from calbench_eval.reporting.plot_data import Point, frontier, leakage_figures, oracle_shares, points_of
from calbench_eval.results.formatting import percent

# The Okabe-Ito palette, which colour-blind readers can tell apart, plus two more colours.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#8c564b", "#555555")
_MARKERS = "osD^vPX"
_STYLE: Any = {
    "font.size": 10,
    "text.parse_math": False,  # A team's name may hold dollar signs.
    "text.usetex": False,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "calbench",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_FORMATS: dict[str, dict[str, Any]] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}
_LEGEND_WIDTH = 46  # In characters.


class Plot(NamedTuple):
    name: str
    title: str
    files: dict[str, bytes]
    """The file contents, by format (svg, pdf or png)."""


def plots_of(group: TaskGroup, teams: Sequence[str]) -> list[Plot]:
    """Draw one task group's plots. `teams` lists every team in the report, so that colours match across plots."""
    with plot_style():
        return list(_plots(group, teams))


@contextmanager
def plot_style() -> Iterator[None]:
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        # Missing glyphs do no harm, since the browser draws the SVG's text in its own fonts.
        warnings.filterwarnings("ignore", r"Glyph \d+|Matplotlib currently does not support")
        yield


def _plots(group: TaskGroup, teams: Sequence[str]) -> Iterator[Plot]:
    if not (points := points_of(group)):
        return
    pools = group.boards[0].pools  # A pool has the colour of its first team.
    styles = [_style(point, teams.index(pools.get(point.team, [point.team])[0])) for point in points]

    for place, figure in enumerate(leakage_figures(points)):
        yield _leakage_plot(group, figure, f"leakage-{figure}" if place else "leakage", points, styles)

    axes = _axes("messages in a game", "excess cost", [point.excess for point in points])
    for point, style in zip(points, styles, strict=True):
        axes.errorbar(point.messages.mean, point.excess.mean, _bars([point.excess]), _bars([point.messages]), **style)
    yield _finish(axes, "messages", "Excess cost against messages", points)

    shares = oracle_shares(group)
    axes = _axes("agent", "cost paid in a game", [*shares, *(paid for point in points for paid in point.paid)])
    agents = range(len(points[0].paid))
    if shares:
        means, ends = [share.mean for share in shares], ([a - 0.4 for a in agents], [a + 0.4 for a in agents])
        axes.hlines(means, *ends, color="#222222", linewidth=1, label="oracle's share")
    for place, (point, style) in enumerate(zip(points, styles, strict=True)):
        xs = [agent + 0.7 * ((place + 0.5) / len(points) - 0.5) for agent in agents]
        axes.errorbar(xs, [paid.mean for paid in point.paid], _bars(point.paid), markersize=4, **style)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_xlim(-0.5, len(agents) - 0.5)
    yield _finish(axes, "burden", "The burden on each agent", points)


def _leakage_plot(
    group: TaskGroup, figure: str, name: str, points: Sequence[Point], styles: Sequence[dict[str, Any]]
) -> Plot:
    board, placed = group.boards[0], [point for point in points if figure in point.leakage]
    label = "exposure in bits" if figure == "exposure" else "VPS"
    if figure == "exposure" and any(summary.sampled and summary.figures[figure] for summary in board.rows):
        label += " (sampled)"
    axes = _axes(label, "excess cost", [point.excess for point in placed])
    for point in placed:
        leakage, style = point.leakage[figure], styles[points.index(point)]
        style = style if point.eligible(figure) else style | {"markerfacecolor": "white"}
        axes.errorbar(leakage.mean, point.excess.mean, _bars([point.excess]), _bars([leakage]), **style)
    reference = board.mediator.figures if board.mediator and figure == "exposure" else {}
    if (x := reference.get(figure)) and (y := reference.get("excess_cost")):
        axes.plot(x.mean, y.mean, "*", color="#222222", markersize=10, label="mediator (no team)")
    _draw_frontier(axes, frontier(placed, figure), figure)
    return _finish(axes, name, f"Excess cost against {'exposure' if figure == 'exposure' else 'VPS'}", placed)


def _draw_frontier(axes: Axes, best: Sequence[Point], figure: str) -> None:
    """Draw the Pareto frontier as a step line. Every point above it and to its right is dominated."""
    if best:
        right, top = axes.set_xlim(axes.get_xlim())[1], axes.set_ylim(axes.get_ylim())[1]
        xs = [best[0].leakage[figure].mean, *(point.leakage[figure].mean for point in best), right]
        ys = [top, *(point.excess.mean for point in best), best[-1].excess.mean]
        axes.step(xs, ys, where="post", color="#777777", linestyle="--", linewidth=1, label="frontier", zorder=1)


def _style(point: Point, index: int) -> dict[str, Any]:
    colour = COLOURS[index % len(COLOURS)]
    return {
        "marker": _MARKERS[index % len(_MARKERS)],
        "color": colour,
        "markerfacecolor": colour if point.successful else "white",
        "linestyle": "none",
        "elinewidth": 1,
        "ecolor": f"{colour}80",
    }


def _bars(estimates: Sequence[Estimate]) -> list[list[float]]:
    """Return error bar lengths, clipped at zero since none of these figures can be negative."""
    return [[min(each.margin, each.mean) for each in estimates], [each.margin for each in estimates]]


def _axes(x: str, y: str, heights: Sequence[Estimate]) -> Axes:
    axes = Figure(layout="constrained").subplots()
    means = [height.mean for height in heights]
    if max(means) > 30 * max(1, min(means)):
        axes.set_yscale("symlog", linthresh=1, linscale=0.4)
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
        y += " (log scale)"
    elif max(means) == 0:
        axes.set_ylim(-0.05, 1)
    axes.set(xlabel=x, ylabel=y)
    axes.margins(0.08)
    axes.grid(alpha=0.2)
    return axes


def shortened(name: str, each_end: int = _LEGEND_WIDTH) -> str:
    """Cut the middle out of a long name, since team names tend to differ at their ends."""
    return name if len(name) <= 2 * each_end + 3 else f"{name[:each_end]}...{name[-each_end:]}"


def _finish(axes: Axes, name: str, title: str, points: Sequence[Point]) -> Plot:
    figure = axes.figure
    assert isinstance(figure, Figure)
    handles, labels = axes.get_legend_handles_labels()
    for point in points:  # Explicit labels, since Matplotlib hides those that start with an underscore.
        note = f" ({percent(point.success):.1f}% scheduled)" if point.success < 1 else ""
        labels.append("\n".join(wrap(shortened(printable(point.team)) + note, _LEGEND_WIDTH)))
    widest = max(len(line) for label in labels for line in label.split("\n"))
    columns = max(1, min(3, (_LEGEND_WIDTH + 8) // (widest + 4)))
    lines = -(-sum(label.count("\n") + 1 for label in labels) // columns)
    figure.set_size_inches(4.6, 3.3 + 0.21 * lines)
    figure.legend(
        [*handles, *(bars[0] for bars in axes.containers)],
        labels,
        loc="outside lower center",
        ncols=columns,
        frameon=False,
        fontsize=9,
        columnspacing=1,
    )
    return Plot(name, title, figure_files(figure))


def figure_files(figure: Figure) -> dict[str, bytes]:
    files = {}
    for kind, metadata in _FORMATS.items():
        buffer = io.BytesIO()
        figure.savefig(buffer, format=kind, dpi=200, metadata=metadata)
        files[kind] = buffer.getvalue()
        figure.set_layout_engine(None)  # Laying it out again for each format would double the time.
    return files
