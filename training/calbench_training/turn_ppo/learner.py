"""The learner for whole turns: shared networks, a PPO for each variant of the game, and the schedules.

In the curriculum, games grow from two slots to their real size as they are mastered, and then talk gets its price.
"""

from dataclasses import asdict, dataclass, replace
from math import floor
from random import Random
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from torch import nn

from calbench_agents.learned.network import TurnNetwork, input_sizes
from calbench_env import Scenario
from calbench_env.scenarios.generator import GeneratorSettings, draw_scenario
from calbench_training.episodes import stream_seed
from calbench_training.recipe import Recipe, Turns, Variant, generator_settings
from calbench_training.turn_ppo.games import CENTRAL_FEATURES, TurnGames
from calbench_training.turn_ppo.ppo import ActorClass, TurnCritic, TurnPpo, export

_FIRST_SLOTS, _SHUFFLED_UP_TO, _SCENARIOS = 2, 6, 300
_MEMORY = 0.7  # The share of the running success rate that each rollout keeps.
# The last shares of a run over which the learning rate and the exploration bonuses fall to 0.
_RATE_FALLS, _EXPLORATION_FALLS = 0.4, 0.6


@dataclass
class Curriculum:
    """The state of the curriculum. A checkpoint stores these fields."""

    slots: int | None  # The size of the present stage's games. None once the real games are played.
    success: float = 0.0
    began: int = 0  # The step at which the stage began.
    priced_from: int | None = None  # The step at which talk began to cost.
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


class TurnLearner:
    def __init__(self, recipe: Recipe, steps: int, device: torch.device, logger: Logger, actor: ActorClass) -> None:
        assert recipe.turns is not None
        self._recipe, self._settings, self._device, self._logger = recipe, recipe.turns, device, logger
        self._actor_class, self._variants = actor, recipe.variants(recipe.ppo)
        self.num_timesteps = steps
        self.callback: BaseCallback | None = None
        self.stopped = False
        seed = stream_seed(recipe.seed, "learner", steps) % 2**32
        torch.manual_seed(seed)
        np.random.seed(seed)
        self._rng, self.policy = Random(seed), nn.ModuleDict()
        self._curriculum = Curriculum.start(self._settings)
        if recipe.start_from is not None:  # Small games and free talk would undo what the weights have learned.
            self._curriculum = Curriculum(None, priced_from=None if recipe.ppo.free_talk else -recipe.ppo.steps)
        self._begin()

    @property
    def shortfall(self) -> str | None:
        recipe, curriculum, steps = self._recipe, self._curriculum, self.num_timesteps
        if (slots := curriculum.trained_slots(steps, recipe.shape[1])) is not None:
            restarts = f", after {curriculum.restarts} restart(s) from new weights" if curriculum.restarts else ""
            return f"training ended in the curriculum's games of one meeting and {slots} slots{restarts}"
        pressure = curriculum.pressure(self._settings.price_ramp * recipe.ppo.steps, steps)
        if recipe.teammates is None and pressure < 1:
            return f"training ended when talk had {floor(100 * pressure)}% of its price"
        return None

    def export(self) -> list[TurnNetwork]:
        stage_slots = self._curriculum.trained_slots(self.num_timesteps, self._recipe.shape[1])
        return [export(self.policy["actor"], self._recipe, stage_slots)]

    def optimizer_state(self) -> dict[str, Any]:
        return {"optimizer": self._optimizer.state_dict(), "curriculum": asdict(self._curriculum)}

    def restore_optimizer(self, state: dict[str, Any]) -> None:
        self._optimizer.load_state_dict(state["optimizer"])
        self._curriculum = Curriculum(**state["curriculum"])

    def close(self) -> None:
        self._ppos.clear()

    def learn_once(self) -> float:
        recipe, settings, curriculum, steps = self._recipe, self._settings, self._curriculum, self.num_timesteps
        (kind,) = self._rng.choices(range(len(self._variants)), [variant.share for variant in self._variants])
        ppo, left = self._ppo(kind), recipe.ppo.share_left(steps)
        pressure = curriculum.pressure(settings.price_ramp * recipe.ppo.steps, steps)
        ppo.games.begin_rollout(pressure)
        ppo.exploration, ppo.brevity = min(1.0, left / _EXPLORATION_FALLS), settings.brevity * (1 - pressure)
        ppo.ent_coef, ppo.num_timesteps = recipe.ppo.entropy * ppo.exploration, steps
        rates = recipe.ppo.learning_rate * (steps >= recipe.ppo.critic_first), recipe.ppo.critic_learning_rate
        for group, rate in zip(self._optimizer.param_groups, rates, strict=True):
            group["lr"] = rate * min(1.0, 0.02 + left / _RATE_FALLS)
        ppo.learn(ppo.n_steps * ppo.n_envs, self.callback, log_interval=None, reset_num_timesteps=False)  # type: ignore[arg-type]
        self.num_timesteps = steps = ppo.num_timesteps
        self.stopped = not ppo.rollout_buffer.full

        outcomes = np.concatenate([step.outcome.success for step in ppo.games.steps])
        success = float(outcomes.mean()) if len(outcomes) else curriculum.success
        stage = {"slots": curriculum.slots or recipe.shape[1], "pressure": pressure, "restarts": curriculum.restarts}
        for name, value in (stage | {"success": success}).items():
            self._logger.record_mean(f"curriculum/{name}", value)
        if curriculum.advance(settings, success, steps, recipe.shape[1], steps >= recipe.ppo.free_talk):
            self._ppos.clear()
        elif curriculum.stalled(settings, steps):
            self._curriculum = Curriculum.start(settings, steps, curriculum.restarts + 1)
            self._begin()
        return ppo.games.seconds

    def _begin(self) -> None:
        """Start from new random weights."""
        vocabulary, size = self._recipe.vocabulary, self._recipe.network
        slot, context = input_sizes(vocabulary)
        self.policy["actor"] = self._actor_class(slot, context, vocabulary.num_outputs, size)
        self.policy["critic"] = TurnCritic(CENTRAL_FEATURES if self._settings.central_critic else slot, context, size)
        self.actors: list[Any] = [self.policy["actor"]]
        groups = [{"params": network.to(self._device).parameters()} for network in self.policy.values()]
        self._optimizer = torch.optim.Adam(groups, betas=(0.9, 0.99), fused=True)
        self._ppos: dict[int, TurnPpo] = {}

    def _ppo(self, kind: int) -> TurnPpo:
        if kind not in self._ppos:
            seed = stream_seed(self._recipe.seed, "games", kind, self.num_timesteps)
            games = TurnGames(self._recipe, self._curriculum.game(self._variants[kind], seed), seed)
            self._ppos[kind] = TurnPpo(games, self.policy, self._optimizer, self._recipe.ppo, self._device)
            self._ppos[kind].set_logger(self._logger)
        return self._ppos[kind]
