"""Scores how scripted teammates understand labelled replies, each from agent 1 to agent 0. Prints Markdown."""

from collections.abc import Mapping
from dataclasses import replace
from math import inf
from pathlib import Path
from typing import Any

import click

from calbench_agents import answers, confirmed, with_text_read
from calbench_env import Message, generate_scenarios
from calbench_env.io.files import read_records
from calbench_env.rules.game import Game

_SETS = Path(__file__).resolve().parents[2] / "tests" / "fixtures" / "text"
RIGHT, UNREAD, MISREAD = "right", "partly unread", "misread"

_START = Game(generate_scenarios(1, seed=0, like="varied")[0]).view(0)
_VIEW = _START._replace(meeting=replace(_START.meeting, participants=(0, 1), speaker_order=()))


def verdict(case: Mapping[str, Any]) -> str:
    """A reply is right if agent 0 takes each `can` slot as possible, and each `avoid` slot as worse than them all.

    It is misread if it takes a slot the other way, or takes the wrong one as confirmed.
    """
    before = case["before"] if isinstance(case["before"], list) else [{"sender": 0, "text": case["before"]}]
    said = [*before, {"sender": 1, "text": case["text"]}]
    messages = tuple(Message(each["sender"], (1 - each["sender"],), (), each["text"]) for each in said)
    view = with_text_read(_VIEW._replace(messages=messages))
    costs = {slot: inf if cost is None else cost for slot, cost in answers(view, 1).items()}
    can, avoid = ([costs.get(slot) for slot in case.get(key) or ()] for key in ("can", "avoid"))
    dearest = max((cost for cost in can if cost is not None), default=0)
    chosen, meant = confirmed(view._replace(messages=view.messages[-1:])), case.get("confirms")
    if isinstance(meant, list):  # Of one slot, or of none.
        meant = next(iter(meant), None)
    if dearest == inf or any(cost is not None and cost <= dearest for cost in avoid):
        return MISREAD
    if chosen is not None and chosen not in (meant, *(case.get("can") or ())):
        return MISREAD
    return UNREAD if None in (*can, *avoid) or meant not in (None, chosen) else RIGHT


@click.command()
@click.argument("files", nargs=-1, type=click.Path(exists=True, path_type=Path))
def main(files: tuple[Path, ...]) -> None:
    """Print how many replies of each file are understood."""
    click.echo(f"| set | replies | {RIGHT} | {UNREAD} | {MISREAD} |\n" + "|---" * 5 + "|")
    for file in files or [*sorted(_SETS.glob("conversations-*.jsonl")), _SETS / "reply-cases.jsonl"]:
        verdicts = [verdict(case) for _, case in read_records(file)]
        counts = " | ".join(str(verdicts.count(kind)) for kind in (RIGHT, UNREAD, MISREAD))
        click.echo(f"| `{file.stem}` | {len(verdicts)} | {counts} |")


if __name__ == "__main__":
    main()
