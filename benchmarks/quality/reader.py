"""Scores the offline reader on labelled sentences, each from agent 0 to agent 1 with 5 agents and 16 slots."""

from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np

from calbench_env import Statement, read_statements
from calbench_env.io.files import read_records
from calbench_env.io.validation import statement_from_json
from calbench_env.metrics.intervals import rate_of
from calbench_eval.cli.console import run_command

_FOLDER = Path(__file__).resolve().parents[2] / "tests" / "fixtures" / "text"
_SETS = ("cases", "chat-held-out", "chat-tuning", "held-out", "held-out-hard", "tuning")


@click.command()
@click.argument("files", nargs=-1, type=click.Path(path_type=Path))
def main(files: tuple[Path, ...]) -> None:
    """Print Markdown. A sentence is right if the reader finds its statements and no others."""
    click.echo("| set | sentences | right | with a false statement | precision | recall |\n" + "|---" * 6 + "|")
    for file in files or [_FOLDER / f"{name}.jsonl" for name in _SETS]:
        pairs = list(_read(file))
        right = rate_of(np.array([[found == meant for found, meant in pairs]], float))
        hits = sum(len(found & meant) for found, meant in pairs)
        precision, recall = (hits / max(1, sum(map(len, side))) for side in zip(*pairs, strict=True))
        click.echo(
            f"| `{file.stem}` | {len(pairs)} | {right.mean:.1%} ({100 * (right.low or 0):.1f} to "
            f"{100 * (right.high or 0):.1f}) | {sum(bool(found - meant) for found, meant in pairs)} | "
            f"{precision:.1%} | {recall:.1%} |"
        )


def _read(file: Path) -> Iterator[tuple[set[Statement], set[Statement]]]:
    for line, case in read_records(file):
        meant = {statement_from_json(data, f"{file}, line {line}") for data in case["statements"]}
        yield set(read_statements(case["text"], num_agents=5, num_slots=16)), meant


if __name__ == "__main__":
    run_command(main)
