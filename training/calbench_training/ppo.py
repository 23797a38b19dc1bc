"""MaskablePPO, set up from a recipe."""

from functools import partial

import numpy as np
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecMonitor

from calbench_agents.learned.network import NetworkSettings
from calbench_agents.teams import seat_env
from calbench_training.network import SlotPolicy
from calbench_training.recipe import Recipe
from calbench_training.seating import stream_seed
from calbench_training.vec_env import MixedVecEnv, SelfPlayVecEnv


class Learner(MaskablePPO):
    """Adds the recipe's schedules, which go by the steps taken and so survive a restart."""

    policy: SlotPolicy

    def __init__(self, recipe: Recipe, size: NetworkSettings, steps_taken: int, device: torch.device) -> None:
        self._settings = settings = recipe.ppo
        self.games = training_games(recipe, steps_taken)
        self.rollout_size = settings.rollout_steps * self.games.num_envs
        super().__init__(
            SlotPolicy,
            VecMonitor(self.games),
            n_steps=settings.rollout_steps,
            batch_size=_even_batch(self.rollout_size, settings.batch_size),
            n_epochs=settings.epochs,
            gamma=1.0,  # With less, stalling would discount costs.
            gae_lambda=settings.gae_lambda,
            clip_range=settings.clip_range,
            vf_coef=settings.value_weight,
            stats_window_size=1000,
            policy_kwargs={"network": size.model_dump()},
            seed=stream_seed(recipe.seed, "learner", steps_taken) % 2**32,
            device=device,
        )
        self.num_timesteps = steps_taken

    def learn_once(self) -> None:
        """One rollout, and the update from it."""
        settings = self._settings
        self._left = max(0.0, 1 - self.num_timesteps / settings.steps)
        self.ent_coef = settings.entropy * self._left
        self.policy.actor.requires_grad_(self.num_timesteps >= settings.critic_first)
        self.learn(self.rollout_size, reset_num_timesteps=False)

    def _update_learning_rate(self, optimizers: list[torch.optim.Optimizer] | torch.optim.Optimizer) -> None:
        actor, critic = self.policy.optimizer.param_groups
        actor["lr"], critic["lr"] = self._settings.learning_rate * self._left, self._settings.critic_learning_rate
        self.logger.record("train/learning_rate", actor["lr"])


def training_games(recipe: Recipe, steps_taken: int) -> MixedVecEnv:
    """Each kind of game gets its share of the environments, and at least one."""
    variants = recipe.variants(recipe.ppo)
    ends = np.rint(np.cumsum([0, *(variant.share for variant in variants)]) * recipe.ppo.envs)
    parts: list[VecEnv] = []
    for index, (variant, share) in enumerate(zip(variants, np.diff(ends), strict=True)):
        count = max(1, int(share))
        if variant.teammates is None:  # A step is a small part of training, so the threads are left to PyTorch.
            parts.append(SelfPlayVecEnv(count, num_threads=1, **variant.env))
        else:
            parts.append(DummyVecEnv([partial(seat_env, teammates=variant.teammates, **variant.env)] * count))
        parts[-1].seed(stream_seed(recipe.seed, "games", index, steps_taken))
    return MixedVecEnv(parts)


def _even_batch(rollout: int, wanted: int) -> int:
    """The nearest size that leaves no short batch, whose advantages could not be normalised."""
    return min((size for size in range(2, rollout + 1) if rollout % size == 0), key=lambda size: abs(size - wanted))
