"""Describes the protocol of `emergent`: what it says in each kind of game, and a picture of one round."""

from pathlib import Path
from statistics import fmean

import click
from matplotlib.figure import Figure
from networks import KINDS

from calbench_env import Confirm, Cost, Errand, Move, Send, generate_scenarios
from calbench_env.rules.game import Round
from calbench_eval import play
from calbench_eval.cli.console import run_command

_COLOURS = {0: "#ffffff", 1: "#fdebd0", 100: "#f5b06b", 1000: "#d55e00", None: "#bbbbbb"}
_ROWS = 6  # The picture is of the first round in which so many turns confirm a slot.


@click.command(context_settings={"show_default": True})
@click.option("--team", metavar="SPEC", default="emergent")
@click.option("--games", type=click.IntRange(1), default=200)
@click.option("--out", metavar="DIR", type=click.Path(file_okay=False, path_type=Path), default="runs")
def main(team: str, games: int, out: Path) -> None:
    """Print a row of Markdown for each kind of game, and draw a round with varied costs as emergent.png."""
    click.echo("| game | messages a round | rounds with a cost | rounds with a move |\n|---|---|---|---|")
    played = {}
    for kind, settings in KINDS.items():
        tasks = generate_scenarios(games, seed=2027, **settings)
        rounds = played[kind] = [record for task in tasks for record in play(task, team).game.rounds]
        sends = [[send for _, send in _sends(record)] for record in rounds]
        said = [{type(each) for send in messages for each in send.statements} for messages in sends]
        shares = [f"{fmean(statement in each for each in said):.1%}" for statement in (Cost, Move)]
        click.echo(f"| {kind} | {fmean(map(len, sends)):.1f} | {' | '.join(shares)} |")
    out.mkdir(parents=True, exist_ok=True)
    _draw(next(record for record in played["varied"] if len(_confirms(record)) == _ROWS), out / "emergent.png")


def _sends(record: Round) -> list[tuple[int, Send]]:
    return [(turn.agent, action) for turn in record.attempts for action in turn.actions if isinstance(action, Send)]


def _confirms(record: Round) -> list[tuple[int, int, int]]:
    """The sender, recipient and slot of each `Confirm`."""
    sends = _sends(record)
    return [
        (agent, send.to[0], each.slot) for agent, send in sends for each in send.statements if type(each) is Confirm
    ]


def _draw(record: Round, path: Path) -> None:
    names, said = dict(zip(record.meeting.participants, "ABC", strict=True)), _confirms(record)
    figure = Figure(figsize=(9, 0.42 * len(said) + 1.2), layout="constrained")
    axes = figure.subplots()
    for row, (sender, _, confirmed) in enumerate(said):
        for slot, item in enumerate(record.calendars[sender]):
            cost = 0 if item is None else item.cost if isinstance(item, Errand) else None
            edge = {"edgecolor": "#0072b2", "linewidth": 3} if slot == confirmed else {"edgecolor": "#dddddd"}
            axes.barh(row, 0.86, 0.8, slot - 0.43, color=_COLOURS[cost], **edge)
            axes.text(slot, row, "" if cost is None else str(cost), ha="center", va="center", fontsize=8)
    slots = len(record.calendars[0])
    axes.set_yticks(range(len(said)), [f"{names[sender]} to {names[recipient]}" for sender, recipient, _ in said])
    axes.set(xticks=range(slots), xlabel="slot", xlim=(-0.6, slots - 0.4))
    axes.set_title("Each row is the sender's own costs, with the slot that it confirms in blue.", fontsize=10)
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    run_command(main)
