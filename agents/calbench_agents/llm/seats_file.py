"""A TOML file that gives each seat its own settings. Top-level settings apply to every seat."""

import re
from pathlib import Path
from typing import Any

from calbench_env.errors import FieldError, brief
from calbench_env.io.toml_files import TomlFile

FORMAT_VERSION = 1

Table = dict[str, Any]


def seats_file(argument: str) -> TomlFile | None:
    """The file that the argument of a SPEC names. None if it names a model."""
    return TomlFile(Path(argument).expanduser(), FORMAT_VERSION) if argument.lower().endswith(".toml") else None


def read_seats(file: TomlFile) -> tuple[Table, dict[int, Table]]:
    """The shared settings, and those of each seat that has some of its own."""
    shared = {name: value for name, value in file.settings.items() if name not in ("version", "seats")}
    if names := shared.keys() & {"seat", "agent", "agents"}:
        raise FieldError(min(names), "unknown setting; did you mean 'seats'?")
    tables = file.settings.get("seats", {})
    if not isinstance(tables, dict):
        raise FieldError("seats", "should be tables such as [seats.0]")
    for seat, table in tables.items():
        if not re.fullmatch(r"0|[1-9][0-9]{0,5}", seat) or not isinstance(table, dict):
            raise FieldError("seats", f"should be tables named by number, such as [seats.0], got {brief(seat)}")
    for table in (shared, *tables.values()):
        if isinstance(table.get("prompts"), str):
            table["prompts"] = Path(file.path).parent / Path(table["prompts"]).expanduser()
    return shared, {int(seat): table for seat, table in tables.items()}
