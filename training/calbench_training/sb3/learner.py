"""MaskablePPO, set up from a recipe."""

from functools import partial
from typing import Any

import numpy as np
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecMonitor

from calbench_agents.learned.network import NetworkSettings
from calbench_agents.loading.teammates import seat_env
from calbench_env import vector_env
from calbench_training.episodes import stream_seed
from calbench_training.recipe import Recipe
from calbench_training.sb3.buffer import SeatBuffer
from calbench_training.sb3.policy import SlotPolicy
from calbench_training.sb3.vec_env import MixedVecEnv, SelfPlayVecEnv


class Sb3Learner(MaskablePPO):
    """Adds the recipe's schedules, which go by the steps taken and so survive a restart."""

    policy: SlotPolicy
    rollout_buffer: SeatBuffer  # type: ignore[assignment]

    def __init__(
        self, recipe: Recipe, size: NetworkSettings, steps_taken: int, device: torch.device, logger: Logger
    ) -> None:
        self._recipe, settings = recipe, recipe.ppo
        self.games = training_games(recipe, steps_taken)
        if settings.steps and any(isinstance(part, SelfPlayVecEnv) for part in self.games.parts):
            vector_env(1).reset()  # Compiles now, so that this does not count as PPO's time.
        self.rollout_size = settings.rollout_steps * self.games.num_envs
        super().__init__(
            SlotPolicy,
            VecMonitor(self.games),
            n_steps=settings.rollout_steps,
            batch_size=settings.batch_size,
            n_epochs=settings.epochs,
            gamma=1.0,  # With less, stalling would discount costs.
            gae_lambda=settings.gae_lambda,
            clip_range=settings.clip_range,
            vf_coef=settings.value_weight,
            rollout_buffer_class=SeatBuffer,
            stats_window_size=1000,
            policy_kwargs={"network": size.model_dump()},
            seed=stream_seed(recipe.seed, "learner", steps_taken) % 2**32,
            device=device,
        )
        self.num_timesteps = steps_taken
        self.rollout_buffer.sure_share = settings.sure_share
        self.set_logger(logger)
        self.actors = [self.policy.actor]

    @property
    def env_seconds(self) -> float:
        return self.games.seconds

    def optimizer_state(self) -> dict[str, Any]:
        return self.policy.optimizer.state_dict()

    def restore_optimizer(self, state: dict[str, Any]) -> None:
        self.policy.optimizer.load_state_dict(state)

    def close(self) -> None:
        self.games.close()

    def learn_once(self) -> None:
        """One rollout, and the update from it."""
        settings = self._recipe.ppo
        self._left = settings.share_left(self.num_timesteps)
        self.ent_coef = settings.entropy * self._left
        self.policy.actor.requires_grad_(self.num_timesteps >= settings.critic_first)
        talk_was_free = self.num_timesteps < settings.free_talk
        self.learn(self.rollout_size, self._note_step, reset_num_timesteps=False)
        if talk_was_free and self.num_timesteps >= settings.free_talk:
            self.games.parts = training_games(self._recipe, self.num_timesteps).parts
            self._last_obs = None  # Which makes the next rollout begin with a reset.

    def _note_step(self, *_: object) -> bool:
        buffer = self.rollout_buffer
        buffer.entropies[buffer.pos], buffer.seats[buffer.pos] = self.policy.last_entropies.cpu(), self.games.acted
        return True

    def _update_learning_rate(self, optimizers: list[torch.optim.Optimizer] | torch.optim.Optimizer) -> None:
        actor, critic = self.policy.optimizer.param_groups
        actor["lr"], critic["lr"] = self._recipe.ppo.learning_rate * self._left, self._recipe.ppo.critic_learning_rate
        self.logger.record("train/learning_rate", actor["lr"])


def training_games(recipe: Recipe, steps_taken: int) -> MixedVecEnv:
    """Each kind of game gets its share of the environments, and at least one."""
    variants = recipe.variants(recipe.ppo)
    ends = np.rint(np.cumsum([0, *(variant.share for variant in variants)]) * recipe.ppo.envs)
    parts: list[VecEnv] = []
    for index, (variant, share) in enumerate(zip(variants, np.diff(ends), strict=True)):
        count = max(1, int(share))
        settings = recipe.ppo.env_at(steps_taken, variant.env)
        if variant.teammates is None:  # A step is a small part of training, so the threads are left to PyTorch.
            parts.append(SelfPlayVecEnv(count, num_threads=1, **settings))
        else:
            parts.append(DummyVecEnv([partial(seat_env, teammates=variant.teammates, **settings)] * count))
        parts[-1].seed(stream_seed(recipe.seed, "games", index, steps_taken))
    return MixedVecEnv(parts)
