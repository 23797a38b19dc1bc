"""Measurements that are stored beside the traces: exposure, reflection and the mediator's figures."""

import json
import os
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter

from calbench_env import InputError
from calbench_env.errors import brief
from calbench_env.exposure.result import Exposure
from calbench_env.io.files import digest, to_line, write_atomically
from calbench_env.traces.files import checksum_holds, with_checksum
from calbench_env.upgrade import ExposureV1
from calbench_eval.results.folder import file_name

_T = TypeVar("_T")
MAX_CHANGE = 3
REFLECTION_FIGURES = ("reflection", "reflection_calibrated")
MEDIATOR = "mediator"
_MEDIATOR_HEADER = {"format": "calbench-mediator", "version": 1}


@dataclass(frozen=True)
class BeliefChange:
    """How far a round moved an observer's belief that a slot of the subject's is taken."""

    round: int
    observer: int
    subject: int
    slot: int
    change: int
    taken: bool
    """Whether the slot was taken at the start of the round."""


@dataclass(frozen=True)
class Reflection:
    asked: tuple[tuple[int, int], ...]
    """Each round and observer that was asked."""
    changes: tuple[BeliefChange, ...]
    """The answers that are not 0."""


def reflection_figures(changes: Iterable[BeliefChange]) -> dict[str, float]:
    towards_truth = [each.change if each.taken else -each.change for each in changes]
    sums = sum(map(abs, towards_truth)), sum(max(0, change) for change in towards_truth)
    return {name: total / MAX_CHANGE for name, total in zip(REFLECTION_FIGURES, sums, strict=True)}


@dataclass(frozen=True)
class Attachment(Generic[_T]):
    """One kind of measurement. That of `traces/TEAM/TASK.jsonl` is stored in `FOLDER/TEAM/TASK.json`."""

    name: str
    version: int
    adapter: TypeAdapter[_T]
    folder: str

    def save(self, root: Path, trace: str, value: _T) -> None:
        path = Path(self._path(root, trace))
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, with_checksum([to_line(self._header(root, trace) | {self.name: value})]))

    def discard(self, root: Path, trace: str) -> None:
        Path(self._path(root, trace)).unlink(missing_ok=True)

    def load(self, root: Path, trace: str) -> _T | None:
        """None if it is missing or damaged, or if it was made from another trace than the one that is there now."""
        if not os.path.exists(path := self._path(root, trace)):
            return None
        header = self._header(root, trace)
        try:
            stored = json.loads(held := Path(path).read_bytes())
            if stored["format"] == header["format"] and stored["version"] != self.version:
                raise InputError(f"{path}: version: this release reads {self.version}, not {brief(stored['version'])}")
            if ("sha256" in stored or self.version > 1) and not checksum_holds(held):
                raise ValueError
            if stored["trace_sha256"] == header["trace_sha256"]:
                return self.adapter.validate_python(stored[self.name])
            warnings.warn(f"{path} was measured on another trace, so it is not used", stacklevel=2)
        except InputError:  # It is a `ValueError` too.
            raise
        except (ValueError, LookupError, TypeError, RecursionError):
            warnings.warn(f"{path} is damaged, so it is not used", stacklevel=2)
        return None

    def _path(self, root: Path, trace: str) -> str:
        return os.path.join(root, self.folder, trace.removeprefix("traces/").removesuffix(".jsonl") + ".json")

    def _header(self, root: Path, trace: str) -> dict[str, object]:
        sha256 = digest([(root / trace).read_bytes()])
        return {"format": f"calbench-{self.name}", "version": self.version, "trace_sha256": sha256}


@dataclass(frozen=True)
class MeasuredExposure:
    """A game's exposure, or the reason why its team of programs has none."""

    exposure: Exposure | None
    note: str | None = None
    seat: int | None = None
    """The seat whose policy the note is about, if that is known."""


EXPOSURE = Attachment("exposure", 2, TypeAdapter(MeasuredExposure), folder="exposure-v2")
EXPOSURE_V1 = Attachment("exposure", 1, TypeAdapter(ExposureV1), folder="exposure")
REFLECTION = Attachment("reflection", 1, TypeAdapter(Reflection), folder="reflection")


def save_mediator(root: Path, row: dict[str, Any]) -> None:
    (root / MEDIATOR).mkdir(exist_ok=True)
    path = root / MEDIATOR / f"{file_name(row['task_id'])}.json"
    write_atomically(path, with_checksum([to_line(_MEDIATOR_HEADER | {"figures": row})]))


def load_mediator(root: Path, task_id: str) -> dict[str, Any] | None:
    """None if the file is missing or damaged. Resuming the run then writes it again."""
    path = root / MEDIATOR / f"{file_name(task_id)}.json"
    held = path.read_bytes() if path.is_file() else b""
    stored = json.loads(held) if checksum_holds(held) else {}
    is_own = stored.items() >= _MEDIATOR_HEADER.items() and stored["figures"]["task_id"] == task_id
    return dict(stored["figures"]) if is_own else None
