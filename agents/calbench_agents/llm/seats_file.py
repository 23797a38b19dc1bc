"""A TOML file that gives each seat its own settings. Those at the top hold for every seat."""

import re
from pathlib import Path
from typing import Any

from calbench_env.errors import InputError, brief
from calbench_env.jsonfiles import read_toml

FORMAT_VERSION = 1

Table = dict[str, Any]


def read_seats(path: Path) -> tuple[Table, dict[int, Table]]:
    """The shared settings, and those of each seat that has some of its own."""
    shared = read_toml(path, FORMAT_VERSION)
    shared.pop("version", None)
    if names := shared.keys() & {"seat", "agent", "agents"}:
        raise InputError(f"{path}: {min(names)}: unknown setting; did you mean 'seats'?")
    tables = shared.pop("seats", {})
    if not isinstance(tables, dict):
        raise InputError(f"{path}: seats: should be tables such as [seats.0]")
    for seat, table in tables.items():
        if not re.fullmatch(r"0|[1-9][0-9]{0,5}", seat) or not isinstance(table, dict):
            raise InputError(f"{path}: seats: should be tables named by number, such as [seats.0], got {brief(seat)}")
    for table in (shared, *tables.values()):
        if isinstance(table.get("prompts"), str):
            table["prompts"] = path.parent / Path(table["prompts"]).expanduser()
    return shared, {int(seat): table for seat, table in tables.items()}
