"""Reads each run's manifest and names its teams, so that differently configured teams never share a row."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from calbench_agents.loading.teams import Team
from calbench_env import InputError
from calbench_env.errors import brief
from calbench_env.io.files import StrPath
from calbench_env.io.json_files import to_line
from calbench_env.io.validation import field_error
from calbench_env.settings import GameSettings
from calbench_eval.results.folder import RUN_FORMAT
from calbench_eval.tournaments.design import Design


class _Tasks(BaseModel):
    count: int


class Manifest(BaseModel):
    """The fields of run.json that the analysis uses."""

    package_version: str
    package_code: str | None = None
    teams: list[str]
    tasks: _Tasks
    seed: int
    settings: GameSettings
    policy_code: dict[str, str] = {}
    policy_helpers: dict[str, str] = {}
    policy_files: dict[str, Any] = {}
    models: dict[str, Any] | None = None
    nosy: int | None = None
    labels: bool | None = None
    groups: dict[str, list[str]] | None = None
    """By name, the SPECs of the seatings that are summed up together, in a tournament or a rotated run."""
    tournament: Design | None = None

    @property
    def specs_by_name(self) -> dict[str, list[str]]:
        return self.groups or {spec: [spec] for spec in self.teams}


@dataclass(frozen=True)
class SourceRun:
    folder: Path
    manifest: Manifest
    names: dict[str, str]
    """The display name for each team's SPEC."""

    @property
    def grouped(self) -> set[str]:
        """The SPECs that share their name with other seatings, or have one that does not say who sat where."""
        return {spec for name, own in self.manifest.specs_by_name.items() for spec in own if spec != name}


class _Setup(NamedTuple):
    """Everything that can change a team's games, apart from the tasks and the seed."""

    traits: tuple[str, ...]
    """The settings that are short enough to show in a team's name."""
    rest: bytes


def open_sources(folders: Sequence[StrPath]) -> list[SourceRun]:
    """Open run folders. A SPEC in several runs is one team if configured identically, or else one for each setup."""
    if not folders:
        raise InputError("give the folder of at least one run")
    if not all(isinstance(folder, (str, PathLike)) for folder in folders):
        raise InputError(f"the folders should be paths, each an argument of its own, got {brief(folders)}")
    manifests: dict[Path, Manifest] = {}
    for folder in map(Path, folders):
        manifest = _read_manifest(folder)
        for other, theirs in manifests.items():
            if folder.samefile(other):
                raise InputError(f"{folder} is given twice")
            if manifest.settings.weights != theirs.settings.weights:
                raise InputError(f"{other} and {folder} have different weights, so their scores do not compare")
        manifests[folder] = manifest
    return [SourceRun(folder, manifest, _names(manifest, manifests)) for folder, manifest in manifests.items()]


def _read_manifest(folder: Path) -> Manifest:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    if not (folder / RUN_FORMAT.manifest).is_file():
        raise InputError(f"{folder} has no {RUN_FORMAT.manifest}, so it is not from calbench eval")
    try:
        return Manifest.model_validate(RUN_FORMAT.read(folder))
    except ValidationError as error:
        raise InputError(f"{folder / RUN_FORMAT.manifest}: {field_error(error)}") from None


def _names(manifest: Manifest, manifests: dict[Path, Manifest]) -> dict[str, str]:
    everyone = {folder: other.specs_by_name for folder, other in manifests.items()}
    names: dict[str, str] = {}
    for name, specs in manifest.specs_by_name.items():
        setups = {folder: _setup(manifests[folder], own[name]) for folder, own in everyone.items() if name in own}
        names |= dict.fromkeys(specs, _name(name, _setup(manifest, specs), setups))
    return names


def _name(name: str, own: _Setup, setups: dict[Path, _Setup]) -> str:
    notes = [trait for trait in own.traits if trait and any(trait not in setup.traits for setup in setups.values())]
    if any(setup.traits == own.traits and setup != own for setup in setups.values()):
        notes += [str(folder) for folder, setup in setups.items() if setup == own]
    return f"{name} ({', '.join(notes)})" if notes else name


def _setup(manifest: Manifest, specs: Sequence[str]) -> _Setup:
    settings, nosy = manifest.settings, "" if manifest.nosy is None else f"nosy seat {manifest.nosy}"
    members = [name for spec in specs for name in Team(spec).names]
    code = [own.get(name) for own in (manifest.policy_code, manifest.policy_helpers) for name in members]
    # A seating of named policies has a digest of who plays in it.
    code += [manifest.policy_code.get(spec) for spec in specs]
    code += [manifest.policy_files.get(name) or None for name in members]
    models = [own for spec in specs if (own := (manifest.models or {}).get(spec))]
    # Scripted policies ignore labels, so turning labels on does not make them a different team.
    labels = manifest.labels if models or any(code) else None
    versions = sorted({str(model.get("prompt_version", "1")) for own in models for model in own.values()})
    traits = (
        nosy,
        f"prompts {' and '.join(versions)}" if versions else "",
        f"{settings.max_sweeps} sweeps",
        f"{settings.max_retries} retries",
    )
    return _Setup(traits, to_line([manifest.package_code, specs, code, models, labels]))
