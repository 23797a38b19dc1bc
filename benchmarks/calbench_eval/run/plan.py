"""A run's tasks, options and plan. Bad input is refused here, before any model is called or any file is written."""

import warnings
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field, StrictBool, StrictStr, field_validator

from calbench_agents import Learned, Llm
from calbench_agents.baselines import BASELINES
from calbench_agents.learned.network import DEFAULT_SWEEPS
from calbench_agents.llm.policy import Model
from calbench_agents.llm.settings import check_url
from calbench_agents.loading.teams import GivenTeams, Roster, Team
from calbench_env import InfeasibleError, InputError, Scenario, load_scenarios, load_suite, solve, with_labels
from calbench_env.errors import FieldError, brief, require_integer, require_known
from calbench_env.exposure.measure import DEFAULT_CELLS, TOURNAMENT_CELLS
from calbench_env.io.files import StrPath, digest
from calbench_env.io.validation import Count, Natural, Settings, whole_number
from calbench_env.scenarios.files import scenario_line
from calbench_env.settings import GameSettings
from calbench_env.upgrade import comparable_policy_code
from calbench_env.version import ENV_VERSION
from calbench_eval.llm_calls.calls import require_prices
from calbench_eval.llm_calls.judge import DEFAULT_READER, Reader, choose_reader
from calbench_eval.results.folder import Manifest, PolicyFiles, default_folder, stored_manifest, task_digest
from calbench_eval.results.rows import describe, setting_of
from calbench_eval.run.jobs import Job, Recorded, RunConfig
from calbench_eval.run.seat_models import SeatModels
from calbench_eval.workers.pool import WorkerPool
from calbench_training.ray_instance import LOCAL

SCRIPTED_TEAMS = (*BASELINES, "sieve")
DEFAULT_TEAMS = (*SCRIPTED_TEAMS, "learned", "emergent")


class Seatings(NamedTuple):
    groups: dict[str, list[Team]]
    """By name, the teams whose games on one task count as one observation. No team is in two groups."""
    tournament: dict[str, Any] | None = None
    """A tournament's design, as run.json stores it."""
    benchmark: dict[str, Any] | None = None
    tasks: dict[Team, set[str]] | None = None
    """The ids of the tasks that each team plays, if not all."""


Arrange = Callable[[Roster, Sequence[Scenario]], Seatings]


class CallOptions(Settings):
    """The options that a run and a report share: the reader, how models are called, and the workers."""

    reader: StrictStr = DEFAULT_READER
    llm: dict[str, Any] = Field(default_factory=dict)
    concurrency: Annotated[int, *whole_number(1, 1000)] = 8
    token_budget: Count | None = None
    workers: Annotated[int, *whole_number(1, 2048)] | None = None
    dollar_budget: Annotated[float, Field(gt=0, allow_inf_nan=False, strict=True)] | None = None
    moved_from: tuple[StrictStr, ...] = ()
    """Earlier addresses of the models' servers."""
    exposure: StrictBool | None = None
    """By default a run estimates it from a sample of cells, and True measures every cell. False leaves it out."""
    reread: StrictBool = False

    @field_validator("moved_from", mode="before")
    @classmethod
    def _urls(cls, value: object) -> tuple[str, ...]:
        urls = value if isinstance(value, list | tuple) else [value]
        for url in urls:
            check_url("moved_from", url)
        return tuple(str(url).rstrip("/") for url in urls)


class RunOptions(CallOptions):
    """Only `nosy`, `labels`, `llm` and `rotate` change the games. The others may differ when a run resumes."""

    limit: Count | None = None
    sample: Count | None = None
    rotate: StrictBool = False
    repeats: Annotated[int, *whole_number(1, 10_000)] = 1
    nosy: Natural | None = None
    labels: StrictBool | None = None
    """By default errands get labels if any seat is a model or is nosy."""
    retry_overflow: StrictBool = False
    exposure_cells: Count | None = None
    reflect: StrictBool = False
    ray: Annotated[StrictStr, Field(min_length=1)] | None = None
    game_seconds: Annotated[float, Field(gt=0, le=10**6, strict=True)] | None = None

    @field_validator("ray", mode="before")
    @classmethod
    def _address(cls, value: object) -> object:
        return LOCAL if value is True else None if value is False else value


@dataclass(frozen=True)
class Plan:
    roster: Roster
    seatings: Seatings
    all_tasks: Sequence[Scenario]
    tasks: Sequence[Scenario]
    """Those that are to be played, given `limit` or `sample`, and with labels if the run has them."""
    config: RunConfig
    options: RunOptions
    seat_models: SeatModels
    reader: Reader
    folder: Path
    identity: Manifest
    """All that must match for a run to resume, so that one program's games never pass for another's."""
    policy_files: PolicyFiles
    task_digests: dict[str, str]
    host: Callable[..., Recorded] | None = None
    """Plays the games that have a seat for an outside agent. Only `calbench serve` has one."""

    @property
    def num_games(self) -> int:
        return sum(len(self.tasks_of(team)) for team in self.roster.teams) * self.options.repeats

    @property
    def models(self) -> list[Model]:
        return [*self.seat_models.distinct_models(), *filter(None, [self.reader.judge])]

    @property
    def sizes(self) -> list[Scenario]:
        return _one_of_each_size(self.all_tasks)

    def plays(self, team: Team, task: Scenario) -> bool:
        return self.seatings.tasks is None or task.task_id in self.seatings.tasks[team]

    def tasks_of(self, team: Team) -> list[Scenario]:
        return [task for task in self.tasks if self.plays(team, task)]

    def jobs(self) -> Iterator[Job]:
        for teams in self.seatings.groups.values():
            games = product(self.tasks, teams, range(self.options.repeats))
            yield from (Job(team, task, repeat) for task, team, repeat in games if self.plays(team, task))


def split_settings(given: dict[str, Any]) -> tuple[RunOptions, GameSettings]:
    own = RunOptions.model_fields
    require_known(given, [*own, *GameSettings.model_fields])
    options = RunOptions(**{name: value for name, value in given.items() if name in own})
    return options, GameSettings(**{name: value for name, value in given.items() if name not in own})


def chosen_tasks(tasks: Sequence[Scenario], options: RunOptions) -> Sequence[Scenario]:
    if options.sample is None:
        return tasks[: options.limit]
    if options.limit:
        raise FieldError("sample", "cannot be combined with a limit")
    return [tasks[place] for place in spread_sample(tasks, options.sample)]


def plan_run(
    teams: GivenTeams,
    tasks: Sequence[Scenario],
    seed: int,
    options: RunOptions,
    settings: GameSettings,
    out: StrPath | None = None,
    arrange: Arrange | None = None,
) -> Plan:
    """`tasks` are solved already. `arrange` turns the given teams into the seatings to play."""
    seed, chosen, sizes = require_integer("seed", seed), chosen_tasks(tasks, options), _one_of_each_size(tasks)
    if options.exposure is False and options.exposure_cells:
        raise FieldError("exposure_cells", "cannot go with --no-exposure")
    if options.nosy is not None and options.nosy >= sizes[0].num_agents:
        problem = f"task {sizes[0].task_id!r} has seats 0 to {sizes[0].num_agents - 1}, so none is {options.nosy}"
        raise FieldError("nosy", problem)
    if options.moved_from and out is None:
        raise FieldError("moved_from", "needs the run's folder; give it as --out")

    roster = Roster(teams, sizes)
    settings = _with_trained_sweeps(settings, roster, stored_manifest(out))
    require_distinct("team", (team.spec for team in roster.teams))
    if arrange:
        seatings = arrange(roster, sizes)
    else:
        seatings = _rotations(roster) if options.rotate else Seatings({team.spec: [team] for team in roster.teams})
    roster.teams = [team for own in seatings.groups.values() for team in own]
    require_distinct("team", (team.spec for team in roster.teams))

    has_judge = options.reader not in (DEFAULT_READER, "none")
    seat_models = SeatModels(roster, sizes[-1], options.llm, settings.weights, has_judge)
    reader = choose_reader(options.reader, options.llm, options.moved_from, options.reread)
    has_llm = bool(seat_models.distinct_models())
    if options.reflect and not has_llm:
        raise FieldError("reflect", "is for language models, and no team has one, such as llm:MODEL")
    labels = (has_llm or options.nosy is not None) if options.labels is None else options.labels

    code, files = roster.code_digests(), roster.file_digests()
    lines = [scenario_line(task) for task in tasks]
    digests = {task.task_id: task_digest(line, labels) for task, line in zip(tasks, lines, strict=True)}
    specs = [name for name, spec in roster.specs.items() if not spec.is_object]
    groups = {name: [team.spec for team in own] for name, own in seatings.groups.items()}
    fixed = {
        "env_version": ENV_VERSION,
        "teams": [team.spec for team in roster.teams],
        "tasks": {"count": len(tasks), "sha256": digest(lines)},
        "seed": seed,
        "settings": settings.model_dump(),
        # These are None when unused, which matches a run.json that lacks the key.
        "nosy": options.nosy,
        "labels": labels or None,
        "groups": None if all(own == [name] for name, own in groups.items()) else groups,
        "tournament": seatings.tournament,
        "benchmark": seatings.benchmark,
    }

    def identity_for(stored: Manifest | None) -> Manifest:
        """In the terms of the stored run.json, which may be of an earlier release or name a server's old address."""
        models = seat_models.identity(stored, options.moved_from)
        return fixed | {"policy_code": comparable_policy_code(code, specs, stored), "models": models}

    folder = default_folder(identity_for, files) if out is None else Path(out)
    identity = identity_for(stored := stored_manifest(folder))
    if stored and stored.get("models") == identity["models"]:
        seat_models.resume(stored)
    default_cells = TOURNAMENT_CELLS if seatings.tournament else DEFAULT_CELLS
    with_model = frozenset(filter(roster.calls_model, roster.teams))
    config = RunConfig(
        seed,
        settings,
        options.nosy,
        models=seat_models.setting("model"),
        prompt_versions=seat_models.setting("prompt_version"),
        with_model=with_model,
        reader=reader.name,
        replayed=frozenset(() if options.exposure is False else roster.teams) - with_model,
        exposure_cells=options.exposure_cells or (None if options.exposure else default_cells),
        asks_for_exposure=bool(options.exposure or options.exposure_cells),
        game_seconds=options.game_seconds,
    )
    chosen = [with_labels(task) for task in chosen] if labels else chosen
    plan = Plan(roster, seatings, tasks, chosen, config, options, seat_models, reader, folder, identity, files, digests)
    require_prices(plan.models, options.dollar_budget)
    return plan


def _with_trained_sweeps(settings: GameSettings, roster: Roster, stored: Manifest | None) -> GameSettings:
    """The settings, with the `max_sweeps` nearest to the default that all the weights were trained for."""
    learned = {name: policy for name, policy in roster.samples.items() if isinstance(policy, Learned)}
    trained = {name: policy.network.sweeps for name, policy in learned.items() if policy.network.sweeps is not None}
    unfit = [name for name, sweeps in trained.items() if DEFAULT_SWEEPS not in sweeps]
    if not unfit or "max_sweeps" in settings.model_fields_set:
        return settings
    if (stored or {}).get("settings", {}).get("max_sweeps") == DEFAULT_SWEEPS:
        return settings  # A run that was begun with the default keeps it.
    count = DEFAULT_SWEEPS
    for sweeps in trained.values():
        count = sweeps.nearest(count)
    if not all(count in sweeps for sweeps in trained.values()):
        each = ", ".join(f"{name} for {sweeps}" for name, sweeps in trained.items())
        raise FieldError("max_sweeps", f"must be given, since the weights were trained for different games: {each}")
    change = f"{unfit[0]} was trained for {trained[unfit[0]]}, so every team plays with {count} in place of"
    warnings.warn(f"{change} {DEFAULT_SWEEPS}; to choose, give --max-sweeps (max_sweeps in Python)", stacklevel=2)
    return settings.model_copy(update={"max_sweeps": count})


def _rotations(roster: Roster) -> Seatings:
    groups, owners = dict[str, list[Team]](), dict[Team, str]()
    for team in roster.teams:
        require_movable(roster, team.names, "rotate")
        turns = list(dict.fromkeys(team.names[-shift:] + team.names[:-shift] for shift in range(len(team.names))))
        if len(turns) == 1:
            name, own = team.spec, [team]
        elif team.names == Team(team.spec).names:
            name, own = f"{team.spec} (rotated)", [Team(",".join(names)) for names in turns]
        else:  # The team has a name of its own.
            name, own = f"{team.spec} (rotated)", [Team(f"{team.spec}+{n}", names) for n, names in enumerate(turns)]
        for each in own:
            if owners.setdefault(each, team.spec) != team.spec:
                raise FieldError("rotate", f"{owners[each]} and {team.spec} are rotations of each other; give one")
        groups[name] = own
    return Seatings(groups)


def require_movable(roster: Roster, names: Sequence[str], field: str) -> None:
    for name in names:
        if isinstance(policy := roster.samples[name], Llm) and policy.seats:
            problem = "has settings for particular seats, which cannot move; give each model a file of its own"
            raise FieldError(field, f"{name} {problem}")


def read_tasks(
    suite: str | None, files: Sequence[str], oracle_seconds: float, pool: WorkerPool | None = None
) -> list[Scenario]:
    """The tasks of a suite, or of files. Solving a task can take longer than playing it, so workers share that."""
    if not files:
        return checked_tasks(load_suite("standard" if suite is None else suite), oracle_seconds)
    if suite is not None:
        raise InputError("give --suite or --tasks, not both")
    try:
        return load_scenarios(*files, oracle_seconds=oracle_seconds, mapper=pool.map if pool else map)
    except InputError:
        if pool is not None:  # Workers find faults in any order, and this names the first.
            load_scenarios(*files, oracle_seconds=oracle_seconds)
        raise


def checked_tasks(given: object, oracle_seconds: float, distinct: bool = True) -> list[Scenario]:
    """The given scenarios, solved."""
    tasks = []
    for task in given if isinstance(given, Iterable) and not isinstance(given, str) else [None]:
        if not isinstance(task, Scenario):  # A suite's name or a path is a common mistake here.
            raise FieldError("tasks", f"should be scenarios, as from load_suite or load_scenarios, got {brief(given)}")
        # Workers are sent the task, and not every mapping can be pickled.
        tasks.append(task if type(task.metadata) is dict else replace(task, metadata=dict(task.metadata)))
        try:
            solve(tasks[-1], seconds=oracle_seconds)
        except InfeasibleError as error:
            raise InfeasibleError(f"task {task.task_id!r}: {error}") from None
    if distinct:
        require_distinct("tasks", (task.task_id for task in tasks))
    return tasks


def require_distinct(field: str, names: Iterable[str]) -> None:
    if not (counts := Counter(names)):
        raise FieldError(field, "none was given")
    name, count = counts.most_common(1)[0]
    if count > 1:
        raise FieldError(field, f"{name!r} is given {count} times")


def _one_of_each_size(tasks: Sequence[Scenario]) -> list[Scenario]:
    """The first task of each number of agents and slots, from the fewest agents to the most."""
    firsts = {(task.num_agents, task.num_slots): task for task in reversed(tasks)}
    return [firsts[size] for size in sorted(firsts)]


def spread_sample(tasks: Iterable[Scenario], count: int) -> list[int]:
    """The places of `count` tasks, spread evenly over their settings. A larger sample contains every smaller one."""
    strata: dict[tuple[Hashable, ...], deque[int]] = {}
    for place, task in enumerate(tasks):
        row, size = describe(task), (task.num_agents, task.num_slots, len(task.meetings))
        stratum = setting_of(row), size, row["blocked"], row["density"], row["difficulty"]
        strata.setdefault(stratum, deque()).append(place)
    chosen, taken = list[int](), Counter[Hashable]()

    def keys(stratum: tuple[Hashable, ...]) -> list[Hashable]:
        """What to balance, in order: the kind of costs, whole strata, single settings, and pairs of them."""
        settings = list(enumerate(stratum))
        return [settings[0], stratum, *settings[1:], *combinations(settings, 2)]

    while strata and len(chosen) < count:
        rarest = min(strata, key=lambda stratum: [taken[key] for key in keys(stratum)])
        taken.update(keys(rarest))
        chosen.append(strata[rarest].popleft())
        if not strata[rarest]:
            del strata[rarest]
    return sorted(chosen)
