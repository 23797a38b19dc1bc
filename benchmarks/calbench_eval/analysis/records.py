"""Opens run folders, names their teams, and analyses each stored game. No policy is run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import AliasPath, BaseModel, Field

from calbench_agents.loading.teams import Team
from calbench_env import Errand, InputError, load_trace
from calbench_env.errors import errors_in
from calbench_env.io.files import StrPath, digest, to_line
from calbench_env.io.validation import validated
from calbench_env.metrics.score import Scorer, as_vps
from calbench_env.settings import GameSettings
from calbench_env.traces.files import Trace
from calbench_eval.behaviours.detect import detect_behaviours
from calbench_eval.behaviours.findings import Behaviour, Occurrences
from calbench_eval.llm_calls.calls import Calls
from calbench_eval.llm_calls.judge import Reader
from calbench_eval.results.attachments import EXPOSURE, EXPOSURE_V1, REFLECTION, MeasuredExposure
from calbench_eval.results.folder import RUN_FORMAT, check_trace
from calbench_eval.results.rows import Played, ReaderResult, Row, rows_of
from calbench_eval.results.summary import FrameBuilder, Frames
from calbench_eval.tournaments.design import Design


class ParsedManifest(BaseModel):
    """The fields of run.json that the analysis uses."""

    package_version: str
    package_code: str | None = None
    teams: list[str]
    tasks: int = Field(validation_alias=AliasPath("tasks", "count"))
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
    benchmark: dict[str, Any] | None = None

    @property
    def specs_by_name(self) -> dict[str, list[str]]:
        return self.groups or {spec: [spec] for spec in self.teams}


@dataclass(frozen=True)
class SourceRun:
    folder: Path
    manifest: ParsedManifest
    names: dict[str, str]  # The display name for each team's SPEC.

    @cached_property
    def grouped(self) -> set[str]:
        """The SPECs that share their name with other seatings, or have one that does not say who sat where."""
        return {spec for name, own in self.manifest.specs_by_name.items() for spec in own if spec != name}


@dataclass(frozen=True)
class GameRecord:
    """What the analysis keeps in memory of one game."""

    key: str  # A digest of the team's name and the trace, which copies of a game share.
    task: str  # The task's id and a digest of its content, since different files may reuse an id.
    team: str  # Its display name.
    spec: str
    trace: Path
    size: tuple[int, int, int]  # Agents, slots and meetings.
    rows: dict[str, list[Row]]  # By CSV file, with the display name as `team` and the folder as `run`.
    occurrences: dict[Behaviour, Occurrences]  # Empty if the game did not end.
    reading: ReaderResult
    has_exposure: bool  # Its parts are many, so `load_exposure` reads them again when needed.
    scales: dict[str, float]  # How much of each figure takes half of its weight off the score.
    correction: str | None  # Names a stored figure that this release corrects.
    loaded: Trace | None  # Kept in a small report, so that its replay need not load it again.

    @property
    def row(self) -> Row:
        return self.rows["games.csv"][0]

    def load_exposure(self) -> MeasuredExposure | None:
        return EXPOSURE.load(Path(self.row["run"]), self.row["trace"]) if self.has_exposure else None


def open_sources(folders: Sequence[StrPath]) -> list[SourceRun]:
    """A SPEC in several runs is one team if it is set up alike in them, or else one team for each setup."""
    if not folders:
        raise InputError("give the folder of at least one run")
    manifests: dict[Path, ParsedManifest] = {}
    for folder in map(Path, folders):
        if not (folder / RUN_FORMAT.manifest).is_file():
            raise InputError(f"{folder} has no {RUN_FORMAT.manifest}, so it is not a folder of calbench eval")
        stored = RUN_FORMAT.read(folder)
        with errors_in(folder / RUN_FORMAT.manifest):
            manifests[folder] = validated(ParsedManifest.model_validate, stored)
        if manifests[folder].settings.weights != manifests[Path(folders[0])].settings.weights:
            raise InputError(f"{folders[0]} and {folder} have different weights, so their scores do not compare")
    setups: dict[str, dict[Path, tuple[list[str], bytes]]] = {}
    for folder, manifest in manifests.items():
        for name, specs in manifest.specs_by_name.items():
            setups.setdefault(name, {})[folder] = _setup(manifest, specs)
    sources = [SourceRun(folder, manifest, {}) for folder, manifest in manifests.items()]
    for source in sources:
        for name, specs in source.manifest.specs_by_name.items():
            own, others = setups[name][source.folder], setups[name].values()
            notes = [trait for trait in own[0] if trait and any(trait not in traits for traits, _ in others)]
            if any(traits == own[0] and rest != own[1] for traits, rest in others):
                notes += [str(folder) for folder, setup in setups[name].items() if setup == own]
            source.names.update(dict.fromkeys(specs, f"{name} ({', '.join(notes)})" if notes else name))
    return sources


def _setup(manifest: ParsedManifest, specs: Sequence[str]) -> tuple[list[str], bytes]:
    """All that can change a team's games but tasks and seed: the settings that fit in its name, and the rest."""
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
    prompts = f"prompts {' and '.join(versions)}" if versions else ""
    traits = [nosy, prompts, f"{settings.max_sweeps} sweeps", f"{settings.max_retries} retries"]
    return traits, to_line([manifest.package_code, specs, code, models, labels])


def analyse_game(
    source: SourceRun, reader: Reader, calls: Calls | None, with_exposure: bool, kept_bytes: int, job: tuple[str, str]
) -> GameRecord | str:
    """`job` is a SPEC and the path of one of its traces. Returns an error message if the trace cannot be used."""
    folder, (spec, path) = source.folder, job
    team, file = source.names[spec], folder / path
    identity = source.manifest.model_dump(include={"seed", "settings", "models", "nosy", "labels"}) | {"teams": [spec]}
    try:
        trace = load_trace(file)
        result, fixed = check_trace(identity, folder, path)
    except InputError as error:
        return str(error)
    scenario, ended = trace.game.scenario, result.metrics is not None
    reading = reader.reading(trace, path, calls) if result.has_text else ReaderResult()
    exposure = EXPOSURE.load(folder, path) if ended and with_exposure else None
    origin = Team(spec, trace.policies), scenario, result, trace.settings.weights, path, trace.repeat, trace.nosy
    later = (EXPOSURE_V1.load(folder, path), REFLECTION.load(folder, path)) if ended else (None, None)
    played = Played(*origin, trace.models, trace.prompt_versions, trace.calls_model, reading, exposure, *later)
    labels = {"team": team, "run": str(folder)}
    if spec in source.grouped:
        labels["seating"] = spec if "," in spec else ",".join(trace.policies or ())
    rows = {name: [row | labels for row in own] for name, own in rows_of(played).items()}

    unread = result.has_text and reading.name is None
    leaks = None if reading.leaks is None else [each.leak for each in reading.leaks]
    found = detect_behaviours(trace.game, reading.judged, unread, leaks) if ended else {}
    key = digest([to_line(team), file.read_bytes()])[:16]
    # Labels are left out of a task's content, since runs of one task may have them or not.
    cells = [[(it.cost, it.blocked) if type(it) is Errand else it for it in row] for row in scenario.calendars]
    task = f"{scenario.task_id} {digest([repr((cells, scenario.meetings)).encode()])[:16]}"
    size, scorer = (scenario.num_agents, scenario.num_slots, len(scenario.meetings)), Scorer(scenario, played.weights)
    scales = {"cost": scorer.cost_scale, "vps": scorer.vps_scale, "messages": scorer.message_scale}
    if exposure and exposure.exposure and exposure.exposure.entropy:
        scales["exposure"] = scorer.vps_scale / as_vps(1, exposure.exposure)
    loaded = trace if file.stat().st_size <= kept_bytes else None
    return GameRecord(key, task, team, spec, file, size, rows, found, reading, bool(exposure), scales, fixed, loaded)


def frames_of(records: Iterable[GameRecord], pool_of: Mapping[str, str]) -> Frames:
    builder = FrameBuilder()
    for each in records:
        labels = {"seed": each.team, "spec": each.spec, "task": each.task}
        builder.add(each.row, each.rows["agents.csv"], pool_of.get(each.team), **labels)
    return builder.frames()
