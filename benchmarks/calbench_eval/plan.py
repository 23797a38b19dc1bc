"""What a run is to play. All that could stop it halfway is refused here, before anything is called or written."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

from pydantic import Field, StrictBool, StrictStr

from calbench_agents import Policy, make_nosy
from calbench_env import Scenario, with_labels
from calbench_env.errors import FieldError, require_integer, require_known
from calbench_env.settings import GameSettings
from calbench_env.validation import Count, Natural, Settings, whole_number
from calbench_eval.identity import identify
from calbench_eval.models.cast import Cast
from calbench_eval.playing import check_playable, task_list
from calbench_eval.readers.choice import DEFAULT_READER, SHARED_SETTINGS, Reader, choose_reader
from calbench_eval.teams import Team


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


class Job(NamedTuple):
    """One game to play."""

    team: Team
    scenario: Scenario
    repeat: int


@dataclass(frozen=True)
class Plan:
    teams: list[Team]
    tasks: list[Scenario]
    seed: int
    settings: GameSettings
    options: RunOptions
    cast: Cast
    reader: Reader
    identity: dict[str, Any]

    def jobs(self) -> list[Job]:
        repeats = range(self.options.repeats)
        return [Job(team, task, repeat) for team in self.teams for task in self.tasks for repeat in repeats]

    def policies(self, team: Team, scenario: Scenario) -> list[Policy]:
        policies = self.cast.policies(team, scenario)
        if (seat := self.options.nosy) is not None:
            policies[seat] = make_nosy(policies[seat])
        return policies


def plan_run(teams: Iterable[str], scenarios: Iterable[Scenario], seed: int, given: dict[str, Any]) -> Plan:
    """`given` has the options of the run and the settings of the game."""
    own = RunOptions.model_fields
    require_known(given, [*own, *GameSettings.model_fields])
    lineup = [Team(spec) for spec in ([teams] if isinstance(teams, str) else teams)]
    tasks, seed = task_list(scenarios), require_integer("seed", seed)
    options = RunOptions(**{name: value for name, value in given.items() if name in own})
    settings = GameSettings(**{name: value for name, value in given.items() if name not in own})
    _check(lineup, tasks, options)
    tried = check_playable(lineup, tasks, settings)
    reader = choose_reader(options.reader, options.llm)
    largest = max(tasks, key=lambda task: task.num_agents)
    cast = Cast(lineup, tried, largest, options.llm, used_elsewhere=SHARED_SETTINGS if reader.judge else ())
    models = cast.identity()
    labels = (models is not None or options.nosy is not None) if options.labels is None else options.labels
    # None where they are not in use, as they are read from a folder that has never heard of them.
    extras = {"models": models, "nosy": options.nosy, "labels": labels or None}
    identity = identify(lineup, tried, tasks, seed, settings) | extras
    chosen = [with_labels(task) if labels else task for task in tasks[: options.limit]]
    return Plan(lineup, chosen, seed, settings, options, cast, reader, identity)


def _check(teams: list[Team], tasks: list[Scenario], options: RunOptions) -> None:
    for field, names in (("team", [team.spec for team in teams]), ("tasks", [task.task_id for task in tasks])):
        if not names:
            raise FieldError(field, "none was given")
        name, count = Counter(names).most_common(1)[0]
        if count > 1:
            raise FieldError(field, f"{name!r} is given {count} times")
    smallest = min(tasks, key=lambda task: task.num_agents)
    if options.nosy is not None and options.nosy >= smallest.num_agents:
        problem = f"task {smallest.task_id!r} has seats 0 to {smallest.num_agents - 1}, so none is {options.nosy}"
        raise FieldError("nosy", problem)
