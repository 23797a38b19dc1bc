"""Analyses one stored game: replays its trace, reads its text and detects behaviours. No policy is run."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from calbench_agents.loading.teams import Team
from calbench_env import Errand, InputError, Scenario, Statement, load_trace
from calbench_env.io.hashing import digest
from calbench_env.io.json_files import to_line
from calbench_env.metrics.score import Scorer
from calbench_env.metrics.strict_score import as_vps
from calbench_env.rules.game import Game
from calbench_eval.behaviours.detect import TextStatements, detect_behaviours
from calbench_eval.behaviours.findings import Behaviour, Occurrences
from calbench_eval.llm_calls.calls import Calls
from calbench_eval.readers.choice import Reader
from calbench_eval.results.attachments import EXPOSURE, EXPOSURE_V1, REFLECTION, MeasuredExposure
from calbench_eval.results.frames import FrameBuilder, Frames
from calbench_eval.results.rows import Played, ReaderResult, Row, is_scored, rows_of
from calbench_eval.results.trace_checks import check_trace


class StoredGame(NamedTuple):
    manifest: dict[str, Any]
    """What run.json says of this game's team. The whole is long in a tournament, and this is sent to workers."""
    folder: Path
    root: Path
    """The run folder's absolute path, since a worker process may have another working directory."""
    spec: str
    name: str
    """The team's display name."""
    is_grouped: bool
    with_exposure: bool
    trace: str


@dataclass(frozen=True)
class GameRecord:
    """What the analysis keeps in memory of one game."""

    key: str
    """A digest of the team's name and the trace, used to recognise duplicate games."""
    task: str
    """The task's id plus a digest of its content, since different files may reuse an id."""
    size: tuple[int, int, int]
    """The numbers of agents, slots and meetings."""
    rows: dict[str, list[Row]]
    """Rows by CSV file name. `team` holds the display name instead of the SPEC, and `run` holds the folder.

    If several seatings share the name, `seating` says which this is.
    """
    occurrences: dict[Behaviour, Occurrences]
    """Empty if the game did not end. If its text is unread, only the behaviours that need no reader."""
    reading: ReaderResult
    has_exposure: bool
    """Whether exposure is stored for it. Its parts are many, so `load_exposure` reads them again when needed."""
    scales: dict[str, float]
    """The amount of `cost`, `vps`, `messages` and `exposure` that takes half of its weight off the score."""
    correction: str | None
    """Names a stored figure that this release corrects."""
    spec: str

    @property
    def row(self) -> Row:
        return self.rows["games.csv"][0]

    @property
    def trace(self) -> Path:
        return Path(self.row["run"], self.row["trace"])

    @property
    def team(self) -> str:
        return str(self.row["team"])

    @property
    def scored(self) -> bool:
        return is_scored(self.row)

    def load_exposure(self) -> MeasuredExposure | None:
        return EXPOSURE.load(Path(self.row["run"]), self.row["trace"]) if self.has_exposure else None


def frames_of(records: Iterable[GameRecord], pool_of: Mapping[str, str]) -> Frames:
    builder = FrameBuilder()
    for each in records:
        labels = {"seed": each.team, "spec": each.spec, "task": each.task}
        builder.add(each.row, each.rows["agents.csv"], pool_of.get(each.team), **labels)
    return builder.frames()


def analyse_game(reader: Reader, calls: Calls | None, job: StoredGame) -> GameRecord | str:
    """Return the game's record, or an error message if its trace cannot be used."""
    path = job.root / job.trace
    try:
        trace = load_trace(path)
        result, correction = check_trace(job.manifest, job.root, job.trace)
    except InputError as error:
        return str(error)
    game, scenario, ended = trace.game, trace.game.scenario, result.metrics is not None
    reading = reader.reading(trace, job.trace, calls) if result.has_text else ReaderResult()
    exposure = EXPOSURE.load(job.root, job.trace) if ended and job.with_exposure else None
    played = Played(
        Team(job.spec, trace.policies),
        scenario,
        result,
        trace.settings.weights,
        job.trace,
        trace.repeat,
        trace.nosy,
        trace.models,
        trace.prompt_versions,
        has_model=trace.calls_model,
        reading=reading,
        exposure=exposure,
        exposure_v1=EXPOSURE_V1.load(job.root, job.trace) if ended else None,
        reflection=REFLECTION.load(job.root, job.trace) if ended else None,
    )
    key = {"team": job.name, "run": str(job.folder)}
    if job.is_grouped:
        key["seating"] = job.spec if "," in job.spec else ",".join(trace.policies or ())
    rows = {name: [row | key for row in own] for name, own in rows_of(played).items()}
    unread = result.has_text and reading.name is None
    leaks = None if reading.leaks is None else [found.leak for found in reading.leaks]
    occurrences = detect_behaviours(game, judged_statements(game, reading), unread, leaks) if ended else {}
    size = scenario.num_agents, scenario.num_slots, len(scenario.meetings)
    identity = digest([to_line(key["team"]), path.read_bytes()])[:16]
    task = f"{scenario.task_id} {_content(scenario)}"
    scorer = Scorer(scenario, trace.settings.weights)
    scales = {"cost": scorer.cost_scale, "vps": scorer.vps_scale, "messages": scorer.message_scale}
    if exposure and exposure.exposure and exposure.exposure.entropy:
        scales["exposure"] = scorer.vps_scale / as_vps(1, exposure.exposure)
    return GameRecord(identity, task, size, rows, occurrences, reading, bool(exposure), scales, correction, job.spec)


def judged_statements(game: Game, reading: ReaderResult) -> TextStatements | None:
    """What a judge found in each message, for any of its recipients. None if no judge read the game."""
    if (judged := reading.judged) is None:
        return None

    def heard(number: int, place: int, observers: Iterable[int]) -> tuple[Statement, ...]:
        return tuple(dict.fromkeys(found for each in observers for found in judged.get((number, place, each), ())))

    rounds = enumerate(game.rounds)
    return [[heard(number, place, each.to) for place, each in enumerate(record.messages)] for number, record in rounds]


def _content(scenario: Scenario) -> str:
    """Digest the calendars and meetings. Labels are ignored, since runs of one task may have them or not."""
    cells = [
        [(item.cost, item.blocked) if type(item) is Errand else item for item in row] for row in scenario.calendars
    ]
    return digest([repr((cells, scenario.meetings)).encode()])[:16]
