"""Draws the report's plots. To add one, return it from `plots_of`."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from math import nan
from textwrap import wrap
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator
from pandas import concat

from calbench_env.metrics.intervals import Estimate
from calbench_env.render.text import printable
from calbench_eval.analysis.analyse import LoadedTournament
from calbench_eval.analysis.leaderboards import Leaderboard, TaskGroup
from calbench_eval.results.formatting import share
from calbench_eval.results.frames import task_means
from calbench_eval.results.metrics import METRICS
from calbench_eval.results.ranking import SCORE, STRICT, near_best_success
from calbench_eval.results.summary import Summary, estimate_of
from calbench_eval.results.tables import number
from calbench_eval.tournaments.standings import PolicyBlock

# The Okabe-Ito palette, which colour-blind readers can tell apart, plus two more colours.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#8c564b", "#555555")
_HEAT, _SHADES = matplotlib.colormaps["viridis"], 12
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
_RANKED_BY = {"exposure": STRICT, "vps": SCORE}
_Styles = dict[str, dict[str, Any]]


class Plot(NamedTuple):
    name: str
    title: str
    files: dict[str, bytes]
    """The file contents, by format (svg, pdf or png)."""


def plots_of(group: TaskGroup, teams: Sequence[str]) -> list[Plot]:
    """Draw one task group's plots. `teams` lists every team in the report, so that colours match across plots."""
    board = group.boards[0]
    if not (shown := [team for team in board.summaries if team.games]):
        return []
    successful, styles = near_best_success(shown), {}
    for name in (team.team for team in shown):
        index = teams.index(board.pools.get(name, [name])[0])  # A pool has the colour of its first team.
        colour = COLOURS[index % len(COLOURS)]
        styles[name] = {"marker": _MARKERS[index % len(_MARKERS)], "color": colour, "ecolor": f"{colour}80"}
        styles[name]["markerfacecolor"] = colour if name in successful else "white"
    # Leakage is exposure if any team has it. VPS is plotted if none has, or if some are ranked on it.
    against = {"leakage": "exposure" if any(team.figures["exposure"] for team in shown) else "vps"}
    if against["leakage"] == "exposure" and any(team.ranked_by == SCORE for team in shown):
        against["leakage-vps"] = "vps"
    with _style():
        plots = [_cost_plot(name, x, board, styles) for name, x in (against | {"messages": "messages"}).items()]
        return [*plots, _burden_plot(group, shown, styles)]


def frontier(teams: Sequence[Summary], leakage: str) -> dict[str, tuple[float, float]]:
    """The teams that no other beats on both leakage and excess cost, with those two means, lowest leakage first."""
    best: dict[str, tuple[float, float]] = {}
    points = {team.team: (x.mean, y.mean) for team, x, y in _points(_eligible(teams, leakage), leakage)}
    for team, point in sorted(points.items(), key=lambda item: item[1]):
        if all(point[1] < cost for _, cost in best.values()):
            best[team] = point
    return best


def cost_by_agent(group: TaskGroup, teams: Sequence[Summary], oracle: bool = False) -> list[Estimate]:
    """What each agent of a team paid; or its share of the oracle's plan, on tasks that some team scheduled in full."""
    games = concat(group.boards[0].results[team.team].games for team in teams).query("counted")
    if oracle:
        games = games.query("success_rate == 1 and not bounded").assign(seed=0)
    seats = group.agents.join(games[["seed", "task"]], "game", "inner")
    means = task_means(seats, ["agent", "seed", "task"], ["own_oracle_cost" if oracle else "own_cost"])
    seeds, errand_cost = games["seed"].nunique(), games["errand_cost"].mean()
    return [
        estimate_of("own_cost", own.to_numpy().reshape(seeds, -1), errand_cost) for _, own in means.groupby("agent")
    ]


@contextmanager
def _style() -> Iterator[None]:
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        # Missing glyphs do no harm, since the browser draws the SVG's text in its own fonts.
        warnings.filterwarnings("ignore", r"Glyph \d+|Matplotlib currently does not support")
        yield


def _cost_plot(name: str, against: str, board: Leaderboard, styles: _Styles) -> Plot:
    """Excess cost against another figure. Against leakage, it has the frontier, above which all is dominated."""
    metric, points = METRICS[against], _points(board.summaries, against)
    label = f"{metric.heading} in {metric.unit}" if metric.unit else metric.heading
    if against == "exposure" and any(team.sampled for team, _, _ in _points(board.rows, against)):
        label += " (sampled)"
    axes = _axes(label, METRICS["excess_cost"].heading, [y for _, _, y in points])
    eligible = _eligible(board.summaries, against) if against in _RANKED_BY else board.summaries
    for team, x, y in points:
        style = styles[team.team] | ({} if team in eligible else {"markerfacecolor": "white"})
        axes.errorbar(x.mean, y.mean, bars([y]), bars([x]), linestyle="none", elinewidth=1, **style)
    for _, x, y in _points([board.mediator] if board.mediator and against == "exposure" else [], against):
        axes.plot(x.mean, y.mean, "*", color="#222222", markersize=10, label="mediator (no team)")
    if against in _RANKED_BY and (best := frontier(board.summaries, against)):
        right, top = axes.set_xlim(axes.get_xlim())[1], axes.set_ylim(axes.get_ylim())[1]
        xs, ys = zip(*best.values(), strict=True)
        line: Any = {"color": "#777777", "linestyle": "--", "linewidth": 1, "label": "frontier", "zorder": 1}
        axes.step([xs[0], *xs, right], [top, *ys, ys[-1]], where="post", **line)
    return _finish(axes, name, f"Excess cost against {metric.heading}", [team for team, _, _ in points])


def _burden_plot(group: TaskGroup, teams: Sequence[Summary], styles: _Styles) -> Plot:
    shares, costs = cost_by_agent(group, teams, oracle=True), [cost_by_agent(group, [team]) for team in teams]
    axes = _axes("agent", "cost paid in a game", [*shares, *(cost for own in costs for cost in own)])
    agents = np.arange(len(costs[0]))
    if shares:
        means = [each.mean for each in shares]
        axes.hlines(means, agents - 0.4, agents + 0.4, color="#222222", linewidth=1, label="oracle's share")
    for place, (team, own) in enumerate(zip(teams, costs, strict=True)):
        xs, ys = agents + 0.7 * ((place + 0.5) / len(teams) - 0.5), [cost.mean for cost in own]
        axes.errorbar(xs, ys, bars(own), markersize=4, linestyle="none", elinewidth=1, **styles[team.team])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_xlim(-0.5, len(agents) - 0.5)
    return _finish(axes, "burden", "The burden on each agent", teams)


def _points(teams: Sequence[Summary], against: str) -> list[tuple[Summary, Estimate, Estimate]]:
    """The teams that have a figure, each with that figure and its excess cost."""
    return [(team, x, y) for team in teams if (x := team.figures[against]) and (y := team.figures["excess_cost"])]


def _eligible(teams: Sequence[Summary], leakage: str) -> list[Summary]:
    """A team on a frontier has a success rate near the best, and is ranked on the score that has this leakage."""
    successful = near_best_success(teams)
    return [team for team in teams if team.team in successful and team.ranked_by == _RANKED_BY[leakage]]


def bars(estimates: Sequence[Estimate]) -> list[list[float]]:
    """The lengths of error bars, below and above. They stop at 0, since none of these figures can be negative."""
    below = [0 if each.low is None else each.mean - max(0, each.low) for each in estimates]
    return [below, [0 if each.high is None else each.high - each.mean for each in estimates]]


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


def _shortened(name: str, each_end: int = _LEGEND_WIDTH) -> str:
    """Cut the middle out of a long name, since team names tend to differ at their ends."""
    return name if len(name) <= 2 * each_end + 3 else f"{name[:each_end]}...{name[-each_end:]}"


def _finish(axes: Axes, name: str, title: str, teams: Sequence[Summary]) -> Plot:
    figure = axes.figure
    assert isinstance(figure, Figure)
    handles, labels = axes.get_legend_handles_labels()
    for team in teams:  # Explicit labels, since Matplotlib hides those that start with an underscore.
        note = f" ({share(rate.mean)} scheduled)" if (rate := team.figures["success_rate"]) and rate.mean < 1 else ""
        labels.append("\n".join(wrap(_shortened(printable(team.team)) + note, _LEGEND_WIDTH)))
    widest = max(len(line) for label in labels for line in label.split("\n"))
    columns = max(1, min(3, (_LEGEND_WIDTH + 8) // (widest + 4)))
    lines = -(-sum(label.count("\n") + 1 for label in labels) // columns)
    figure.set_size_inches(4.6, 3.3 + 0.21 * lines)
    figure.legend(
        [*handles, *(each[0] for each in axes.containers)],
        labels,
        loc="outside lower center",
        ncols=columns,
        frameon=False,
        fontsize=9,
        columnspacing=1,
    )
    return Plot(name, title, _files(figure))


def _files(figure: Figure) -> dict[str, bytes]:
    files = {}
    for kind, metadata in _FORMATS.items():
        buffer = io.BytesIO()
        figure.savefig(buffer, format=kind, dpi=200, metadata=metadata)
        files[kind] = buffer.getvalue()
        figure.set_layout_engine(None)  # Laying it out again for each format would double the time.
    return files


@dataclass(frozen=True)
class TournamentBoard:
    name: str
    """The start of its files' names."""
    where: str
    """Ends its titles with its run, if the report has several tournaments."""
    block: PolicyBlock
    tournament: LoadedTournament

    @cached_property
    def scores(self) -> dict[tuple[str, str], float]:
        """The mean score in each cell of cross-play that has one."""
        cells, name = self.block.cells.items(), self.block.ranked_by
        return {pair: score.mean for pair, cell in cells if (score := cell.figures[name])}

    @cached_property
    def score_range(self) -> tuple[float, float]:
        """The ends of the heat map's scale. Below -1 meetings fail, and one such policy would hide all other gaps."""
        low, high = min(self.scores.values(), default=0), max(self.scores.values(), default=0)
        return max(low, -1.0) if high > -1 else low, high

    def shade(self, pair: tuple[str, str]) -> int:
        """From 0 for the worst cell up to the best."""
        low, high = self.score_range
        return round((_SHADES - 1) * (max(0.0, self.scores[pair] - low) / (high - low) if high > low else 1))


def tournament_boards(tournaments: Sequence[LoadedTournament]) -> list[TournamentBoard]:
    boards = []
    for place, each in enumerate(tournaments, 1):
        suffix, where = (f"-tournament{place}", f", in {each.run}") if len(tournaments) > 1 else ("", "")
        strict = {block.setting for block in each.standings.blocks if block.ranked_by == STRICT}
        for block in each.standings.blocks:
            kind = "-models" if block.ranked_by == SCORE and block.setting in strict else ""
            boards.append(TournamentBoard(block.setting + suffix + kind, where, block, each))
    return boards


def shade_styles() -> str:
    """A CSS class for each shade."""
    return "".join(
        f".shade{shade}{{background:{to_hex(_HEAT(shade / (_SHADES - 1)))};color:{_ink(shade)}}}"
        for shade in range(_SHADES)
    )


def heat_map_files(board: TournamentBoard) -> dict[str, bytes]:
    """The file contents, by format."""
    order, score = board.block.order, board.block.ranked_by
    names, (low, high) = [_shortened(printable(name), 14) for name in order], board.score_range
    with _style():
        side = 0.62 * len(names) + 0.07 * max(map(len, names))
        figure = Figure((side + 1.9, side + 0.7), layout="constrained")
        axes = figure.subplots()
        means = [[board.scores.get((focal, partners), nan) for partners in order] for focal in order]
        image = axes.imshow(means, cmap=_HEAT, aspect="auto", vmin=low if low < high else high - 1, vmax=high)
        for pair in board.block.cells:
            text, (y, x) = number(score, board.scores.get(pair)), map(order.index, pair)
            ink = _ink(board.shade(pair)) if pair in board.scores else "black"
            axes.text(x, y, text, color=ink, fontsize=8, ha="center", va="center")
        axes.set_xticks(range(len(names)), names, rotation=35, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(names)), names)
        axes.set(xlabel="partners", ylabel="focal seat")
        axes.spines[:].set_visible(False)
        figure.colorbar(image, label=f"the team's {METRICS[score].heading}", shrink=0.8)
        return _files(figure)


def _ink(shade: int) -> str:
    return "#ffffff" if shade < _SHADES // 2 else "#000000"
