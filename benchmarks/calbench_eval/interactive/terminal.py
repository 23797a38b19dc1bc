"""Reads the person's lines and prints the game's, in a terminal or through pipes."""

import io
import shutil
import sys
import textwrap
from contextlib import suppress

import click

from calbench_env.render.text import printable

_WIDEST = 100


class Terminal:
    """All that it prints is escaped, so no message, label or task's name can control the terminal."""

    def __init__(self) -> None:
        self._typed = sys.stdin.isatty()
        if isinstance(sys.stdin, io.TextIOWrapper):
            sys.stdin.reconfigure(errors="replace")
        if self._typed:
            with suppress(ImportError):  # Windows has none.
                import readline  # noqa: F401 (it gives `input` arrow keys and a history)

    def say(self, *paragraphs: str, prefix: str = "") -> None:
        """Print wrapped text, with `prefix` before each of its lines."""
        width = min(shutil.get_terminal_size().columns, _WIDEST) - 1
        for text in paragraphs:
            wrapped = textwrap.wrap(printable(text), max(20, width - len(prefix)), break_on_hyphens=False)
            self.show(*[prefix + line for line in wrapped or [""]])

    def show(self, *lines: str) -> None:
        """Print lines as they are, such as a table's."""
        for line in lines:
            click.echo(printable(line).rstrip())

    def ask(self, prompt: str) -> str:
        try:
            line = input(prompt).removeprefix("\ufeff").strip()
        except (EOFError, KeyboardInterrupt):
            click.echo()
            raise
        if not self._typed:
            click.echo(printable(line))  # A pipe does not echo.
        return line
