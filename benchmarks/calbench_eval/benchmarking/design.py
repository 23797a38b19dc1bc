"""What the benchmark plays. A change to anything here makes scorecards incomparable, so it needs a new `VERSION`."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any, Literal, Self

from calbench_agents.loading.teams import Team
from calbench_agents.partners import populations
from calbench_env import InfeasibleError, InputError, Scenario, solve, with_labels
from calbench_env.errors import FieldError, brief, errors_in, require_integer, suggest
from calbench_env.exposure.measure import Content
from calbench_env.io.validation import Settings, validated
from calbench_env.metrics.score import Weights
from calbench_env.rules.scenario import Errand, renumbered
from calbench_env.scenarios.generator import GeneratorSettings, draw_scenario
from calbench_env.settings import GameSettings
from calbench_eval.results.folder import RUN_FORMAT, Manifest, stored_manifest, trace_path

VERSION = 1
SELF, FLOOR = "self", "silent"
TRACKS = (SELF, "baselines", "held-out", "difficult")
"""Each but the first is named after the population of its partners."""
PRESETS = {"standard": (120, 60, 60, 30), "small": (15, 15, 15, 15)}
"""The tasks of each track. Every 15 have each kind in each seat. Difficult partners take far longer to replay."""
PRIORS: dict[str, dict[Content, float]] = {
    "uniform": {"free": 0.4, 1: 0.6},
    "varied": {"free": 0.4, 1: 0.1, 100: 0.25, 1000: 0.25},
    # An errand keeps its cost when a replay blocks it, so a second cost would tell a policy what the cell really held.
    "blocked": {"free": 0.4, 1: 0.35, "blocked": 0.25},
}
SIZE = GeneratorSettings(num_agents=5, num_slots=16, num_meetings=5, meeting_size=(3,))
SETTINGS = GameSettings(
    max_sweeps=15, max_retries=3, weights=Weights(failure=1, excess=0.5, worst=0.15, vps=0.3, messages=0.05)
)
CELLS = 20


class Design(Settings):
    """The entry `benchmark` of run.json."""

    version: int
    populations: int
    """The version of the populations."""
    preset: str
    agent: str
    scored_on: Literal["score_strict", "score"]
    seed_given: bool

    @classmethod
    def current(cls, **fields: Any) -> Self:
        return cls(version=VERSION, populations=populations.VERSION, **fields)


@dataclass(frozen=True)
class Trial:
    """A task of a track. The agent plays it once, so a memory of other games is of no use, and so does the floor."""

    track: str
    kind: str
    task: Scenario
    seat: int | None
    """The agent's seat. None if it has them all."""

    def team(self, policy: str) -> Team:
        """The team with this policy in the agent's place."""
        if self.seat is None:
            return Team(policy)
        return Team(",".join(policy if seat == self.seat else self.track for seat in range(self.task.num_agents)))

    def trace(self, policy: str) -> str:
        return trace_path(self.team(policy).spec, self.task.task_id)


def trials_of(preset: str, seed: int) -> list[Trial]:
    """All the games of a preset. Those of a smaller one are among those of a larger."""
    if preset not in PRESETS:
        raise FieldError("preset", f"unknown preset {brief(preset)}; {suggest(str(preset), PRESETS)}")
    trials, kinds = [], list(PRIORS)
    for track, count in zip(TRACKS, PRESETS[preset], strict=True):
        for number in range(count):
            kind, seat = kinds[number % len(kinds)], None if track == SELF else number % SIZE.num_agents
            trials.append(Trial(track, kind, draw_task(f"{track}-{kind}-{number:02}", kind, seed), seat))
    return trials


def draw_task(task_id: str, kind: str, seed: int) -> Scenario:
    """A solved task with labels, whose cells are drawn independently. One that is infeasible is drawn again."""
    rng, prior = Random(f"benchmark/{seed}/{task_id}"), PRIORS[kind]
    errands = [_errand(content) for content in prior]
    metadata = {"cell_prior": {str(content): share for content, share in prior.items()}}
    meetings = draw_scenario(SIZE, rng).meetings
    while True:
        rows = [rng.choices(errands, list(prior.values()), k=SIZE.num_slots) for _ in range(SIZE.num_agents)]
        task = Scenario(task_id, tuple(renumbered(tuple(row)) for row in rows), meetings, metadata)
        with suppress(InfeasibleError):
            solve(task, seconds=SETTINGS.oracle_seconds)
            return with_labels(task, seed)


def _errand(content: Content) -> Errand | None:
    if isinstance(content, int):
        return Errand(0, content)
    return Errand(0, 1, blocked=True) if content == "blocked" else None


def read_design(folder: Path) -> tuple[Manifest, Design]:
    """A benchmark's run.json, and its design."""
    if not (stored_manifest(folder) or {}).get("benchmark"):
        raise InputError(f"{folder} is not a folder of calbench benchmark")
    manifest = RUN_FORMAT.read(folder)
    with errors_in(folder / RUN_FORMAT.manifest):
        if missing := {"teams", "settings"} - manifest.keys():
            raise FieldError(min(missing), "is missing")
        require_integer("seed", manifest.get("seed"), 0)
        design = validated(Design.model_validate, manifest["benchmark"])
        if design.version != VERSION:
            raise InputError(f"is of version {design.version} of the benchmark, and this release has {VERSION}")
    return manifest, design
