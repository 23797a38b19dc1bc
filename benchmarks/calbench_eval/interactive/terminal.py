"""Reads the person's lines and prints the game's. All output is escaped, so no text can control the terminal."""

import io
import shutil
import sys
import textwrap
from collections.abc import Sequence
from contextlib import suppress

import click

from calbench_env.render.text import counted, printable

_WIDEST = 100


def prepare_input() -> None:
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="replace")
    if sys.stdin.isatty():
        with suppress(ImportError):  # Windows has none.
            import readline  # noqa: F401 (it gives `input` arrow keys and a history)


def ask(prompt: str) -> str:
    try:
        line = input(prompt).removeprefix("\ufeff").strip()
    except (EOFError, KeyboardInterrupt):
        show("")
        raise
    if not sys.stdin.isatty():
        show(line)  # A pipe does not echo.
    return line


def say(*paragraphs: str, prefix: str = "") -> None:
    """Print wrapped text, with `prefix` before each of its lines."""
    width = min(shutil.get_terminal_size().columns, _WIDEST) - 1
    for text in paragraphs:
        wrapped = textwrap.wrap(printable(text), max(20, width - len(prefix)), break_on_hyphens=False)
        show(*[prefix + line for line in wrapped or [""]])


def show(*lines: str) -> None:
    """Print lines without wrapping them."""
    for line in lines:
        click.echo(printable(line).rstrip())


def show_table(rows: Sequence[Sequence[object]]) -> None:
    """Align every column to the right but the last, which holds words."""
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    for *cells, words in rows:
        show("".join(f"  {cell:>{width}}" for cell, width in zip(cells, widths, strict=False)) + f"  {words}")


def names(agents: Sequence[int], you: int) -> str:
    """As in "you and agents 2, 3"."""
    others = [agent for agent in agents if agent != you]
    if not others:
        return "you"
    return f"you and {counted('agent', others)}" if you in agents else counted("agent", others)
