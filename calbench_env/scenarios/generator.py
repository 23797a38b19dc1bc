"""Generates scenarios and the built-in suites. Each scenario is built around a hidden schedule, so it is feasible.

All randomness comes from `Random.random`, the only method whose stream is stable across Python versions.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from hashlib import sha256
from itertools import count, cycle, islice, permutations
from random import Random
from typing import Annotated, Any, Self, TypeVar

import numpy as np
from pydantic import BeforeValidator, Field, field_validator, model_validator

from calbench_env.errors import MAX_AGENTS, MAX_MEETINGS, MAX_SLOTS, FieldError, brief, require_integer, suggest
from calbench_env.io.validation import Natural, Price, Settings, whole_number
from calbench_env.oracle import solve
from calbench_env.rules.scenario import Calendar, Item, Meeting, Scenario, shared_errand

COST_MIXES = {"uniform": (1,), "varied": (1, 100, 1000)}
DIFFICULTIES = ("easy", "medium", "hard")
PAPER_DENSITIES = (0.6, 0.8, 1.0)

# The minimum number of candidates to grade, for games that are small enough to solve quickly.
_CANDIDATES = 90
_SMALL_CELLS, _SMALL_MEETINGS = 1000, 10

_T = TypeVar("_T")


def _as_tuple(value: object) -> object:
    return tuple(value) if isinstance(value, list | tuple | np.ndarray) and np.ndim(value) else (value,)


_Density = Annotated[float, Field(ge=0, le=1, strict=True)]
_Size = Annotated[int, *whole_number(1, MAX_AGENTS)]
_ONE_OR_MORE = (Field(min_length=1), BeforeValidator(_as_tuple))


class GeneratorSettings(Settings):
    """The settings of the scenario generator. A tuple field also accepts a single value."""

    num_agents: _Size = 5
    """The number of agents, each of whom has one calendar."""
    num_slots: Annotated[int, *whole_number(1, MAX_SLOTS)] = 16
    """The number of slots in each calendar."""
    num_meetings: Annotated[int, *whole_number(1, MAX_MEETINGS)] = 5
    """The number of meetings to schedule, one in each round."""
    meeting_size: Annotated[tuple[_Size, ...], *_ONE_OR_MORE] | None = None
    """One size, or (minimum, maximum). The default is 3, or all the agents if there are fewer."""
    density: Annotated[tuple[_Density, ...], *_ONE_OR_MORE] = (0.8,)
    """The fraction of slots that hold an errand: one value for all agents, or one for each."""
    density_choices: Annotated[tuple[_Density, ...], *_ONE_OR_MORE] | None = None
    """An alternative to `density`: each agent in each scenario draws its density from these values."""
    costs: Annotated[tuple[Price, ...], *_ONE_OR_MORE] = COST_MIXES["varied"]
    """The errand costs, mixed evenly in each calendar: "uniform", "varied", or a list of costs."""
    blocked: Annotated[tuple[Natural, ...], *_ONE_OR_MORE] = (0,)
    """How many of a calendar's errands are blocked: one number for all, or one for each agent."""
    prior_meetings: Annotated[int, *whole_number(0, MAX_MEETINGS)] = 0
    """How many meetings are on the calendars from the start."""
    meeting_cost: Price = 1
    """What each participant pays when a meeting moves."""

    @field_validator("costs", mode="before")
    @classmethod
    def _named_costs(cls, value: Any) -> Any:
        if isinstance(value, str) and value not in COST_MIXES:
            raise FieldError("", f"unknown mix {value!r}; {suggest(value, COST_MIXES)} (or list the costs)")
        return COST_MIXES[value] if isinstance(value, str) else value

    @property
    def sizes(self) -> tuple[int, int]:
        """The minimum and maximum number of participants in a meeting."""
        sizes = self.meeting_size or (min(3, self.num_agents),)
        return sizes[0], sizes[-1]

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        # These checks assume the worst draw, so that settings that pass work with every seed.
        agents, (least, most) = self.num_agents, self.sizes
        if len(self.meeting_size or ()) > 2 or least > most:
            raise FieldError("meeting_size", "should be one size, or the minimum and then the maximum")
        if most > agents:
            raise FieldError("meeting_size", f"a meeting of {most} needs more than {agents} agents")
        if self.density_choices and "density" in self.model_fields_set:
            raise FieldError("density_choices", "cannot be combined with a density")
        for name in ("density", "blocked"):
            if (given := len(getattr(self, name))) not in (1, agents):
                raise FieldError(name, f"has {given} values; give one, or one for each of the {agents} agents")

        meetings = self.num_meetings + self.prior_meetings
        if meetings > (room := self.num_slots * (agents // most)):
            problem = f"{self.num_slots} slots and {agents} agents have room for {room} meetings of {most}"
            raise FieldError("num_meetings", f"{problem}, not {meetings}")

        attended = -(-meetings * most // agents)
        for agent in range(agents):
            density = min(self.density_choices or (for_agent(self.density, agent),))
            errands = min(round(self.num_slots * density), self.num_slots - attended)
            spare = max(0, errands - min(attended, self.num_meetings))
            if for_agent(self.blocked, agent) > spare:
                problem = f"at density {density} only {spare} errands are certain to be outside the hidden schedule"
                raise FieldError("blocked", f"{problem}, so {for_agent(self.blocked, agent)} cannot be blocked")
        return self


def for_agent(values: tuple[_T, ...], agent: int) -> _T:
    """Look up an agent's value in a setting that holds one value for all agents, or one for each."""
    return values[agent % len(values)]


_Booking = tuple[tuple[int, ...], int]  # A meeting's participants and its hidden slot.


def draw_scenario(settings: GeneratorSettings, rng: Random, task_id: str = "generated") -> Scenario:
    least, most = settings.sizes
    total = settings.num_meetings + settings.prior_meetings
    sizes = [choose(range(least, most + 1), rng) for _ in range(total)]
    bookings = _book_at_random(settings, sizes, rng) or _book_densely(settings, sizes, rng)
    # Without this shuffle, the early meetings would reveal who attends the next one.
    bookings[: settings.num_meetings] = shuffled(bookings[: settings.num_meetings], rng)
    meetings = [(Meeting(key, agents, settings.meeting_cost), slot) for key, (agents, slot) in enumerate(bookings, 1)]
    new, prior = meetings[: settings.num_meetings], meetings[settings.num_meetings :]

    choices, agents = settings.density_choices, range(settings.num_agents)
    densities = [choose(choices, rng) if choices else for_agent(settings.density, agent) for agent in agents]
    calendars = []
    for agent, density in enumerate(densities):
        hidden = [slot for meeting, slot in new if agent in meeting.participants]
        booked = {slot: meeting for meeting, slot in prior if agent in meeting.participants}
        calendars.append(_calendar(settings, density, agent, hidden, booked, rng))
    params = {"density": densities[0] if len(set(densities)) == 1 else densities}
    return Scenario(task_id, tuple(calendars), tuple(meeting for meeting, _ in new), {"params": params})


def with_balanced_speakers(meetings: Sequence[Meeting], rng: Random) -> tuple[Meeting, ...]:
    """Give each meeting a speaker order, such that no agent has the same place in two meetings.

    That is always possible if the meetings have one size, and no agent attends more meetings than that.
    """

    def orders(left: Sequence[Meeting], taken: set[tuple[int, int]]) -> Iterator[tuple[Meeting, ...]]:
        if not left:
            yield ()
            return
        for order in shuffled(permutations(left[0].participants), rng):
            if taken.isdisjoint(places := set(enumerate(order))):
                yield from ((replace(left[0], speaker_order=order), *rest) for rest in orders(left[1:], taken | places))

    return next(orders(meetings, set()))


def shuffled(items: Iterable[_T], rng: Random) -> list[_T]:
    return sorted(items, key=lambda _: rng.random())


def choose(items: Sequence[_T], rng: Random) -> _T:
    return items[int(rng.random() * len(items))]


def _book_at_random(settings: GeneratorSettings, sizes: list[int], rng: Random) -> list[_Booking] | None:
    """Give each meeting the least busy agents and a slot that is free for them all. None if no such slot exists."""
    booked: list[set[int]] = [set() for _ in range(settings.num_agents)]
    bookings = []
    for size in sizes:
        agents = sorted(range(settings.num_agents), key=lambda agent: len(booked[agent]) + rng.random())[:size]
        taken = set().union(*[booked[agent] for agent in agents])
        vacant = [slot for slot in range(settings.num_slots) if slot not in taken]
        if not vacant:
            return None
        slot = choose(vacant, rng)
        for agent in agents:
            booked[agent].add(slot)
        bookings.append((tuple(sorted(agents)), slot))
    return bookings


def _book_densely(settings: GeneratorSettings, sizes: list[int], rng: Random) -> list[_Booking]:
    """Fallback for crowded settings: assign agents round-robin, so that consecutive meetings can share a slot."""
    agents = cycle(shuffled(range(settings.num_agents), rng))
    slots = shuffled(range(settings.num_slots), rng)
    per_slot = settings.num_agents // settings.sizes[1]
    return [(tuple(sorted(islice(agents, size))), slots[index // per_slot]) for index, size in enumerate(sizes)]


def _calendar(
    settings: GeneratorSettings, density: float, agent: int, hidden: list[int], priors: dict[int, Meeting], rng: Random
) -> Calendar:
    size = settings.num_slots
    errands = min(round(size * density), size - len(hidden) - len(priors))
    elsewhere = shuffled([slot for slot in range(size) if slot not in hidden and slot not in priors], rng)
    slots = (shuffled(hidden, rng) + elsewhere)[:errands]
    # As in the paper's tasks, leftover errands take the first costs. With fewer errands than costs, pick at random.
    mix = settings.costs if errands >= len(settings.costs) else shuffled(settings.costs, rng)
    costs = shuffled(islice(cycle(mix), errands), rng)
    immovable = set(elsewhere[: for_agent(settings.blocked, agent)])

    items: list[Item | None] = [priors.get(slot) for slot in range(size)]
    for number, slot, cost in zip(count(1), sorted(slots), costs):
        items[slot] = shared_errand(number, cost, slot in immovable, None)
    return tuple(items)


class ScenarioSource:
    """Draws scenarios from a given pool, or else from the generator. All have the same numbers of agents and slots."""

    def __init__(self, pool: Iterable[Scenario] | None, settings: dict[str, Any]) -> None:
        self._rng: Random | None = None
        self.origin: GeneratorSettings | list[Scenario]
        if pool is None:
            self.origin = GeneratorSettings(**settings)
            self.shape = (self.origin.num_agents, self.origin.num_slots)
            return
        if settings:
            raise FieldError(next(iter(settings)), "is for the generator, so it cannot go with scenarios=")
        self.origin = list(pool) if isinstance(pool, Iterable) else []
        if not self.origin or not all(isinstance(scenario, Scenario) for scenario in self.origin):
            raise FieldError("scenarios", f"should be a list of scenarios, got {brief(pool)}")
        self.shape = (self.origin[0].num_agents, self.origin[0].num_slots)
        for scenario in self.origin:
            self.check(scenario, "scenarios")

    def seed(self, seed: int) -> None:
        self._rng = Random(f"env/{require_integer('seed', seed)}")  # The prefix separates it from the suites' streams.

    def draw(self) -> Scenario:
        self._rng = self._rng or Random()
        if isinstance(self.origin, list):
            return choose(self.origin, self._rng)
        return draw_scenario(self.origin, self._rng)

    def check(self, scenario: object, field: str = "scenario") -> Scenario:
        """Return the scenario, or raise if it does not fit the environment's spaces."""
        if not isinstance(scenario, Scenario):
            raise FieldError(field, f"should be a Scenario (see parse_scenario), got {brief(scenario)}")
        if (scenario.num_agents, scenario.num_slots) != self.shape:
            needs = f"{scenario.task_id!r} needs num_agents={scenario.num_agents}, num_slots={scenario.num_slots}"
            raise FieldError(field, f"{needs}, but this environment has {self.shape[0]} and {self.shape[1]}")
        return scenario


_UNIFORM = [GeneratorSettings(costs=(1,), density=(density,)) for density in PAPER_DENSITIES]
_VARIED = [GeneratorSettings(costs=(1, 100, 1000), density=(density,)) for density in PAPER_DENSITIES]
_mixed = partial(GeneratorSettings, density_choices=PAPER_DENSITIES)
_BLOCKED_90 = [_mixed(costs=costs, blocked=(count,)) for count in (2, 4, 6) for costs in ((1,), (1, 10, 100))]
_BLOCKED = [family for family in _BLOCKED_90 if family.costs != (1,)]
_LARGE = [GeneratorSettings(num_agents=50, num_slots=160, num_meetings=50, meeting_size=(3, 6))]

# For each suite: its families of generator settings, and its number of tasks.
_CONTENTS = {
    "uniform": (_UNIFORM, 36),
    "varied": (_VARIED, 36),
    "blocked": (_BLOCKED, 45),
    "large": (_LARGE, 10),
    "blocked90": (_BLOCKED_90, 90),
}
_PARTS = {"standard": ("uniform", "varied")} | {name: (name,) for name in _CONTENTS}
SUITES = tuple(_PARTS)


def load_suite(name: str = "standard") -> list[Scenario]:
    """Return the tasks of a built-in suite. They never change within an environment version."""
    return [task for part in _parts(name, "suite") for task in _graded(*_CONTENTS[part], part, f"suite/{part}", name)]


def generate_scenarios(count: int, *, seed: int = 0, like: str | None = None, **settings: Any) -> list[Scenario]:
    """Generate `count` tasks from the generator's `settings`, or from the settings of the suite named by `like`.

    No seed reproduces the tasks of a built-in suite, so these are safe to tune on.
    """
    count, seed = require_integer("count", count, 1), require_integer("seed", seed, 0)
    if like is None:
        families = [GeneratorSettings(**settings)]
    elif settings:
        raise FieldError(next(iter(settings)), f"cannot be set for tasks like those of the suite {like!r}")
    else:
        families = [family for part in _parts(like, "like") for family in _CONTENTS[part][0]]
    # Different requests get different ids, so that their files can be evaluated together.
    request = repr([count, seed, *(family.model_dump(exclude_defaults=True) for family in families)])
    name = f"{like or 'task'}-{sha256(request.encode()).hexdigest()[:6]}"
    stream = f"fresh/{like}/{seed}" if like else f"fresh/{seed}"
    return _graded(families, count, name, stream, like)


def _parts(name: str, field: str) -> tuple[str, ...]:
    if name not in _PARTS:
        raise FieldError(field, f"unknown suite {brief(name)}; {suggest(str(name), _PARTS)}")
    return _PARTS[name]


def _graded(families: list[GeneratorSettings], count: int, name: str, stream: str, like: str | None) -> list[Scenario]:
    """Take tasks round-robin from each family and difficulty, so that any long prefix of the list is balanced."""
    each = -(-count // len(families))
    pools = [_tertiles(family, each, Random(f"{stream}/{index}")) for index, family in enumerate(families)]
    tasks = []
    for number in range(count):
        turn, family = divmod(number, len(families))
        rank, level = divmod(turn, len(DIFFICULTIES))
        drawn = pools[family][level][rank]
        meetings = drawn.meetings
        if like == "blocked90":
            meetings = with_balanced_speakers(meetings, Random(f"{stream}/speakers/{number}"))
        metadata = drawn.metadata | {"difficulty": DIFFICULTIES[level]}
        task = Scenario(f"{name}-{number:03}", drawn.calendars, meetings, metadata)
        task.solved.update(drawn.solved)
        tasks.append(task)
    return tasks


def _tertiles(settings: GeneratorSettings, wanted: int, rng: Random) -> list[list[Scenario]]:
    """Generate candidates, split them into thirds by the oracle's cost, and shuffle each third."""
    cells, meetings = settings.num_agents * settings.num_slots, settings.num_meetings + settings.prior_meetings
    small = cells <= _SMALL_CELLS and meetings <= _SMALL_MEETINGS
    third = -(-max(wanted, _CANDIDATES if small else 0) // 3)
    candidates = [draw_scenario(settings, rng) for _ in range(3 * third)]
    candidates.sort(key=lambda scenario: solve(scenario).cost)
    return [shuffled(candidates[start : start + third], rng) for start in range(0, 3 * third, third)]
