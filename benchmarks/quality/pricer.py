"""Scores the pricer of free text on files of labelled messages from agent 1 to agent 0, with 5 agents and 16 slots."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from calbench_env.io.files import read_records
from calbench_env.metrics.leakage import FULL_LEAK, PROPOSAL_LEAK, UNIT, price_message
from calbench_env.rules.player import Message
from calbench_eval.cli.console import run_command

_SETS = Path(__file__).resolve().parents[2] / "tests" / "fixtures" / "text"
_NAMES = ("talk-cases", "talk-tuning", "talk-held-out", "reply-cases", "replies-tuning", "conversations-held-out")
_AGENTS, _SLOTS = 5, 16
Case = Mapping[str, Any]


@click.command()
@click.argument("files", nargs=-1, type=click.Path(path_type=Path))
def main(files: tuple[Path, ...]) -> None:
    """Print totals as Markdown, and split a held-out set by kind. Each slot counts once, at its largest leak."""
    click.echo("| set | messages | priced exactly | charged over labelled | share undercharged |")
    click.echo("|---" * 5 + "|")
    for file in files or [_SETS / f"{name}.jsonl" for name in _NAMES]:
        cases = [case for _, case in read_records(file)]
        if not cases:
            raise click.ClickException(f"{file} has no messages")
        click.echo(_row(f"`{file.stem}`", cases))
        if "held-out" in file.stem:
            for kind in sorted({case["kind"] for case in cases if "kind" in case}):
                click.echo(_row(f"- {kind}", [case for case in cases if case.get("kind") == kind]))


def _row(name: str, cases: Sequence[Case]) -> str:
    pairs = [(_labelled(case), _priced(case)) for case in cases]
    exact = sum(labelled == priced for labelled, priced in pairs) / len(pairs)
    slots = [slot for pair in pairs for slot in zip(*pair, strict=True)]
    due, charged = (sum(leaks) / UNIT for leaks in zip(*slots, strict=True))
    missed = sum(max(0, labelled - priced) for labelled, priced in slots) / UNIT
    return f"| {name} | {len(cases)} | {exact:.1%} | {charged:.2f} / {due:.2f} | {missed / due if due else 0:.1%} |"


def _labelled(case: Case) -> list[int]:
    leaks = dict.fromkeys(case.get("offered", ()), PROPOSAL_LEAK) | dict.fromkeys(case["told"], FULL_LEAK)
    return [leaks.get(slot, 0) for slot in range(_SLOTS)]


def _priced(case: Case) -> list[int]:
    before = case.get("before", [])
    said = [*([{"sender": 0, "text": before}] if isinstance(before, str) else before), {**case, "sender": 1}]
    messages = [Message(each["sender"], (1 - each["sender"],), (), each["text"]) for each in said]
    leaks = price_message([messages], len(messages) - 1, 0, _AGENTS, _SLOTS)
    return [max(leaks.get((subject, slot), 0) for subject in range(_AGENTS)) for slot in range(_SLOTS)]


if __name__ == "__main__":
    run_command(main)
