"""Sets of generated tasks, graded by difficulty, and the built-in suites."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from random import Random
from typing import Any

from calbench_env.errors import FieldError, brief, require_integer, suggest
from calbench_env.oracle import solve
from calbench_env.rules.scenario import Scenario
from calbench_env.scenarios.generator import draw_scenario, shuffled
from calbench_env.scenarios.settings import COST_MIXES, GeneratorSettings

DIFFICULTIES = ("easy", "medium", "hard")
PAPER_DENSITIES = (0.6, 0.8, 1.0)

# At least this many candidates are graded, up to the sizes at which that is quick.
_CANDIDATES = 90
_SMALL_CELLS, _SMALL_MEETINGS = 1000, 10


@dataclass(frozen=True)
class _Recipe:
    count: int
    families: tuple[GeneratorSettings, ...]


_UNIFORM = tuple(GeneratorSettings(costs=COST_MIXES["uniform"], density=(density,)) for density in PAPER_DENSITIES)
_VARIED = tuple(GeneratorSettings(costs=COST_MIXES["varied"], density=(density,)) for density in PAPER_DENSITIES)
_BLOCKED = tuple(
    GeneratorSettings(costs=(1, 10, 100), density_choices=PAPER_DENSITIES, blocked=(count,)) for count in (2, 4, 6)
)
_LARGE = (GeneratorSettings(num_agents=50, num_slots=160, num_meetings=50, meeting_size=(3, 6)),)

_RECIPES = {
    "uniform": _Recipe(36, _UNIFORM),
    "varied": _Recipe(36, _VARIED),
    "blocked": _Recipe(45, _BLOCKED),
    "large": _Recipe(10, _LARGE),
}
_PARTS = {"standard": ("uniform", "varied")} | {name: (name,) for name in _RECIPES}
SUITES = tuple(_PARTS)


def load_suite(name: str = "standard") -> list[Scenario]:
    """A built-in suite. Its tasks never change within an environment version."""
    return [
        scenario
        for part in _parts(name, "suite")
        for scenario in _graded(_RECIPES[part].families, _RECIPES[part].count, part, f"suite/{part}")
    ]


def generate_scenarios(count: int, *, seed: int = 0, like: str | None = None, **settings: Any) -> list[Scenario]:
    """Fresh tasks, with the generator's `settings` or with those of the suite named by `like`.

    No seed gives the tasks of a built-in suite, so it is safe to tune on these.
    """
    count, seed = require_integer("count", count, 1), require_integer("seed", seed, 0)
    if like is None:
        families = [GeneratorSettings(**settings)]
    elif settings:
        raise FieldError(next(iter(settings)), f"cannot be set for tasks like those of the suite {like!r}")
    else:
        families = [family for part in _parts(like, "like") for family in _RECIPES[part].families]
    # Different requests get different ids, so that their files can be evaluated together.
    request = repr([count, seed, *(family.model_dump(exclude_defaults=True) for family in families)])
    name = f"{like or 'task'}-{sha256(request.encode()).hexdigest()[:6]}"
    return _graded(families, count, name, f"fresh/{like}/{seed}" if like else f"fresh/{seed}")


def _parts(name: str, field: str) -> tuple[str, ...]:
    if name not in _PARTS:
        raise FieldError(field, f"unknown suite {brief(name)}; {suggest(str(name), _PARTS)}")
    return _PARTS[name]


def _graded(families: Sequence[GeneratorSettings], count: int, prefix: str, stream: str) -> list[Scenario]:
    """Tasks dealt in turn from each family and each difficulty, so that any long run of them is balanced."""
    each = -(-count // len(families))
    pools = [_tertiles(family, each, Random(f"{stream}/{index}")) for index, family in enumerate(families)]
    tasks = []
    for number in range(count):
        turn, family = divmod(number, len(families))
        rank, level = divmod(turn, len(DIFFICULTIES))
        drawn = pools[family][level][rank]
        metadata = drawn.metadata | {"difficulty": DIFFICULTIES[level]}
        task = Scenario(f"{prefix}-{number:03}", drawn.calendars, drawn.meetings, metadata)
        task.solved.update(drawn.solved)
        tasks.append(task)
    return tasks


def _tertiles(settings: GeneratorSettings, wanted: int, rng: Random) -> list[list[Scenario]]:
    """Candidates split in three by the oracle's cost, each third in random order."""
    cells, meetings = settings.num_agents * settings.num_slots, settings.num_meetings + settings.prior_meetings
    small = cells <= _SMALL_CELLS and meetings <= _SMALL_MEETINGS
    third = -(-max(wanted, _CANDIDATES if small else 0) // 3)
    candidates = [draw_scenario(settings, rng) for _ in range(3 * third)]
    candidates.sort(key=lambda scenario: solve(scenario).cost)
    return [shuffled(candidates[start : start + third], rng) for start in range(0, 3 * third, third)]
