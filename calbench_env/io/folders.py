"""A folder that belongs to one run, so that the same command resumes there and no other can spoil it."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from calbench_env.errors import FieldError, brief
from calbench_env.io.files import write_atomically
from calbench_env.io.json_files import read_records
from calbench_env.version import __version__

_LOCK = ".lock"


@dataclass(frozen=True)
class FolderFormat:
    name: str
    version: int
    manifest: str
    """The name of the file that says which run the folder holds."""
    noun: str
    optional: tuple[str, ...] = ()
    """Keys of an identity that a folder of this version may lack. It is then taken to agree."""

    @contextmanager
    def claim(self, folder: Path, identity: dict[str, Any], **notes: Any) -> Iterator[dict[str, Any] | None]:
        """Take a folder that is new, empty or this run's own, and hold it against other processes.

        Gives the manifest that was there, or None for a new run, whose manifest gets `notes` and `identity`.
        """
        self.require_ours(folder, identity)  # Before the lock, which would leave a file in a stranger's folder.
        folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            try:
                stack.enter_context(FileLock(folder.absolute() / _LOCK, timeout=0))
            except Timeout:
                raise FieldError("out", f"{folder} is in use by a run that is still going") from None
            stored = self.require_ours(folder, identity)
            if stored is None:
                manifest = {"format": self.name, "version": self.version, "package_version": __version__}
                text = json.dumps(manifest | notes | identity, indent=2)
                write_atomically(folder / self.manifest, [text.encode(), b"\n"])
            yield stored

    def read(self, folder: Path) -> dict[str, Any]:
        """The manifest, whichever run's it is."""
        manifest = folder / self.manifest
        stored: dict[str, Any] = next((record for _, record in read_records(manifest)), {})
        if stored.get("format") != self.name:
            raise FieldError("", f"{manifest} is not from a CalBench {self.noun}")
        if stored.get("version") != self.version:
            problem = f"has format version {brief(stored.get('version'))}, and this release reads {self.version}"
            raise FieldError("", f"{manifest} {problem}")
        return stored

    def require_ours(self, folder: Path, identity: dict[str, Any]) -> dict[str, Any] | None:
        """The folder's manifest, or None if it is new or empty."""
        if folder.exists() and not folder.is_dir():
            raise FieldError("out", f"{folder} is a file, not a folder")
        manifest = folder / self.manifest
        if not manifest.exists():
            leftovers = (_LOCK, f"{self.manifest}.")  # Of a run that was killed as it began.
            if folder.exists() and not all(path.name.startswith(leftovers) for path in folder.iterdir()):
                raise FieldError("out", f"{folder} is not empty and holds no {self.noun}; choose another folder")
            return None
        try:
            stored = self.read(folder)
        except FieldError as error:
            raise FieldError("out", f"{error.problem}; choose another folder") from None
        compared = [key for key in identity if key in stored or key not in self.optional]
        if differences := [key.replace("_", " ") for key in compared if stored.get(key) != identity[key]]:
            problem = f"holds a different {self.noun} (other {', '.join(differences)})"
            raise FieldError("out", f"{folder} {problem}; choose another folder")
        return stored
