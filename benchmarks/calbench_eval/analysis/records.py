"""One stored game: played back, read, and searched for behaviours. No policy is needed."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from calbench_agents.loading.teams import Team
from calbench_env import Errand, InputError, Scenario, load_trace
from calbench_env.io.hashing import digest
from calbench_env.io.json_files import to_line
from calbench_env.metrics.text_leakage import TextLeakage, has_text
from calbench_eval.analysis.sources import Source
from calbench_eval.behaviours.detect import detect_behaviours
from calbench_eval.behaviours.findings import Behaviour, Occurrences
from calbench_eval.llm_calls.usage import UsageTracker
from calbench_eval.readers.choice import Reader, ReaderResult
from calbench_eval.results.rows import Played, rows_of

Row = dict[str, Any]


class StoredGame(NamedTuple):
    source: Source
    root: Path
    """The folder, for a process that may stand elsewhere."""
    spec: str
    trace: str


@dataclass(frozen=True)
class Record:
    """All that is kept of one game."""

    key: str
    """A digest of its team's name and its trace. Only a copy has the same."""
    task: str
    """Equal only for tasks that are the same, whatever their files call them."""
    size: tuple[int, int, int]
    """Agents, slots and meetings."""
    rows: dict[str, list[Row]]
    """As in the run's CSV files, with the team's name in place of its SPEC, and the folder as `run`."""
    occurrences: dict[Behaviour, Occurrences]
    """Empty if the game did not end. If its text was left unread, only those that need no reader."""
    text: TextLeakage | None
    unread: str | None

    @property
    def row(self) -> Row:
        """That of games.csv."""
        return self.rows["games.csv"][0]

    @property
    def trace(self) -> Path:
        return Path(self.row["run"], self.row["trace"])

    @property
    def team(self) -> str:
        return str(self.row["team"])


def examine(reader: Reader, tracker: UsageTracker, job: StoredGame) -> Record | str:
    """The game's record, or else what is wrong with its trace."""
    folder = job.root
    try:
        trace = load_trace(folder / job.trace)
    except InputError as error:
        return str(error)
    game, ended = trace.game, trace.stored.metrics is not None
    scenario, written = game.scenario, ended and has_text(game)
    if trace.team != job.spec:
        return f"{folder / job.trace}: is a game of {trace.team!r}, not of {job.spec!r}"
    text, unread = reader.read(game, folder, job.trace, tracker) if written else ReaderResult()
    origin = (job.trace, trace.repeat, trace.nosy, trace.models)
    played = Played(Team(job.spec), scenario, trace.stored, *origin, trace.settings.weights, text)
    key = {"team": job.source.names[job.spec], "run": str(job.source.folder)}
    rows = {name: [row | key for row in own] for name, own in rows_of(played).items()}
    occurrences = detect_behaviours(game, text.heard if text else None, unread=written and not text) if ended else {}
    size = scenario.num_agents, scenario.num_slots, len(scenario.meetings)
    identity = digest([to_line(key["team"]), (folder / job.trace).read_bytes()])[:16]
    return Record(identity, f"{scenario.task_id} {_content(scenario)}", size, rows, occurrences, text, unread)


def _content(scenario: Scenario) -> str:
    """Labels are left out, since one run may deal them and another not."""
    cells = [
        [(item.cost, item.blocked) if type(item) is Errand else item for item in row] for row in scenario.calendars
    ]
    return digest([repr((cells, scenario.meetings)).encode()])[:16]
