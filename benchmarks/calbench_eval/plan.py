"""What a run is to play. All that could stop it halfway is refused here, before anything is called or written."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field, StrictBool, StrictStr, field_validator

from calbench_agents import Policy
from calbench_env.errors import FieldError, require_integer, require_known
from calbench_env.settings import GameSettings
from calbench_env.validation import Count, Natural, Settings, whole_number
from calbench_eval.games import Job, Terms
from calbench_eval.identity import identify
from calbench_eval.models.cast import Cast
from calbench_eval.readers.choice import DEFAULT_READER, SHARED_SETTINGS, Reader, choose_reader
from calbench_eval.tasks import Tasks, require_distinct
from calbench_eval.teams import Team, try_policies_on
from calbench_training.ray_instance import LOCAL


class CallOptions(Settings):
    """What a run and a report share: the reader, how models are called, and the workers."""

    reader: StrictStr = DEFAULT_READER
    llm: dict[str, Any] = Field(default_factory=dict)
    concurrency: Annotated[int, *whole_number(1, 1000)] = 8
    token_budget: Count | None = None
    workers: Annotated[int, *whole_number(1, 2048)] | None = None


class RunOptions(CallOptions):
    """Only `nosy`, `labels` and `llm` change a game. The others may differ when a run resumes."""

    limit: Count | None = None
    repeats: Annotated[int, *whole_number(1, 10_000)] = 1
    nosy: Natural | None = None
    labels: StrictBool | None = None
    """By default errands get labels if any seat is a model or is nosy."""
    retry_overflow: StrictBool = False
    ray: Annotated[StrictStr, Field(min_length=1)] | None = None

    @field_validator("ray", mode="before")
    @classmethod
    def _address(cls, value: object) -> object:
        return LOCAL if value is True else None if value is False else value


@dataclass(frozen=True)
class Plan:
    teams: list[Team]
    tasks: Tasks
    terms: Terms
    options: RunOptions
    cast: Cast
    reader: Reader
    identity: dict[str, Any]
    tried: dict[str, Policy]
    """One of each policy."""

    @property
    def num_tasks(self) -> int:
        """How many of them are to be played."""
        return min(len(self.tasks), self.options.limit or len(self.tasks))

    def jobs(self) -> Iterator[Job]:
        for team in self.teams:
            for task in map(self.tasks.stored, range(self.num_tasks)):
                yield from (Job(team, *task, repeat) for repeat in range(self.options.repeats))


def split_settings(given: dict[str, Any]) -> tuple[RunOptions, GameSettings]:
    own = RunOptions.model_fields
    require_known(given, [*own, *GameSettings.model_fields])
    options = RunOptions(**{name: value for name, value in given.items() if name in own})
    return options, GameSettings(**{name: value for name, value in given.items() if name not in own})


def plan_run(teams: Iterable[str], tasks: Tasks, seed: int, options: RunOptions, settings: GameSettings) -> Plan:
    lineup = [Team(spec) for spec in ([teams] if isinstance(teams, str) else teams)]
    seed = require_integer("seed", seed)
    _check(lineup, tasks, options)
    tried = try_policies_on(lineup, tasks)
    reader = choose_reader(options.reader, options.llm)
    largest = max(tasks.samples.values(), key=lambda task: task.num_agents)
    cast = Cast(lineup, tried, largest, options.llm, used_elsewhere=SHARED_SETTINGS if reader.judge else ())
    models = cast.identity()
    labels = (models is not None or options.nosy is not None) if options.labels is None else options.labels
    # None where they are not in use, as they are read from a folder that has never heard of them.
    extras = {"models": models, "nosy": options.nosy, "labels": labels or None}
    identity = identify(lineup, tried, tasks, seed, settings) | extras
    names = {team: {seat: model.settings.model for seat, model in cast.models[team].items()} for team in lineup}
    terms = Terms(seed, settings, options.nosy, labels, names, reader.name is not None and reader.judge is None)
    return Plan(lineup, tasks, terms, options, cast, reader, identity, tried)


def _check(teams: list[Team], tasks: Tasks, options: RunOptions) -> None:
    require_distinct("team", Counter(team.spec for team in teams))
    smallest = min(tasks.samples.values(), key=lambda task: task.num_agents)
    if options.nosy is not None and options.nosy >= smallest.num_agents:
        problem = f"task {smallest.task_id!r} has seats 0 to {smallest.num_agents - 1}, so none is {options.nosy}"
        raise FieldError("nosy", problem)
