"""What a run is to play. All that could stop it halfway is refused here, before anything is called or written."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field, StrictBool, StrictStr, field_validator

from calbench_env import Scenario
from calbench_env.errors import FieldError, require_integer, require_known
from calbench_env.settings import GameSettings
from calbench_env.validation import Count, Natural, Settings, whole_number
from calbench_eval.games import Job, Terms
from calbench_eval.identity import identify
from calbench_eval.models.cast import Cast
from calbench_eval.readers.choice import DEFAULT_READER, SHARED_SETTINGS, Reader, choose_reader
from calbench_eval.tasks import Tasks
from calbench_eval.teams import Team, try_policies_on
from calbench_training.ray_instance import LOCAL


class CallOptions(Settings):
    """What a run and a report share: the reader, and how models are called."""

    reader: StrictStr = DEFAULT_READER
    llm: dict[str, Any] = Field(default_factory=dict)
    concurrency: Annotated[int, *whole_number(1, 1000)] = 8
    token_budget: Count | None = None


class RunOptions(CallOptions):
    """Only `nosy`, `labels` and `llm` change a game. The others may differ when a run resumes."""

    limit: Count | None = None
    repeats: Annotated[int, *whole_number(1, 10_000)] = 1
    nosy: Natural | None = None
    labels: StrictBool | None = None
    """By default errands get labels if any seat is a model or is nosy."""
    retry_overflow: StrictBool = False
    workers: Annotated[int, *whole_number(1, 2048)] | None = None
    ray: Annotated[StrictStr, Field(min_length=1)] | None = None

    def tasks_of(self, tasks: Tasks) -> int:
        """How many of them are to be played."""
        return min(len(tasks), self.limit or len(tasks))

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

    def jobs(self) -> Iterator[Job]:
        for team in self.teams:
            for task in map(self.tasks.packed, range(self.options.tasks_of(self.tasks))):
                yield from (Job(team, *task, repeat) for repeat in range(self.options.repeats))


def plan_run(teams: Iterable[str], scenarios: Iterable[Scenario], seed: int, given: dict[str, Any]) -> Plan:
    """`given` has the options of the run and the settings of the game."""
    own = RunOptions.model_fields
    require_known(given, [*own, *GameSettings.model_fields])
    lineup = [Team(spec) for spec in ([teams] if isinstance(teams, str) else teams)]
    seed = require_integer("seed", seed)
    options = RunOptions(**{name: value for name, value in given.items() if name in own})
    settings = GameSettings(**{name: value for name, value in given.items() if name not in own})
    tasks = Tasks.of(scenarios, settings.oracle_seconds)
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
    return Plan(lineup, tasks, terms, options, cast, reader, identity)


def _check(teams: list[Team], tasks: Tasks, options: RunOptions) -> None:
    specs = Counter(team.spec for team in teams)
    for field, commonest in (("team", specs.most_common(1)), ("tasks", tasks.commonest_id)):
        if not commonest:
            raise FieldError(field, "none was given")
        name, count = commonest[0]
        if count > 1:
            raise FieldError(field, f"{name!r} is given {count} times")
    smallest = min(tasks.samples.values(), key=lambda task: task.num_agents)
    if options.nosy is not None and options.nosy >= smallest.num_agents:
        problem = f"task {smallest.task_id!r} has seats 0 to {smallest.num_agents - 1}, so none is {options.nosy}"
        raise FieldError("nosy", problem)
