"""A run's CSV files, written one game at a time."""

import csv
import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from calbench_env.io.files import with_path
from calbench_eval.results.rows import COLUMNS

_PARTIAL = ".partial"


class CsvFiles:
    """On resuming, rows go to temporary files until these catch up with the old ones, so an interrupt loses none."""

    def __init__(self, folder: Path, backlog: int) -> None:
        """`backlog` is how many games the folder already holds."""
        self._folder = folder
        self._backlog = backlog
        self._published = False
        # games.csv is written last, so after a kill it never has a game that the other files lack.
        self._sizes = dict.fromkeys(reversed(COLUMNS), 0)
        self._files: dict[str, io.FileIO] = {}
        try:
            self._open(_PARTIAL, "w")
            self._write({name: to_csv(columns, [header_of(columns)]) for name, columns in COLUMNS.items()})
        except BaseException:
            self.close()
            raise

    def add(self, lines: Mapping[str, bytes]) -> None:
        """Add one game's lines."""
        self._write(lines)
        self._backlog -= 1
        if self._backlog <= 0:
            self.publish()

    def publish(self) -> None:
        if not self._published:
            for name, file in self._files.items():
                file.close()
                (self._folder / (name + _PARTIAL)).replace(self._folder / name)
            self._published = True
            self._open("", "a")

    def close(self) -> None:
        for name, file in self._files.items():
            file.close()
            (self._folder / (name + _PARTIAL)).unlink(missing_ok=True)

    def _open(self, suffix: str, mode: str) -> None:
        for name in self._sizes:
            self._files[name] = io.FileIO(self._folder / (name + suffix), mode)

    def _write(self, lines: Mapping[str, bytes]) -> None:
        """Write to every file or to none. On a full disk, a cut-off row would look like one with other numbers."""
        try:
            for name, file in self._files.items():
                left = lines.get(name, b"")
                while left:
                    try:
                        left = left[file.write(left) :]
                    except OSError as error:
                        raise with_path(error, self._folder / name) from None
        except BaseException:
            for name, file in self._files.items():
                file.truncate(self._sizes[name])
            raise
        for name, written in lines.items():
            self._sizes[name] += len(written)


def header_of(columns: Sequence[str]) -> dict[str, Any]:
    return {column: column for column in columns}


def to_csv(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([_cells(columns, row) for row in rows])
    return text.getvalue().encode(errors="backslashreplace")


def _cells(columns: Sequence[str], row: Mapping[str, Any]) -> list[object]:
    return [
        value if value is None or type(value) not in _REWRITERS else _REWRITERS[type(value)](value)
        for value in map(row.get, columns)
    ]


@lru_cache(maxsize=256)  # Most text, such as the team's name, is in every row of a game.
def _text_cell(text: str) -> str:
    """Mark text that a spreadsheet would run as a formula."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _tuple_cell(values: tuple[object, ...]) -> str:
    return " ".join(map(str, values))


_REWRITERS: dict[type, Callable[[Any], str]] = {str: _text_cell, tuple: _tuple_cell}
