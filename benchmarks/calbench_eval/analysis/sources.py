"""The runs under study, and what their teams are called. Games that differ in kind must not share a row."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from calbench_agents.teams import seat_names
from calbench_env import InputError
from calbench_env.errors import brief
from calbench_env.jsonfiles import StrPath, to_line
from calbench_eval.folder import read_manifest


@dataclass(frozen=True)
class Source:
    folder: Path
    manifest: dict[str, Any]
    names: dict[str, str]
    """The name in the tables of each team's SPEC."""


def open_sources(folders: Sequence[StrPath]) -> list[Source]:
    """A SPEC that played in several runs is one team if nothing but its tasks and seed differed.

    Otherwise its name gets the first folder in which it was set up that way.
    """
    if not folders:
        raise InputError("give the folder of at least one run")
    if not all(isinstance(folder, (str, PathLike)) for folder in folders):
        raise InputError(f"the folders should be paths, each an argument of its own, got {brief(folders)}")
    manifests: dict[Path, dict[str, Any]] = {}
    for folder in map(Path, folders):
        manifest = read_manifest(folder)
        if any(folder.samefile(other) for other in manifests):
            raise InputError(f"{folder} is given twice")
        manifests[folder] = manifest
    first, *others = manifests
    for folder in others:
        if manifests[folder]["settings"].get("weights") != manifests[first]["settings"].get("weights"):
            raise InputError(f"{first} and {folder} have different weights, so their scores do not compare")

    setups: dict[str, dict[bytes, Path]] = {}
    for folder, manifest in manifests.items():
        for spec in manifest["teams"]:
            setups.setdefault(spec, {}).setdefault(_setup(manifest, spec), folder)

    def name(spec: str, manifest: dict[str, Any]) -> str:
        return spec if len(setups[spec]) == 1 else f"{spec} ({setups[spec][_setup(manifest, spec)]})"

    return [
        Source(folder, manifest, {spec: name(spec, manifest) for spec in manifest["teams"]})
        for folder, manifest in manifests.items()
    ]


def _setup(manifest: dict[str, Any], spec: str) -> bytes:
    shared = [manifest.get(key) for key in ("env_version", "package_code", "settings", "nosy")]
    code = [manifest.get("policy_code", {}).get(name) for name in seat_names(spec)]
    models = (manifest.get("models") or {}).get(spec)
    # Built-in policies never look at labels, so a run that has them for a model's sake is the same for those.
    labels = manifest.get("labels") if models or any(code) else None
    return to_line([shared, code, models, labels])
