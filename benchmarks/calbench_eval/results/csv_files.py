"""A run's CSV files, written one game at a time."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from calbench_env.io.files import with_path
from calbench_eval.results.attachments import MeasuredExposure
from calbench_eval.results.rows import COLUMNS, Row, exposure_rows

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
            self._write({name: csv_file(columns, []) for name, columns in COLUMNS.items()})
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


def csv_lines(rows: Mapping[str, list[Row]], exposure: MeasuredExposure | None) -> dict[str, bytes]:
    """One game's lines in each file, for `CsvFiles.add`."""
    every = {**rows, "exposure.csv": exposure_rows(rows["games.csv"][0], exposure)}
    return {name: to_csv(COLUMNS[name], own) for name, own in every.items() if own}


def csv_file(columns: Sequence[str], rows: Iterable[Row]) -> bytes:
    return to_csv(columns, [{column: column for column in columns}, *rows])


def to_csv(columns: Sequence[str], rows: Iterable[Row]) -> bytes:
    """Pandas' writer would turn a column of integers with a gap into floats, and is slow for one game's rows."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [_text(value) if type(value) in (str, tuple) else value for value in map(row.get, columns)] for row in rows
    )
    return text.getvalue().encode(errors="backslashreplace")


@lru_cache(maxsize=256)  # Most text, such as the team's name, is in every row of a game.
def _text(value: str | tuple[object, ...]) -> str:
    """Join a tuple with spaces, and mark text that a spreadsheet would run as a formula."""
    if isinstance(value, tuple):
        return " ".join(map(str, value))
    return "'" + value if value.lstrip().startswith(("=", "+", "-", "@")) else value
