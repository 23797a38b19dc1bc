"""Measures trained networks on fresh tasks. Each command prints Markdown. Training and games are kept, and resume.

After a change to the trainer, give a new `--runs`.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click
import numpy as np
import pandas as pd
from paired import with_interval

from calbench_agents.baselines import BASELINES, Imap
from calbench_env import Cost, Send, View, generate_scenarios
from calbench_env.metrics.intervals import difference_of
from calbench_eval import evaluate, play
from calbench_eval.cli.console import run_command

_VARIED: dict[str, Any] = {"costs": "varied", "density_choices": [0.6, 0.8, 1.0]}
KINDS: dict[str, dict[str, Any]] = {
    "varied": {"like": "varied"},
    "uniform": {"like": "uniform"},
    "blocked": {"like": "blocked"},
    "meetings-of-4": _VARIED | {"meeting_size": 4},
    "24-slots-7-agents": _VARIED | {"num_slots": 24, "num_agents": 7},
}
_FORMATS = {"success_rate": ".2%", "excess_cost": ".1f", "messages": ".1f", "vps": ".1f", "exposure": ".0f"}
_FORMATS |= {"score": ".3f", "score_strict": ".3f"}
_SHIPPED = ("emergent", "learned")
_SELFISH = (
    "script-among-imap",
    "selfish-among-imap",
    "liar-among-imap",
    "selfish-among-sieve",
    "selfish-among-emergent",
)
_SHORT_RUN = {"steps": 200_000, "envs": 64, "critic_first": 20_000, "learning_rate": 2e-3, "batch_size": 512}


class ThreeCheapest(Imap):
    """Leads as IMAP does, but names only its three cheapest slots when it is asked."""

    def replies(self, view: View) -> list[Send]:
        open_slots = sorted((cost, slot) for slot, cost in enumerate(view.clearing_costs()) if cost is not None)
        cheapest = [Cost(slot, cost) for cost, slot in open_slots[:3]]
        return [Send(reply.to, cheapest) for reply in super().replies(view)]


class Experiment:
    def __init__(self, runs: Path, games: int, seed: int) -> None:
        self.runs, self.games, self.seed = runs, games, seed

    def train(self, name: str, recipe: str, changes: Mapping[str, Any]) -> str:
        """Return the SPEC of the weights."""
        from calbench_training import load_recipe, train

        run = train(load_recipe(recipe, changes), self.runs / name, threads=1)
        click.echo(f"{name}: {run.seconds / 60:.1f} minutes of training")
        return run.team

    def teams(self, teams: Mapping[str, str], kind: str, cells: int) -> dict[str, pd.DataFrame]:
        """Print the figures of teams of one policy each, and their paired leads over IMAP."""
        tasks, results = generate_scenarios(self.games, seed=self.seed, **KINDS[kind]), {}
        _row(kind, *_FORMATS, "lead in score", "lead in strict score", heading=True)
        for name, spec in ({"imap": "imap"} | dict(teams)).items():
            folder = self.runs / f"{kind}-{self.games}-{self.seed}-{cells}" / quote(name, safe="")
            games = results[name] = pd.read_csv(
                evaluate([spec], tasks, out=folder, exposure_cells=cells).folder / "games.csv"
            )
            means = [format(games[figure].mean(), style) for figure, style in _FORMATS.items()]
            _row(name, *means, *(_lead(games, results["imap"], figure) for figure in ("score", "score_strict")))
        return results

    def seat(self, spec: str, among: str, kind: str = "varied") -> pd.DataFrame:
        """Play each task with the policy in one seat, which changes from task to task."""
        rows = []
        for number, task in enumerate(generate_scenarios(self.games, seed=self.seed, **KINDS[kind])):
            seat = task.attendees[number % len(task.attendees)]
            game = play(task, [spec if other == seat else among for other in range(task.num_agents)]).metrics()
            own = {f"own_{name}": getattr(game.agents[seat], name) for name in ("scheduled", "meetings", "score")}
            rows.append(own | {"seat": seat, "excess_cost": game.excess_cost, "score": game.score})
        return pd.DataFrame(rows)


@click.group(context_settings={"show_default": True})
@click.option("--runs", type=click.Path(file_okay=False, path_type=Path), default="runs/networks")
@click.option("--games", type=click.IntRange(2), default=1000, help="Tasks of each kind.")
@click.option("--seed", type=click.IntRange(0), default=2027, help="Of the tasks. Choose weights on another seed.")
@click.pass_context
def main(context: click.Context, runs: Path, games: int, seed: int) -> None:
    """Measure trained networks."""
    context.obj = Experiment(runs, games, seed)


@main.command()
@click.option("--team", "teams", metavar="SPEC", multiple=True, default=_SHIPPED)
@click.option("--kind", "names", type=click.Choice(list(KINDS)), multiple=True, default=list(KINDS))
@click.option("--cells", type=click.IntRange(1), default=10, help="The sample for exposure.")
@click.pass_obj
def kinds(experiment: Experiment, teams: Sequence[str], names: Sequence[str], cells: int) -> None:
    """Compare teams with IMAP, in several kinds of game."""
    for kind in names:
        experiment.teams({team: team for team in teams}, kind, cells)


@main.command()
@click.option("--team", "teams", metavar="SPEC", multiple=True, default=_SHIPPED)
@click.option("--among", metavar="SPEC", multiple=True, default=[*BASELINES, "held-out"])
@click.option("--kind", "names", type=click.Choice(list(KINDS)), multiple=True, default=list(KINDS)[:3])
@click.pass_obj
def partners(experiment: Experiment, teams: Sequence[str], among: Sequence[str], names: Sequence[str]) -> None:
    """Give one seat among partners the share of its own meetings that are scheduled, and the team's excess cost."""
    _row("seat", "among", *names, heading=True)
    for team in teams:
        for others in among:
            results = [experiment.seat(team, others, kind) for kind in names]
            _row(team, others, *(f"{_success(games)}, {games['excess_cost'].mean():.1f}" for games in results))


@main.command()
@click.argument("numbers", type=click.IntRange(0), nargs=-1)
@click.option("--recipe", default="selfplay")
@click.option("--information-price", type=float, help="Also train each seed at this price, and compare the two.")
@click.option("--cells", type=click.IntRange(1), default=5, help="The sample for exposure.")
@click.pass_obj
def seeds(
    experiment: Experiment, numbers: Sequence[int], recipe: str, information_price: float | None, cells: int
) -> None:
    """Train a recipe with these seeds, by default 0 to 7, and compare each with IMAP."""
    for seed in numbers or range(8):
        variants: dict[str, dict[str, Any]] = {f"{recipe}-{seed}": {}}
        if information_price is not None:
            turns = {"information_price": information_price}
            variants[f"{recipe}-{seed}-price-{information_price:g}"] = {"turns": turns}
        teams = {name: experiment.train(name, recipe, {"seed": seed} | each) for name, each in variants.items()}
        _, ours, *others = experiment.teams(teams, "varied", cells).values()
        for other in others:
            click.echo(f"\nThe recipe's own price gains {_lead(ours, other, 'score_strict')} in strict score.")


@main.command()
@click.argument("names", type=click.Choice(_SELFISH), nargs=-1)
@click.pass_obj
def selfish(experiment: Experiment, names: Sequence[str]) -> None:
    """Compare a selfish seat among a team with the team's own policy in that seat. Seats 0 to 2 lead some meetings."""
    _row("seat", "success", "it gains", "in seats 3 and 4", "the team loses", heading=True)
    for name in names or _SELFISH:
        team = name.partition("-among-")[2]
        ours, theirs = experiment.seat(_selfish_seat(experiment, name), team), experiment.seat(team, team)
        follows = ours["seat"] > 2
        gains = _lead(ours, theirs, "own_score"), _lead(ours[follows], theirs[follows], "own_score")
        _row(name, _success(ours), *gains, _lead(theirs, ours, "score"))


def _selfish_seat(experiment: Experiment, name: str) -> str:
    kind, _, team = name.partition("-among-")
    if kind == "script":
        return f"{__file__}:{ThreeCheapest.__name__}"
    changes: dict[str, Any] = {"teammates": team}
    if kind == "liar":
        changes["env"] = {"truthful": False}
    if team != "imap":  # These teammates run in Python, so the run is short, and starts from weights that can play.
        changes |= {"imitation": {"teacher": "none"}, "ppo": _SHORT_RUN, "evaluation": {"games": 20, "times": 2}}
    if team == "sieve":
        changes["start_from"] = _selfish_seat(experiment, "selfish-among-imap")
    if team == "emergent":
        changes["start_from"] = team
    return experiment.train(name, "selfish", changes)


def _row(*cells: str, heading: bool = False) -> None:
    row = f"| {' | '.join(cells)} |"
    click.echo(f"\n{row}\n{'|---' * len(cells)}|" if heading else row)


def _success(games: pd.DataFrame) -> str:
    return f"{games['own_scheduled'].sum() / games['own_meetings'].sum():.2%}"


def _lead(ahead: pd.DataFrame, behind: pd.DataFrame, figure: str) -> str:
    if ahead is behind:
        return ""
    return with_interval(difference_of(np.array([ahead[figure]]), np.array([behind[figure]])).estimate)


if __name__ == "__main__":
    run_command(main)
