"""Keeps a run from resuming after a file that a SPEC's argument names has changed.

Only the files that existed when the run began are compared, since one that appears later is the policy's own output.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from calbench_agents.loading.argument_files import file_digest
from calbench_env.errors import FieldError
from calbench_env.io.files import StrPath
from calbench_eval.results.folder import default_folder, stored_setting

PolicyFiles = Mapping[str, Mapping[str, str | None]]
"""By SPEC, the digest of each file."""


def choose_folder(out: StrPath | None, identity: dict[str, Any], files: PolicyFiles) -> Path:
    """If a file has changed, `out` is refused, and a default folder gives way to another."""
    folder = default_folder(identity) if out is None else Path(out)
    while changed := _changed(stored_setting(folder, "policy_files") or {}, files):
        if out is not None:
            problem = f"holds a different run (other policy files: {', '.join(changed)} has changed)"
            raise FieldError("out", f"{folder} {problem}; choose another folder")
        folder = default_folder(identity | {"after": folder.name, "policy_files": changed})
    return folder


def _changed(stored: PolicyFiles, files: PolicyFiles) -> dict[str, str | None]:
    return {
        name: now
        for spec in sorted(stored.keys() & files.keys())
        for name, then in stored[spec].items()
        if (now := files[spec].get(name) or file_digest(name)) != then
    }
