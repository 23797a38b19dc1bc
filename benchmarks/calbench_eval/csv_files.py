"""A run's CSV files, written as the games come."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from calbench_eval.rows import COLUMNS


class CsvFiles:
    """The new files stand aside until they have caught up with the old, so an interrupt never shortens them."""

    def __init__(self, folder: Path, backlog: int) -> None:
        """`backlog` is how many games the folder already holds."""
        self._folder = folder
        self._backlog = backlog
        self._stack = ExitStack()
        self._open(".partial", "wb")
        self._write({name: [header_of(columns)] for name, columns in COLUMNS.items()})
        self._published = False

    def add(self, rows: Mapping[str, list[dict[str, Any]]]) -> None:
        """Add one game's rows."""
        self._write(rows)
        self._backlog -= 1
        if self._backlog <= 0:
            self.publish()

    def publish(self) -> None:
        if not self._published:
            self.close()
            for name in COLUMNS:
                (self._folder / f"{name}.partial").replace(self._folder / name)
            self._open("", "ab")
            self._published = True

    def close(self) -> None:
        self._stack.close()

    def _open(self, suffix: str, mode: str) -> None:
        self._files = {name: self._stack.enter_context((self._folder / (name + suffix)).open(mode)) for name in COLUMNS}

    def _write(self, rows: Mapping[str, list[dict[str, Any]]]) -> None:
        for name, file in self._files.items():
            if rows[name]:
                file.write(to_csv(COLUMNS[name], rows[name]))
                file.flush()


def header_of(columns: Sequence[str]) -> dict[str, Any]:
    return {column: column for column in columns}


def to_csv(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([[_cell(row.get(column)) for column in columns] for row in rows])
    return text.getvalue().encode(errors="backslashreplace")


def _cell(value: object) -> object:
    if type(value) is tuple:
        return " ".join(map(str, value))
    # A spreadsheet would run such text as a formula.
    if type(value) is str and value.lstrip().startswith(("=", "+", "-", "@")):
        return "'" + value
    return value
