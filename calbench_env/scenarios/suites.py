"""The built-in suites, and newly generated sets of tasks. Both are graded by difficulty."""

from collections.abc import Sequence
from hashlib import sha256
from random import Random
from typing import Any

from calbench_env.errors import FieldError, brief, require_integer, suggest
from calbench_env.oracle import solve
from calbench_env.rules.scenario import Scenario
from calbench_env.scenarios.generator import GeneratorSettings, draw_scenario, shuffled, with_balanced_speakers

DIFFICULTIES = ("easy", "medium", "hard")
PAPER_DENSITIES = (0.6, 0.8, 1.0)

# The minimum number of candidates to grade, for games that are small enough to solve quickly.
_CANDIDATES = 90
_SMALL_CELLS, _SMALL_MEETINGS = 1000, 10

_UNIFORM = [GeneratorSettings(costs=(1,), density=(density,)) for density in PAPER_DENSITIES]
_VARIED = [GeneratorSettings(costs=(1, 100, 1000), density=(density,)) for density in PAPER_DENSITIES]
_BLOCKED_90 = [
    GeneratorSettings(costs=costs, density_choices=PAPER_DENSITIES, blocked=(count,))
    for count in (2, 4, 6)
    for costs in ((1,), (1, 10, 100))
]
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
_BALANCED_SPEAKERS = {"blocked90"}
_PARTS = {"standard": ("uniform", "varied")} | {name: (name,) for name in _CONTENTS}
SUITES = tuple(_PARTS)


def load_suite(name: str = "standard") -> list[Scenario]:
    """Return the tasks of a built-in suite. They never change within an environment version."""
    parts, balance = _parts(name, "suite"), name in _BALANCED_SPEAKERS
    return [task for part in parts for task in _graded(*_CONTENTS[part], part, f"suite/{part}", balance)]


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
    return _graded(families, count, name, stream, like in _BALANCED_SPEAKERS)


def _parts(name: str, field: str) -> tuple[str, ...]:
    if name not in _PARTS:
        raise FieldError(field, f"unknown suite {brief(name)}; {suggest(str(name), _PARTS)}")
    return _PARTS[name]


def _graded(
    families: Sequence[GeneratorSettings], count: int, prefix: str, stream: str, balance_speakers: bool
) -> list[Scenario]:
    """Take tasks round-robin from each family and difficulty, so that any long prefix of the list is balanced."""
    each = -(-count // len(families))
    pools = [_tertiles(family, each, Random(f"{stream}/{index}")) for index, family in enumerate(families)]
    tasks = []
    for number in range(count):
        turn, family = divmod(number, len(families))
        rank, level = divmod(turn, len(DIFFICULTIES))
        drawn = pools[family][level][rank]
        metadata = drawn.metadata | {"difficulty": DIFFICULTIES[level]}
        meetings = drawn.meetings
        if balance_speakers:
            meetings = with_balanced_speakers(meetings, Random(f"{stream}/speakers/{number}"))
        task = Scenario(f"{prefix}-{number:03}", drawn.calendars, meetings, metadata)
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
