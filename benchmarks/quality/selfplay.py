"""The experiments with whole turns. Each command prints Markdown. Its training and its games are kept, and resume."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import click
import numpy as np
from matplotlib.figure import Figure
from paired import with_interval

from calbench_env import Scenario, generate_scenarios
from calbench_env.metrics.intervals import Estimate, difference_of, mean_of
from calbench_eval import evaluate, play
from calbench_eval.cli.console import run_command
from calbench_training import load_recipe, train
from calbench_training.trainer.folder import draw
from calbench_training.trainer.loop import Training

Columns = dict[str, list[float]]
"""Each figure's value in each game."""

_TASK_SEED = 2026
_DECIMALS = {"excess_cost": 1, "messages": 1, "vps": 1, "exposure": 0, "score": 3, "score_strict": 3}
_ABLATIONS: dict[str, dict[str, Any]] = {
    "no-curriculum": {"curriculum": False},
    "no-central-critic": {"central_critic": False},
}
_PRICES = (0, 1, 3, 10)
_HALF_LENGTH = {"ppo": {"steps": 1_000_000}, "evaluation": {"games": 10, "times": 2}}
_VARIED: dict[str, Any] = {"costs": "varied", "density_choices": [0.6, 0.8, 1.0]}
_OTHER_GAMES: dict[str, dict[str, Any]] = {
    "uniform": {"like": "uniform"},
    "12-slots": _VARIED | {"num_slots": 12},
    "24-slots-7-agents": _VARIED | {"num_slots": 24, "num_agents": 7},
    "meetings-of-2": _VARIED | {"meeting_size": 2},
    "meetings-of-4": _VARIED | {"meeting_size": 4},
    "blocked": {"like": "blocked"},
}

_folder = click.Path(file_okay=False, path_type=Path)
runs_option = click.option("--runs", type=_folder, default="runs/selfplay", help="For training and games.")
out_option = click.option("--out", type=_folder, default="runs", help="For the picture.")


@click.group(context_settings={"show_default": True})
def main() -> None:
    """Run one of the experiments with whole turns."""


@main.command()
@runs_option
@out_option
def seeds(runs: Path, out: Path) -> None:
    """Train the recipe selfplay with five seeds, and write selfplay.png."""
    trained = {f"seed {seed}": _train(runs / f"seed{seed}", "selfplay", {"seed": seed}) for seed in range(5)}
    out.mkdir(parents=True, exist_ok=True)
    curves = {name: run.curve for name, run in trained.items()}
    draw(out / "selfplay.png", curves, trained["seed 0"].references)
    _compare(runs, {name: f"learned:{run.weights}" for name, run in trained.items()}, "varied", 1000, cells=10)


@main.command()
@runs_option
def emergent(runs: Path) -> None:
    """Compare the policy emergent with IMAP, in several kinds of game."""
    _compare(runs, {"emergent": "emergent"}, "varied", 150, cells=10)
    for name in _OTHER_GAMES:
        _compare(runs, {"emergent": "emergent"}, name, 150, cells=10)


@main.command()
@runs_option
@out_option
def ablations(runs: Path, out: Path) -> None:
    """Train the recipe selfplay without each of its parts, and at several prices. Write prices.png."""
    changes = _ABLATIONS | {f"price-{price}": {"information_price": price} for price in _PRICES}
    trained = {
        name: _train(runs / name, "selfplay", _HALF_LENGTH | {"turns": turns}) for name, turns in changes.items()
    }
    teams = {name: f"learned:{run.weights}" for name, run in trained.items()}
    scripted = ["sieve", "learned", "dsm-welfare", "dsm-private", "sd-map"]
    results = _compare(runs, teams | {name: name for name in scripted}, "varied", 200, cells=10)

    figure = Figure(figsize=(6.5, 4.2), layout="constrained")
    axes = figure.subplots()
    by_price = {f"price {price}": results[f"price-{price}"] for price in _PRICES}
    others = {name: results[name] for name in ("imap", *scripted)}
    for label, style, group in (("selfplay", "o-", by_price), ("other teams", "s", others)):
        x, y = ([mean_of(np.array([games[name]])) for games in group.values()] for name in ("exposure", "excess_cost"))
        means = [each.mean for each in x], [each.mean for each in y]
        axes.errorbar(*means, _error_bars(y), _error_bars(x), fmt=style, label=label, markersize=4, linewidth=1)
        for name, left, up in zip(group, *means, strict=True):
            offset = (-5, 4) if group is by_price else (5, -10)
            side = "right" if group is by_price else "left"
            axes.annotate(name, (left, up), offset, textcoords="offset points", ha=side, fontsize=9)
    axes.set(xlabel="exposure in bits", ylabel="excess cost (log scale)", yscale="log")
    axes.margins(x=0.16)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False)
    out.mkdir(parents=True, exist_ok=True)
    figure.savefig(out / "prices.png", dpi=110)


@main.command()
@runs_option
def selfish(runs: Path) -> None:
    """Train one selfish seat among IMAP, with and without lies, and compare it with IMAP in the same seat."""
    tasks, seats = generate_scenarios(500, seed=_TASK_SEED, like="varied"), {"imap": "imap"}
    for name, changes in (("truthful", {}), ("may-lie", {"env": {"truthful": False}})):
        seats[name] = f"learned:{_train(runs / name, 'selfish', changes).weights}"
    results = {name: _one_seat(spec, tasks) for name, spec in seats.items()}
    click.echo(
        "| seat | success | own cost | own score | it gains | team's excess cost | team's score | the team loses |"
    )
    click.echo("|---" * 8 + "|")
    for name, games in results.items():
        means, imap = {figure: fmean(values) for figure, values in games.items()}, results["imap"]
        gain, loss = ("", "") if games is imap else (_lead(games, imap, "own_score"), _lead(imap, games, "score"))
        own = f"{means['success_rate']:.1%} | {means['own_cost']:.1f} | {means['own_score']:.3f} | {gain}"
        click.echo(f"| {name} | {own} | {means['excess_cost']:.1f} | {means['score']:.3f} | {loss} |")


def _train(folder: Path, recipe: str, changes: Mapping[str, Any]) -> Training:
    return train(load_recipe(recipe, changes), folder, threads=1)


def _compare(runs: Path, teams: Mapping[str, str], game: str, count: int, cells: int) -> dict[str, Columns]:
    """Print each team's figures, and its paired lead over IMAP in strict score."""
    tasks = generate_scenarios(count, seed=_TASK_SEED, **_OTHER_GAMES.get(game, {"like": game}))
    click.echo(f"\n{count} tasks: {game}\n\n| team | success | {' | '.join(_DECIMALS)} | ahead of IMAP by |")
    click.echo("|---" * 9 + "|")
    results: dict[str, Columns] = {}
    for name, spec in ({"imap": "imap"} | dict(teams)).items():
        folder = runs / f"games-{game}-{count}" / name
        run = evaluate([spec], tasks, out=folder, exposure_cells=cells)
        with (run.folder / "games.csv").open(encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
        games = results[name] = {key: [float(row[key]) for row in rows] for key in ("success_rate", *_DECIMALS)}
        means = " | ".join(f"{fmean(games[figure]):.{decimals}f}" for figure, decimals in _DECIMALS.items())
        lead = "" if name == "imap" else _lead(games, results["imap"], "score_strict")
        click.echo(f"| {name} | {fmean(games['success_rate']):.2%} | {means} | {lead} |")
    return results


def _one_seat(spec: str, tasks: Sequence[Scenario]) -> Columns:
    """Play each task with one seat among IMAP. The seat changes from task to task."""
    rows = []
    for number, task in enumerate(tasks):
        seat = number % task.num_agents
        game = play(task, [spec if other == seat else "imap" for other in range(task.num_agents)]).metrics()
        team = {name: getattr(game, name) for name in ("success_rate", "excess_cost", "score")}
        rows.append(team | {"own_cost": game.agents[seat].cost, "own_score": game.agents[seat].score})
    return {name: [row[name] for row in rows] for name in rows[0]}


def _lead(ahead: Columns, behind: Columns, figure: str) -> str:
    return with_interval(difference_of(np.array([ahead[figure]]), np.array([behind[figure]])).estimate)


def _error_bars(estimates: Sequence[Estimate]) -> list[list[float]]:
    below = [0 if each.low is None else each.mean - each.low for each in estimates]
    return [below, [0 if each.high is None else each.high - each.mean for each in estimates]]


if __name__ == "__main__":
    run_command(main)
