"""Describes the protocol of `emergent`: what each turn proposes, on average and in one round."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean

import click
from matplotlib.figure import Figure

from calbench_env import Meeting, Propose, Send, generate_scenarios
from calbench_env.rules.game import Round
from calbench_eval import play
from calbench_eval.cli.console import run_command

_COLOURS = {0: "#ffffff", 1: "#fdebd0", 100: "#f5b06b", 1000: "#d55e00", None: "#bbbbbb"}


@click.command(context_settings={"show_default": True})
@click.option("--team", metavar="SPEC", default="emergent")
@click.option("--games", type=click.IntRange(1), default=200)
@click.option("--out", metavar="DIR", type=click.Path(file_okay=False, path_type=Path), default="runs")
def main(team: str, games: int, out: Path) -> None:
    """Print a row of Markdown for each turn of a round, and draw the first round as emergent.png."""
    tasks = generate_scenarios(games, seed=2026, like="varied")
    rounds = [record for task in tasks for record in play(task, team).game.rounds]
    turns = defaultdict(list)
    for record in rounds:
        costs, order, said = _costs(record), record.meeting.participants, _messages(record)
        heard: dict[int, set[int]] = {}
        for sweep, sender, recipient, slots in said:
            cheap = fmean(costs[sender][slot] in (0, 1) for slot in slots)
            row = len(slots), cheap, slots <= heard.get(sender, set()), _slot(record) in slots
            turns[sweep + 1, "ABC"[order.index(sender)], "ABC"[order.index(recipient)]].append(row)
            heard[recipient] = slots
    click.echo(
        "| sweep | message | sent in | slots | that cost the sender at most 1 | all just heard | has the final slot |"
    )
    click.echo("|---" * 7 + "|")
    for (sweep, source, target), rows in sorted(turns.items()):
        count, *shares = map(fmean, zip(*rows, strict=True))
        cells = [f"{len(rows) / len(rounds):.0%}", f"{count:.1f}", *(f"{share:.0%}" for share in shares)]
        click.echo(f"| {sweep} | {source} to {target} | {' | '.join(cells)} |")
    out.mkdir(parents=True, exist_ok=True)
    _draw(rounds[0], out / "emergent.png")


def _slot(record: Round) -> int | None:
    return None if record.outcome is None else record.outcome.slot


def _costs(record: Round) -> dict[int, list[int | None]]:
    """Each participant's cost of each slot. It is None where a meeting is."""
    return {
        agent: [
            0 if item is None else None if isinstance(item, Meeting) else item.cost for item in record.calendars[agent]
        ]
        for agent in record.meeting.participants
    }


def _messages(record: Round) -> list[tuple[int, int, int, set[int]]]:
    """The sweep, sender, recipient and proposed slots of each message."""
    return [
        (
            attempt.sweep,
            attempt.agent,
            action.to[0],
            {each.slot for each in action.statements if isinstance(each, Propose)},
        )
        for attempt in record.attempts
        for action in attempt.actions
        if isinstance(action, Send)
    ]


def _draw(record: Round, path: Path) -> None:
    costs, order, said = _costs(record), record.meeting.participants, _messages(record)
    figure = Figure(figsize=(9, 0.42 * len(said) + 1.2), layout="constrained")
    axes = figure.subplots()
    for row, (_, sender, _, slots) in enumerate(said):
        for slot, cost in enumerate(costs[sender]):
            edge = {"edgecolor": "#0072b2", "linewidth": 2.5} if slot in slots else {"edgecolor": "#dddddd"}
            axes.barh(row, 0.86, 0.8, slot - 0.43, color=_COLOURS[cost], **edge)
            axes.text(slot, row, "" if cost is None else str(cost), ha="center", va="center", fontsize=8)
    names = [f"{'ABC'[order.index(sender)]} to {'ABC'[order.index(recipient)]}" for _, sender, recipient, _ in said]
    axes.set_yticks(range(len(said)), names)
    axes.set(xticks=range(len(costs[order[0]])), xlabel="slot", xlim=(-0.6, len(costs[order[0]]) - 0.4))
    axes.set_title(
        f"Each row is the sender's own costs, with its proposals in blue. All then book slot {_slot(record)}.",
        fontsize=10,
    )
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    run_command(main)
