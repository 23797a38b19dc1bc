"""MaskablePPO, set up from a recipe."""

from functools import partial
from typing import Any, cast

import numpy as np
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecMonitor

from calbench_agents.learned.network import Network, NetworkSettings
from calbench_agents.loading.teammates import seat_env
from calbench_env import vector_env
from calbench_training.episodes import stream_seed
from calbench_training.recipe import Recipe
from calbench_training.sb3.buffer import SeatBuffer
from calbench_training.sb3.policy import SlotPolicy
from calbench_training.sb3.vec_env import MixedVecEnv, SelfPlayVecEnv


class Sb3Learner(MaskablePPO):
    """MaskablePPO with the recipe's schedules, which depend only on the step count and so survive a restart."""

    policy: SlotPolicy
    rollout_buffer: SeatBuffer  # type: ignore[assignment]
    callback: BaseCallback | None = None
    stopped = False
    shortfall = None

    def __init__(
        self, recipe: Recipe, size: NetworkSettings, steps_taken: int, device: torch.device, logger: Logger
    ) -> None:
        self._recipe, settings = recipe, recipe.ppo
        self.games = training_games(recipe, steps_taken)
        if settings.steps and any(isinstance(part, SelfPlayVecEnv) for part in self.games.parts):
            vector_env(1).reset()  # Trigger Numba's compilation now, so that it is not timed as part of PPO.
        self.rollout_size = settings.rollout_steps * self.games.num_envs
        super().__init__(
            SlotPolicy,
            VecMonitor(self.games),
            n_steps=settings.rollout_steps,
            batch_size=settings.batch_size,
            n_epochs=settings.epochs,
            gamma=1.0,  # With discounting, an agent could reduce its costs by stalling.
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
        self.policy.optimizer.register_step_pre_hook(self._set_critic_rate)

    @property
    def env_seconds(self) -> float:
        return self.games.seconds

    def export(self) -> list[Network]:
        return [actor.export() for actor in self.actors]

    def optimizer_state(self) -> dict[str, Any]:
        return self.policy.optimizer.state_dict()

    def restore_optimizer(self, state: dict[str, Any]) -> None:
        self.policy.optimizer.load_state_dict(state)

    def close(self) -> None:
        self.games.close()

    def learn_once(self) -> None:
        """Collect one rollout and update the networks on it."""
        settings = self._recipe.ppo
        left = settings.share_left(self.num_timesteps)
        self.lr_schedule = lambda _: settings.learning_rate * left
        self.ent_coef = settings.entropy * left
        self.policy.actor.requires_grad_(self.num_timesteps >= settings.critic_first)
        talk_was_free = self.num_timesteps < settings.free_talk
        own = ConvertCallback(self._record_step)
        self.learn(self.rollout_size, [own, self.callback] if self.callback else own, reset_num_timesteps=False)
        self.stopped = not self.rollout_buffer.full
        if talk_was_free and self.num_timesteps >= settings.free_talk:
            self.games.parts = training_games(self._recipe, self.num_timesteps).parts
            self.set_env(cast(VecEnv, self.env), force_reset=True)

    def _record_step(self, *_: object) -> bool:
        buffer = self.rollout_buffer
        buffer.entropies[buffer.pos], buffer.seats[buffer.pos] = self.policy.last_entropies.cpu(), self.games.acted
        return True

    def _set_critic_rate(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        """Runs before each optimiser step, since Stable-Baselines3 gives every parameter group the actor's rate."""
        optimizer.param_groups[1]["lr"] = self._recipe.ppo.critic_learning_rate


def training_games(recipe: Recipe, steps_taken: int) -> MixedVecEnv:
    """Build the training environments. Each game variant gets its share of them, and at least one."""
    variants = recipe.variants(recipe.ppo)
    ends = np.rint(np.cumsum([0, *(variant.share for variant in variants)]) * recipe.ppo.envs)
    parts: list[VecEnv] = []
    for variant, share in zip(variants, np.diff(ends), strict=True):
        count = max(1, int(share))
        settings = recipe.ppo.env_at(steps_taken, variant.env)
        if variant.teammates is None:  # Stepping takes little of the time, so leave the other threads to PyTorch.
            parts.append(SelfPlayVecEnv(count, num_threads=1, **settings))
        else:
            parts.append(DummyVecEnv([partial(seat_env, teammates=variant.teammates, **settings)] * count))
        parts[-1].seed(stream_seed(recipe.seed, "games", len(parts) - 1, steps_taken))
    return MixedVecEnv(parts)
