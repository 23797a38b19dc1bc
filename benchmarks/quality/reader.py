"""Scores a reader on files of labelled sentences, each from agent 0 to agent 1 with 5 agents and 16 slots."""

from collections.abc import Iterator
from pathlib import Path

import click

from calbench_agents.llm.errors import CallError
from calbench_env import Message, Statement, read_statements
from calbench_env.io.action_json import statement_from_json
from calbench_env.io.json_files import read_records
from calbench_env.metrics.intervals import wilson_interval
from calbench_eval.cli.errors import errors_name_flags, run_command
from calbench_eval.readers.choice import DEFAULT_READER, Reader, choose_reader
from calbench_eval.readers.judge import judge_message

_SETS = Path(__file__).resolve().parents[2] / "tests" / "fixtures" / "text"
_AGENTS, _SLOTS = 5, 16


@click.command(context_settings={"show_default": True})
@click.argument("files", nargs=-1, type=click.Path(path_type=Path))
@click.option("--reader", metavar="NAME", default=DEFAULT_READER, help="rules, rules-v1, llm:MODEL or llm:FILE.toml.")
@click.option("--base-url", metavar="URL", help="The judge's server. Its calls are not journalled here.")
def main(files: tuple[Path, ...], reader: str, base_url: str | None) -> None:
    """Print Markdown. A sentence is right if the reader finds its statements and no others."""
    with errors_name_flags():
        chosen = choose_reader(reader, {"base_url": base_url})
    if chosen.whole_rounds:
        raise click.UsageError("--reader: these sets are single messages, so they cannot score a judge of whole rounds")
    click.echo("| set | sentences | right | with a false statement | precision | recall |\n" + "|---" * 6 + "|")
    for file in files or sorted({*_SETS.glob("*.jsonl")} - {*_SETS.glob("talk-*")}, key=lambda path: path.stem):
        pairs = list(_read(chosen, file))
        right = wilson_interval([found == meant for found, meant in pairs])
        hits = sum(len(found & meant) for found, meant in pairs)
        precision, recall = (hits / max(1, sum(map(len, side))) for side in zip(*pairs, strict=True))
        click.echo(
            f"| `{file.stem}` | {len(pairs)} | {right.mean:.1%} ({100 * (right.low or 0):.1f} to "
            f"{100 * (right.high or 0):.1f}) | {sum(bool(found - meant) for found, meant in pairs)} | "
            f"{precision:.1%} | {recall:.1%} |"
        )


def _read(reader: Reader, file: Path) -> Iterator[tuple[set[Statement], set[Statement]]]:
    for line, case in read_records(file):
        meant = {statement_from_json(data, f"{file}, line {line}") for data in case["statements"]}
        yield set(_statements(reader, case["text"])), meant


def _statements(reader: Reader, text: str) -> tuple[Statement, ...]:
    if (model := reader.judge) is None:
        return read_statements(text, num_agents=_AGENTS, num_slots=_SLOTS, reader=reader.name) if reader.name else ()
    try:
        return judge_message([Message(0, (1,), (), text)], 0, _AGENTS, _SLOTS, lambda _, chat: model.complete(chat))
    except CallError as error:
        raise click.ClickException(f"{text!r}: {error}") from None


if __name__ == "__main__":
    run_command(main)
