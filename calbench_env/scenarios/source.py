"""The stream of scenarios that an environment resets to."""

from collections.abc import Iterable
from random import Random
from typing import Any

from calbench_env.errors import FieldError, brief, require_integer
from calbench_env.rules.scenario import Scenario
from calbench_env.scenarios.generator import draw_scenario
from calbench_env.scenarios.settings import GeneratorSettings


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
        seed = require_integer("seed", seed)
        self._rng = Random(f"env/{seed}")  # The prefix separates this stream from those of the suites.

    def draw(self) -> Scenario:
        self._rng = self._rng or Random()
        if isinstance(self.origin, list):
            return self.origin[int(self._rng.random() * len(self.origin))]
        return draw_scenario(self.origin, self._rng)

    def check(self, scenario: object, field: str = "scenario") -> Scenario:
        """Return the scenario, or raise if it does not fit the environment's spaces."""
        if not isinstance(scenario, Scenario):
            raise FieldError(field, f"should be a Scenario (see parse_scenario), got {brief(scenario)}")
        if (scenario.num_agents, scenario.num_slots) != self.shape:
            needs = f"{scenario.task_id!r} needs num_agents={scenario.num_agents}, num_slots={scenario.num_slots}"
            raise FieldError(field, f"{needs}, but this environment has {self.shape[0]} and {self.shape[1]}")
        return scenario
