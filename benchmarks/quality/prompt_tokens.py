"""Counts the tokens that each version of the prompts takes on `standard`, with IMAP's turns as the replies.

It needs the extra `trl`, and downloads one tokenizer.
"""

import json
import tempfile
from pathlib import Path

import click

from calbench_env import load_suite
from calbench_env.settings import PROMPT_VERSIONS
from calbench_eval import evaluate, export
from calbench_eval.cli.console import run_command

FRAMING = 5
"""The tokens that a chat template adds to each message."""


@click.command(context_settings={"show_default": True})
@click.option("--tokenizer", "name", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="A model on the Hub.")
def main(name: str) -> None:
    """Print the prompt tokens of all the calls of a game, and the length of the longest chat."""
    from transformers import AutoTokenizer

    tokenizer, tasks = AutoTokenizer.from_pretrained(name), load_suite("standard")
    click.echo("| replies | prompts | prompt tokens a game | against version 1 | longest chat |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        run, file = evaluate(["imap"], tasks, out=Path(folder, "run"), exposure=False), Path(folder, "chats.jsonl")
        for replies, statements in (("statements", True), ("words", False)):
            totals = []
            for version in PROMPT_VERSIONS:
                export(run.folder, out=file, force=True, prompt_version=version, statements=statements)
                total = longest = 0
                for line in file.read_text().splitlines():
                    length = 0
                    for message in json.loads(line)["messages"]:
                        total += length * (message["role"] == "assistant")  # Each call sends the whole chat so far.
                        length += len(tokenizer.encode(message["content"])) + FRAMING
                    longest = max(longest, length)
                totals.append(total)
                change = f"{total / totals[0] - 1:.0%}" if len(totals) > 1 else ""
                click.echo(f"| {replies} | {version} | {total / len(tasks):,.0f} | {change} | {longest:,} |")


if __name__ == "__main__":
    run_command(main)
