"""A run's options and plan. Bad input is refused here, before any model is called or any file is written."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, StrictBool, StrictStr, field_validator

from calbench_agents.baselines import BASELINES
from calbench_agents.llm.settings import check_url
from calbench_agents.loading.teams import GivenTeams, Roster
from calbench_env.errors import FieldError, InputError, require_integer, require_known
from calbench_env.exposure.measure import DEFAULT_CELLS, TOURNAMENT_CELLS
from calbench_env.io.files import StrPath
from calbench_env.io.validation import Count, Natural, Settings, whole_number
from calbench_env.settings import GameSettings
from calbench_env.upgrade import lacks_prompt_versions
from calbench_env.version import ENV_VERSION
from calbench_eval.llm_calls.usage import require_prices
from calbench_eval.readers.choice import DEFAULT_READER, SHARED_SETTINGS, Reader, choose_reader, needs_no_judge
from calbench_eval.results.folder import RUN_FORMAT, stored_setting
from calbench_eval.run.jobs import Job, RunConfig
from calbench_eval.run.sampling import spread_sample
from calbench_eval.run.seat_models import SeatModels
from calbench_eval.run.seatings import Arrange, Seatings, as_given, rotated
from calbench_eval.run.tasks import Tasks, require_distinct
from calbench_eval.run.trained_sweeps import with_trained_sweeps
from calbench_training.ray_instance import LOCAL

SCRIPTED_TEAMS = (*BASELINES, "sieve")
DEFAULT_TEAMS = (*SCRIPTED_TEAMS, "learned", "emergent")
UNASKED_REPLAY_SECONDS = 20.0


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
    """Play so many tasks, spread evenly over their settings."""
    rotate: StrictBool = False
    repeats: Annotated[int, *whole_number(1, 10_000)] = 1
    nosy: Natural | None = None
    labels: StrictBool | None = None
    """By default errands get labels if any seat is a model or is nosy."""
    retry_overflow: StrictBool = False
    exposure_cells: Count | None = None
    """The size of the sample."""
    reflect: StrictBool = False
    ray: Annotated[StrictStr, Field(min_length=1)] | None = None
    game_seconds: Annotated[float, Field(gt=0, le=10**6, strict=True)] | None = None

    @property
    def asks_for_exposure(self) -> bool:
        """Whether the user asked for it, so that slow teams are replayed too."""
        return bool(self.exposure or self.exposure_cells)

    @field_validator("ray", mode="before")
    @classmethod
    def _address(cls, value: object) -> object:
        return LOCAL if value is True else None if value is False else value


@dataclass(frozen=True)
class Plan:
    roster: Roster
    tasks: Tasks
    config: RunConfig
    options: RunOptions
    seat_models: SeatModels
    reader: Reader
    identity: dict[str, Any]
    """All that must match for a run to resume, so that one program's games never pass for another's."""
    seatings: Seatings
    task_numbers: Sequence[int]
    """The tasks that are to be played, given `limit` or `sample`."""

    @property
    def num_games(self) -> int:
        return len(self.roster.teams) * len(self.task_numbers) * self.options.repeats

    def jobs(self) -> Iterator[Job]:
        """A group's games on one task come together, since they are summed up as one observation."""
        for teams in self.seatings.groups.values():
            for task in map(self.tasks.stored, self.task_numbers):
                yield from (Job(team, *task, repeat) for team in teams for repeat in range(self.options.repeats))


def split_settings(given: dict[str, Any]) -> tuple[RunOptions, GameSettings]:
    own = RunOptions.model_fields
    require_known(given, [*own, *GameSettings.model_fields])
    options = RunOptions(**{name: value for name, value in given.items() if name in own})
    return options, GameSettings(**{name: value for name, value in given.items() if name not in own})


def task_numbers(tasks: Tasks, options: RunOptions) -> Sequence[int]:
    """The tasks that are to be played, given `limit` or `sample`."""
    if options.limit and options.sample:
        raise FieldError("sample", "cannot be combined with a limit")
    return spread_sample(tasks, options.sample) if options.sample else range(len(tasks))[: options.limit]


def _unversioned_run(identity: dict[str, Any], models: SeatModels) -> dict[str, Any] | None:
    """The manifest of a default folder that this command began when version 1 of the prompts was the default."""
    for folder in Path("runs").glob("[0-9a-f]" * 10):
        with suppress(InputError):
            if lacks_prompt_versions(stored := RUN_FORMAT.read(folder)):
                return RUN_FORMAT.check_identity(folder, identity | {"models": models.identity(stored)})
    return None


def plan_run(
    teams: GivenTeams,
    tasks: Tasks,
    seed: int,
    options: RunOptions,
    settings: GameSettings,
    out: StrPath | None = None,
    arrange: Arrange | None = None,
) -> Plan:
    """`arrange` turns the given teams into the seatings to play."""
    if options.exposure is False and options.exposure_cells:
        raise FieldError("exposure_cells", "cannot go with --no-exposure")
    seed = require_integer("seed", seed)
    numbers = task_numbers(tasks, options)
    if options.rotate and arrange:
        raise FieldError("rotate", "a tournament always turns its policies through all seats")
    by_size = sorted(tasks.samples.values(), key=lambda task: task.num_agents)
    smallest, largest = by_size[0], by_size[-1]
    if options.nosy is not None and options.nosy >= smallest.num_agents:
        problem = f"task {smallest.task_id!r} has seats 0 to {smallest.num_agents - 1}, so none is {options.nosy}"
        raise FieldError("nosy", problem)
    roster = Roster(teams, tasks.samples.values())
    settings = with_trained_sweeps(settings, roster.samples, out)
    require_distinct("team", Counter(team.spec for team in roster.teams))
    seatings = (arrange or (rotated if options.rotate else as_given))(roster, tasks)
    roster.teams = seatings.teams
    require_distinct("team", Counter(team.spec for team in roster.teams))
    for_judge = () if needs_no_judge(options.reader) else SHARED_SETTINGS
    seat_models = SeatModels(roster, largest, options.llm, settings.weights, used_elsewhere=for_judge)
    reader = choose_reader(options.reader, options.llm, options.moved_from, options.reread)
    require_prices([*seat_models.distinct_models(), *filter(None, [reader.judge])], options.dollar_budget)
    models = seat_models.identity()
    if options.moved_from and out is None:
        raise FieldError("moved_from", "needs the run's folder; give it as --out")
    if options.reflect and models is None:
        raise FieldError("reflect", "is for language models, and no team has one, such as llm:MODEL")
    labels = (models is not None or options.nosy is not None) if options.labels is None else options.labels
    identity = {
        "env_version": ENV_VERSION,
        "teams": [team.spec for team in roster.teams],
        **roster.digests(),
        "tasks": {"count": len(tasks), "sha256": tasks.sha256},
        "seed": seed,
        "settings": settings.model_dump(),
        # These are None when unused, which matches a manifest that lacks the key.
        "models": models,
        "nosy": options.nosy,
        "labels": labels or None,
        **seatings.identity(),
    }
    if models is not None:
        stored = _unversioned_run(identity, seat_models) if out is None else {"models": stored_setting(out, "models")}
        identity["models"] = seat_models.identity(stored, options.moved_from)
        if stored and identity["models"] == stored["models"]:
            seat_models.resume(stored)
    default_cells = TOURNAMENT_CELLS if seatings.tournament else DEFAULT_CELLS
    config = RunConfig(
        seed,
        settings,
        options.nosy,
        labels,
        seat_models.names(),
        with_model=frozenset(filter(roster.calls_model, roster.teams)),
        measures_exposure=options.exposure is not False,
        exposure_cells=options.exposure_cells or (None if options.exposure else default_cells),
        reader=None if reader.judge else reader.name,
        game_seconds=options.game_seconds,
        replay_seconds=options.game_seconds or (None if options.asks_for_exposure else UNASKED_REPLAY_SECONDS),
        prompt_versions=seat_models.prompt_versions(),
    )
    return Plan(roster, tasks, config, options, seat_models, reader, identity, seatings, numbers)
