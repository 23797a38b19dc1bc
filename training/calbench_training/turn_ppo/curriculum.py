"""The curriculum: games grow from two slots to their real size as they are mastered, and then talk gets its price."""

from dataclasses import dataclass, replace
from random import Random

from calbench_env import Scenario
from calbench_env.scenarios.generator import draw_scenario
from calbench_env.scenarios.settings import GeneratorSettings
from calbench_training.recipe import Turns, Variant, generator_settings

_FIRST_SLOTS, _SHUFFLED_UP_TO, _SCENARIOS = 2, 6, 300
_MEMORY = 0.7  # The share of the running success rate that each rollout keeps.


@dataclass
class Curriculum:
    """The state of the curriculum. A checkpoint stores these fields."""

    slots: int | None
    """The size of the present stage's games. None once the real games are played."""
    success: float = 0.0
    began: int = 0
    """The step at which the stage began."""
    priced_from: int | None = None
    """The step at which talk began to cost."""
    restarts: int = 0

    @classmethod
    def start(cls, settings: Turns, steps: int = 0, restarts: int = 0) -> "Curriculum":
        return cls(_FIRST_SLOTS if settings.curriculum else None, began=steps, restarts=restarts)

    def stalled(self, settings: Turns, steps: int) -> bool:
        return self.slots is not None and steps - self.began > settings.patience

    def advance(self, settings: Turns, success: float, steps: int, real_slots: int, may_price: bool) -> bool:
        """Take in a rollout's success rate. Returns whether a new stage has begun."""
        self.success += (1 - _MEMORY) * (success - self.success)
        if self.slots is not None and self.success > settings.advance_at:
            self.slots = _grown(self.slots)
            self.slots, self.success, self.began = self.slots if self.slots < real_slots else None, 0.5, steps
            return True
        ready = self.success > settings.price_at or (self.success > 0.5 and steps - self.began > settings.patience)
        if self.slots is None and self.priced_from is None and ready and may_price:
            self.priced_from = steps
        return False

    def trained_slots(self, steps: int, real_slots: int) -> int | None:
        """The size of the latest games that were played. None if they were the real ones."""
        if steps > self.began or not self.began:
            return self.slots
        slots = _FIRST_SLOTS  # The present stage has only just begun, so find the one before it.
        while _grown(slots) < (self.slots or real_slots):
            slots = _grown(slots)
        return slots

    def pressure(self, ramp: float, steps: int) -> float:
        """How far the price of talk has risen, from 0 to 1. It takes `ramp` steps."""
        return 0.0 if self.priced_from is None else min(1.0, (1 + steps - self.priced_from) / max(1, ramp))

    def game(self, variant: Variant, seed: int) -> Variant:
        """The stage's version of a kind of game: one meeting, few slots and nothing blocked."""
        if self.slots is None:
            return variant
        slots = min(self.slots, generator_settings(variant.env).num_slots)
        env = variant.env | {"num_slots": slots, "num_meetings": 1, "blocked": 0, "prior_meetings": 0}
        if slots <= _SHUFFLED_UP_TO:
            small, rng = generator_settings(env), Random(seed)
            env = {name: value for name, value in env.items() if name not in GeneratorSettings.model_fields}
            env["scenarios"] = [_shuffled(draw_scenario(small, rng), rng) for _ in range(_SCENARIOS)]
        return variant.model_copy(update={"env": env})


def _grown(slots: int) -> int:
    return slots + max(1, slots // 4)


def _shuffled(scenario: Scenario, rng: Random) -> Scenario:
    """The generator puts an errand in one slot of every calendar. Among few slots, all could pick that in silence."""
    return replace(scenario, calendars=tuple(tuple(rng.sample(own, len(own))) for own in scenario.calendars))
