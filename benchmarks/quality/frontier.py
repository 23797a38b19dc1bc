"""Audits the scripted teams on the same fresh varied tasks, and plots excess cost against VPS, bits and exposure."""

from collections.abc import Callable, Sequence
from pathlib import Path

import click
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from calbench_agents.baselines import BASELINES
from calbench_agents.sieve.policy import DEFAULT_PRIVACY
from calbench_env import generate_scenarios
from calbench_env.metrics.intervals import Estimate
from calbench_eval import audit
from calbench_eval.auditing.run import DEFAULT_CELLS, DEFAULT_GAMES, MIN_GAMES, Audit
from calbench_eval.cli.console import counting, run_command, running_policies
from calbench_eval.reporting.plots import bars
from calbench_eval.results.tables import percent

PRIVACIES = (0, DEFAULT_PRIVACY, 0.003, 0.03, 0.1, 0.3, 1, 10)

_SIEVE, _OTHERS = "#0072b2", "#d55e00"
# A label's offset from its point, and its alignment. `_PLACES` moves the labels that would overlap.
_LEFT, _RIGHT = ((-7, -4), "right"), ((6, 3), "left")
_PLACES = {"0": _RIGHT, "default": ((-4, -14), "right"), "silent": _LEFT, "dsm-welfare": _LEFT}


@click.command(context_settings={"show_default": True})
@click.option("--team", "teams", metavar="SPEC", multiple=True, help="A team to add to the plot. Repeatable.")
@click.option("--games", type=click.IntRange(MIN_GAMES), default=DEFAULT_GAMES)
@click.option("--seed", type=click.IntRange(0), default=0)
@click.option("--exposure-cells", "cells", metavar="N", type=click.IntRange(1), default=DEFAULT_CELLS)
@click.option("--out", metavar="DIR", type=click.Path(file_okay=False, path_type=Path), default="runs")
def main(teams: tuple[str, ...], games: int, seed: int, cells: int, out: Path) -> None:
    """Print the figures as Markdown, and write frontier.png."""
    out.mkdir(parents=True, exist_ok=True)
    tasks = generate_scenarios(games, seed=seed, like="varied")
    click.echo("| team | success | excess cost | VPS | bits | exposure | score |\n" + "|---" * 7 + "|")

    def measure(team: str) -> Audit:
        with running_policies(), counting("Playing", afterwards="Measuring leakage") as count_game:
            result = audit(team, tasks, seed=seed, on_game=lambda: count_game(games), exposure_cells=cells)
        figures = result.figures
        row = [
            with_interval(figures["excess_cost"], 1),
            with_interval(figures["vps"], 1),
            with_interval(_bits(result), 0),
        ]
        row.append(with_interval(result.exposure, 0) if result.exposure else "n/a")
        success, score = percent(figures["success_rate"].mean), with_interval(figures["score"], 3)
        click.echo(f"| `{team}` | {success:.1f}% | {' | '.join(row)} | {score} |")
        return result

    others = [measure(team) for team in dict.fromkeys((*teams, *BASELINES, "silent"))]
    sieves = [measure("sieve" if value == DEFAULT_PRIVACY else f"sieve:privacy={value}") for value in PRIVACIES]

    sampled = any(result.exposure_cells for result in (*others, *sieves))
    method = f"sampled from {cells} cells a game" if sampled else "exact"
    click.echo(f"\nBits and exposure are from the held-out games, with redrawn cells. Exposure is {method}.")

    figure = Figure(figsize=(14, 4.6), layout="constrained")
    left, middle, right = figure.subplots(1, 3, sharey=True)
    _draw(left, others, sieves, lambda result: result.figures["vps"])
    _draw(middle, others, sieves, _bits)
    _draw(right, others, sieves, lambda result: result.exposure)
    left.set(xlabel="VPS", ylabel="excess cost (log scale)", yscale="log")
    middle.set(xlabel="audited bits a game (a lower bound)")
    right.set(xlabel="exposure of the audited games (an upper bound)")
    right.legend(frameon=False)
    figure.suptitle(f"{games:,} fresh varied tasks, with 95% intervals. Lower left is better.")
    figure.savefig(out / "frontier.png", dpi=130)


def with_interval(estimate: Estimate, decimals: int) -> str:
    ends = "no interval" if estimate.low is None else f"{estimate.low:z.{decimals}f} to {estimate.high:z.{decimals}f}"
    return f"{estimate.mean:z.{decimals}f} ({ends})"


def _bits(result: Audit) -> Estimate:
    return Estimate(result.bits_per_game, result.low, result.high)


def _draw(
    axes: Axes, others: Sequence[Audit], sieves: Sequence[Audit], leak: Callable[[Audit], Estimate | None]
) -> None:
    for teams, style, colour, label in (
        (sieves, "o-", _SIEVE, "sieve, by privacy"),
        (others, "s", _OTHERS, "other teams"),
    ):
        results = [result for result in teams if leak(result)]  # A team that cannot be replayed has no exposure.
        xs = [found for result in results if (found := leak(result))]
        ys = [result.figures["excess_cost"] for result in results]
        x, y = ([point.mean for point in points] for points in (xs, ys))
        axes.errorbar(x, y, bars(ys), bars(xs), fmt=style, color=colour, label=label, markersize=4, linewidth=1)
        for result, *point in zip(results, x, y, strict=True):
            ours = teams is sieves
            name = (result.team.partition("=")[2] or "default") if ours else result.team
            offset, side = _PLACES.get(name, _LEFT if ours else _RIGHT)
            axes.annotate(
                name,
                (point[0], point[1]),
                offset,
                textcoords="offset points",
                horizontalalignment=side,
                color=colour,
                fontsize=9,
                parse_math=False,
            )
    axes.margins(x=0.14, y=0.07)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


if __name__ == "__main__":
    run_command(main)
