"""MaskablePPO set up from a recipe, with a buffer for games in which seats take turns and most steps are routine."""

from collections.abc import Generator
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.buffers import MaskableDictRolloutBuffer, MaskableDictRolloutBufferSamples
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecMonitor
from torch import Tensor

from calbench_agents.learned.network import Network, NetworkSettings
from calbench_agents.loading.teammates import seat_env
from calbench_env import vector_env
from calbench_training.episodes import stream_seed
from calbench_training.recipe import Recipe
from calbench_training.sb3.policy import SlotPolicy
from calbench_training.sb3.vec_env import MixedVecEnv, SelfPlayVecEnv

_SURE_ENTROPY = 0.01


class SeatBuffer(MaskableDictRolloutBuffer):
    """The caller must fill in `seats` and `entropies` for each step. The discount must be 1."""

    sure_share = 1.0

    def reset(self) -> None:
        super().reset()
        self.entropies = np.ones((self.buffer_size, self.n_envs), np.float32)
        self.seats = np.zeros((self.buffer_size, self.n_envs), np.int64)

    def compute_returns_and_advantage(self, last_values: Tensor, dones: np.ndarray) -> None:
        """Compute GAE along each seat's own steps, summing the rewards in between."""
        # Another seat's value estimate does not see this seat's choices, so bootstrapping from it would blur costs.
        games, ended = np.arange(self.n_envs), np.vstack([self.episode_starts[1:], dones])
        future = np.repeat(last_values.cpu().numpy().reshape(-1, 1), self.seats.max() + 1, axis=1)
        for step in reversed(range(self.buffer_size)):
            future = self.rewards[step, :, None] + future * (1 - ended[step, :, None])
            self.returns[step] = future[games, self.seats[step]]
            self.advantages[step] = self.returns[step] - self.values[step]
            future[games, self.seats[step]] = self.values[step] + self.gae_lambda * self.advantages[step]

    def get(self, batch_size: int | None = None) -> Generator[Any, None, None]:
        """Yield minibatches of all the high-entropy steps and a random `sure_share` of the low-entropy steps.

        Passes and routine answers give the actor hardly any gradient, and a sample of them is enough for the critic.
        The selection depends on the state and not on the action taken, so it favours no action.
        """
        order = np.random.permutation(self.entropies.size)
        unsure = self.entropies.ravel()[order] > _SURE_ENTROPY
        unsure[: max(2, round(self.sure_share * len(order)))] = True
        kept = np.random.permutation(order[unsure])
        # Split evenly, since advantages cannot be normalised in a very small last minibatch.
        for batch in np.array_split(kept, max(1, len(kept) // (batch_size or len(kept)))):
            at = np.divmod(batch, self.n_envs)
            observations = {key: self.to_torch(rows[at], copy=False) for key, rows in self.observations.items()}
            columns = (self.actions, self.values, self.log_probs, self.advantages, self.returns, self.action_masks)
            yield MaskableDictRolloutBufferSamples(observations, *[self.to_torch(column[at]) for column in columns])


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
