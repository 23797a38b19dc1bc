"""Draws cross-play as a heat map for papers. The page draws its own as a table, so that cells can be links."""

from math import nan

from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from calbench_env.render.text import printable
from calbench_eval.reporting.plots import figure_files, plot_style, shortened
from calbench_eval.reporting.tournament_tables import SHADES, TournamentBoard

_COLOURS = colormaps["viridis"]
_DARK_SHADES = SHADES // 2


def shade_styles() -> str:
    """A CSS class for each shade."""
    return "".join(
        f".shade{shade}{{background:{to_hex(_COLOURS(shade / (SHADES - 1)))};color:{_ink(shade)}}}"
        for shade in range(SHADES)
    )


def heat_map_files(board: TournamentBoard) -> dict[str, bytes]:
    """The file contents, by format."""
    order = board.block.order
    scores = [[board.score(focal, partners) for partners in order] for focal in order]
    names, (low, high) = [shortened(printable(name), 14) for name in order], board.score_range
    with plot_style():
        side = 0.62 * len(names) + 0.07 * max(map(len, names))
        figure = Figure((side + 1.9, side + 0.7), layout="constrained")
        axes = figure.subplots()
        means = [[score.mean if score else nan for score in row] for row in scores]
        image = axes.imshow(means, cmap=_COLOURS, aspect="auto", vmin=low if low < high else high - 1, vmax=high)
        for y, row in enumerate(scores):
            for x, score in enumerate(row):
                text, ink = (f"{score.mean:z.3f}", _ink(board.shade(score.mean))) if score else ("n/a", "black")
                axes.text(x, y, text, color=ink, fontsize=8, ha="center", va="center")
        axes.set_xticks(range(len(names)), names, rotation=35, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(names)), names)
        axes.set(xlabel="partners", ylabel="focal seat")
        axes.spines[:].set_visible(False)
        figure.colorbar(image, label=f"the team's {board.block.score_name}", shrink=0.8)
        return figure_files(figure)


def _ink(shade: int) -> str:
    return "#ffffff" if shade < _DARK_SHADES else "#000000"
