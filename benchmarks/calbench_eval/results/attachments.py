"""Measurements that are made after a game and stored beside its trace, such as its exposure."""

import json
import os
import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import TypeAdapter

from calbench_env import InputError
from calbench_env.errors import brief
from calbench_env.exposure.result import Exposure
from calbench_env.io.files import write_atomically
from calbench_env.io.hashing import digest
from calbench_env.io.json_files import to_line
from calbench_eval.results.reflection import Reflection

_T = TypeVar("_T")


@dataclass(frozen=True)
class Attachment(Generic[_T]):
    """One kind of measurement. That of `traces/TEAM/TASK.jsonl` is stored in `NAME/TEAM/TASK.json`."""

    name: str
    version: int
    kind: type[_T]

    def save(self, root: Path, trace: str, value: _T) -> None:
        path = Path(self._path(root, trace))
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, [to_line(self._header(root, trace) | {self.name: value})])

    def load(self, root: Path, trace: str) -> _T | None:
        """None if it is missing or damaged, or if it was made from another trace than the one that is there now."""
        if not os.path.exists(path := self._path(root, trace)):
            return None
        header = self._header(root, trace)
        try:
            stored = json.loads(Path(path).read_bytes())
            if stored["format"] == header["format"] and stored["version"] != self.version:
                raise InputError(f"{path}: version: this release reads {self.version}, not {brief(stored['version'])}")
            if stored["trace_sha256"] == header["trace_sha256"]:
                return self._adapter.validate_python(stored[self.name])
            warnings.warn(f"{path} was measured on another trace, so it is not used", stacklevel=2)
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, RecursionError):
            warnings.warn(f"{path} is damaged, so it is not used", stacklevel=2)
        return None

    @cached_property
    def _adapter(self) -> TypeAdapter[_T]:
        return TypeAdapter(self.kind)

    def _path(self, root: Path, trace: str) -> str:
        return os.path.join(root, self.name, trace.removeprefix("traces/").removesuffix(".jsonl") + ".json")

    def _header(self, root: Path, trace: str) -> dict[str, object]:
        sha256 = digest([(root / trace).read_bytes()])
        return {"format": f"calbench-{self.name}", "version": self.version, "trace_sha256": sha256}


EXPOSURE = Attachment("exposure", 1, Exposure)
REFLECTION = Attachment("reflection", 1, Reflection)
