"""A tournament's blocks in the report, and cross-play as a heat map. The page draws it as a table of links."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import nan

from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from calbench_env.render.text import printable
from calbench_eval.analysis.analyse import LoadedTournament
from calbench_eval.reporting.plots import figure_files, plot_style, shortened
from calbench_eval.results.metrics import METRICS
from calbench_eval.results.ranking import SCORE, STRICT
from calbench_eval.results.tables import number
from calbench_eval.tournaments.standings import PolicyBlock

_COLOURS = colormaps["viridis"]
_SHADES = 12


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
        f".shade{shade}{{background:{to_hex(_COLOURS(shade / (_SHADES - 1)))};color:{_ink(shade)}}}"
        for shade in range(_SHADES)
    )


def heat_map_files(board: TournamentBoard) -> dict[str, bytes]:
    """The file contents, by format."""
    order, score = board.block.order, board.block.ranked_by
    names, (low, high) = [shortened(printable(name), 14) for name in order], board.score_range
    with plot_style():
        side = 0.62 * len(names) + 0.07 * max(map(len, names))
        figure = Figure((side + 1.9, side + 0.7), layout="constrained")
        axes = figure.subplots()
        means = [[board.scores.get((focal, partners), nan) for partners in order] for focal in order]
        image = axes.imshow(means, cmap=_COLOURS, aspect="auto", vmin=low if low < high else high - 1, vmax=high)
        for pair in board.block.cells:
            text, (y, x) = number(score, board.scores.get(pair)), map(order.index, pair)
            ink = _ink(board.shade(pair)) if pair in board.scores else "black"
            axes.text(x, y, text, color=ink, fontsize=8, ha="center", va="center")
        axes.set_xticks(range(len(names)), names, rotation=35, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(names)), names)
        axes.set(xlabel="partners", ylabel="focal seat")
        axes.spines[:].set_visible(False)
        figure.colorbar(image, label=f"the team's {METRICS[score].heading}", shrink=0.8)
        return figure_files(figure)


def _ink(shade: int) -> str:
    return "#ffffff" if shade < _SHADES // 2 else "#000000"
