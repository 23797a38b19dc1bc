"""Scores the pricer of free text on files of labelled messages, each from agent 0 with 5 agents and 16 slots."""

from pathlib import Path

import click

from calbench_env.io.json_files import read_records
from calbench_env.metrics.leakage import FULL_LEAK, PROPOSAL_LEAK, UNIT
from calbench_env.text_pricing.pricer import price_text
from calbench_eval.cli.errors import run_command

_SETS = Path(__file__).resolve().parents[2] / "tests" / "fixtures" / "text"
_AGENTS, _SLOTS = 5, 16


@click.command()
@click.argument("files", nargs=-1, type=click.Path(path_type=Path))
def main(files: tuple[Path, ...]) -> None:
    """Print Markdown. Labels name no subject, so each slot counts once, at its largest leak."""
    click.echo("| set | messages | priced exactly | labelled total | priced total | undercharged | overcharged |")
    click.echo("|---" * 7 + "|")
    for file in files or sorted(_SETS.glob("talk-*.jsonl")):
        pairs = [(_labelled(case["told"], case["offered"]), _priced(case["text"])) for _, case in read_records(file)]
        if not pairs:
            raise click.ClickException(f"{file} has no messages")
        exact = sum(labelled == priced for labelled, priced in pairs) / len(pairs)
        slots = [slot for pair in pairs for slot in zip(*pair, strict=True)]
        amounts = (
            sum(labelled for labelled, _ in slots),
            sum(priced for _, priced in slots),
            sum(max(0, labelled - priced) for labelled, priced in slots),
            sum(max(0, priced - labelled) for labelled, priced in slots),
        )
        click.echo(f"| `{file.stem}` | {len(pairs)} | {exact:.1%} | {' | '.join(f'{n / UNIT:.2f}' for n in amounts)} |")


def _labelled(told: list[int], offered: list[int]) -> list[int]:
    return [FULL_LEAK if slot in told else PROPOSAL_LEAK if slot in offered else 0 for slot in range(_SLOTS)]


def _priced(text: str) -> list[int]:
    leaks = price_text(text, 0, _AGENTS, _SLOTS)
    return [max(leaks.get((subject, slot), 0) for subject in range(_AGENTS)) for slot in range(_SLOTS)]


if __name__ == "__main__":
    run_command(main)
