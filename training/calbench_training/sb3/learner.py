"""MaskablePPO set up from a recipe: its environments, with action masks, and a buffer for seats that take turns."""

from collections.abc import Generator, Sequence
from functools import partial
from itertools import chain
from time import perf_counter
from typing import Any, cast

import numpy as np
import torch
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.buffers import MaskableDictRolloutBuffer, MaskableDictRolloutBufferSamples
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecMonitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn
from torch import Tensor

from calbench_agents.learned.network import Network
from calbench_agents.loading.teammates import seat_env
from calbench_env import InputError, vector_env
from calbench_env.errors import FieldError
from calbench_env.settings import read_options
from calbench_training.episodes import stream_seed
from calbench_training.recipe import Recipe
from calbench_training.sb3.policy import SlotPolicy

_SURE_ENTROPY = 0.01


class BatchedVecEnv(VecEnv):
    """A `VecEnv` without an environment object per game, so it answers queries about single games itself."""

    render_mode = None
    _masks: NDArray[np.int8] | None = None

    def action_masks(self) -> NDArray[np.bool_]:
        """Return the action mask of each game's latest observation."""
        if self._masks is None:
            has_masks = self.observation_space.shape is None
            raise InputError("call reset() first" if has_masks else "whole turns have no masks")
        return self._masks.astype(np.bool_)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        if method_name != "action_masks":
            raise AttributeError(f"these games have no method {method_name!r}, only action_masks")
        masks = self.action_masks()
        return list(masks if indices is None else masks[list(self._get_indices(indices))])

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise AttributeError(f"cannot set {attr_name!r}: the games' settings are fixed when they are made")

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def close(self) -> None:
        """Do nothing, since there are no resources to release."""

    def _store_masks(self, observation: Any) -> VecEnvObs:
        if isinstance(observation, np.ndarray):  # Whole turns have no masks.
            return observation
        self._masks = observation["action_mask"]
        return dict(observation)


class SelfPlayVecEnv(BatchedVecEnv):
    """`calbench_env.vector_env` as a `VecEnv`, with the same arguments. Each step observes the seat that acts next."""

    seats: NDArray[np.int64]
    """The seat that each game's latest observation belongs to."""

    def __init__(self, num_envs: int = 1024, **settings: Any) -> None:
        if settings.get("reward_mode") == "individual":
            problem = "self-play interleaves all seats' steps, so it needs the team reward"
            raise FieldError("reward_mode", f"{problem}; use the Gymnasium environment")
        if not settings.get("copy", True):
            raise FieldError("copy", "cannot be off, since Stable-Baselines3 stores an observation after the next step")
        self.games = vector_env(num_envs, **settings)
        if self.games.autoreset_mode is not AutoresetMode.SAME_STEP:
            raise FieldError("autoreset_mode", "must be SAME_STEP, since Stable-Baselines3 expects games to restart so")
        super().__init__(num_envs, self.games.single_observation_space, self.games.single_action_space)

    def reset(self) -> VecEnvObs:
        """Start new games, using any seed from `seed()` and any scenarios from `set_options()`."""
        # `VecEnv` has no public way to read or clear these two. tests/training/test_sb3.py checks its private names.
        given = [read_options(options).get("scenario") for options in self._options]
        observation, extra = self.games.reset(seed=self._seeds[0], options={"scenario": given})
        self.seats = extra["seat"]
        self._reset_seeds()
        self._reset_options()
        return self._store_masks(observation)

    def step_wait(self) -> VecEnvStepReturn:
        observation, rewards, ended, _, extra = self.games.step(self._actions)
        self.seats = extra["seat"]
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for game in np.flatnonzero(ended).tolist():
            infos[game] = {"terminal_observation": extra["final_obs"][game], "TimeLimit.truncated": False}
        return self._store_masks(observation), rewards.astype(np.float32), ended, infos


class MixedVecEnv(BatchedVecEnv):
    """Concatenates one `VecEnv` per game variant, each seeded on its own. `seconds` is the time spent stepping them."""

    acted: NDArray[np.int64]  # The seat that took each game's latest step; always 0 among fixed teammates.

    def __init__(self, parts: Sequence[VecEnv]) -> None:
        self.parts, self.seconds = parts, 0.0
        self._ends = np.cumsum([part.num_envs for part in parts])
        super().__init__(int(self._ends[-1]), parts[0].observation_space, parts[0].action_space)

    def reset(self) -> VecEnvObs:
        return self._concatenate([part.reset() for part in self.parts])

    def step_wait(self) -> VecEnvStepReturn:
        actions_by_part, start = np.split(self._actions, self._ends[:-1]), perf_counter()
        self.acted = np.concatenate([getattr(part, "seats", [0] * part.num_envs) for part in self.parts])
        steps = [part.step(actions) for part, actions in zip(self.parts, actions_by_part, strict=True)]
        observations, rewards, ended, infos = zip(*steps, strict=True)
        self.seconds += perf_counter() - start
        return self._concatenate(observations), np.concatenate(rewards), np.concatenate(ended), list(chain(*infos))

    def _concatenate(self, observations: Sequence[Any]) -> VecEnvObs:
        if len(observations) == 1:
            return self._store_masks(observations[0])
        return self._store_masks({key: np.concatenate([one[key] for one in observations]) for key in observations[0]})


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

    def __init__(self, recipe: Recipe, steps_taken: int, device: torch.device, logger: Logger) -> None:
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
            policy_kwargs={"network": recipe.network.model_dump()},
            seed=stream_seed(recipe.seed, "learner", steps_taken) % 2**32,
            device=device,
        )
        self.num_timesteps = steps_taken
        self.rollout_buffer.sure_share = settings.sure_share
        self.set_logger(logger)
        self.actors = [self.policy.actor]
        self.policy.optimizer.register_step_pre_hook(self._set_critic_rate)

    def export(self) -> list[Network]:
        return [actor.export() for actor in self.actors]

    def optimizer_state(self) -> dict[str, Any]:
        return self.policy.optimizer.state_dict()

    def restore_optimizer(self, state: dict[str, Any]) -> None:
        self.policy.optimizer.load_state_dict(state)

    def close(self) -> None:
        self.games.close()

    def learn_once(self) -> float:
        settings = self._recipe.ppo
        left = settings.share_left(self.num_timesteps)
        self.lr_schedule = lambda _: settings.learning_rate * left
        self.ent_coef = settings.entropy * left
        self.policy.actor.requires_grad_(self.num_timesteps >= settings.critic_first)
        talk_was_free = self.num_timesteps < settings.free_talk
        self.games.seconds = 0.0
        own = ConvertCallback(self._record_step)
        self.learn(self.rollout_size, [own, self.callback] if self.callback else own, reset_num_timesteps=False)
        self.stopped = not self.rollout_buffer.full
        if talk_was_free and self.num_timesteps >= settings.free_talk:
            self.games.parts = training_games(self._recipe, self.num_timesteps).parts
            self.set_env(cast(VecEnv, self.env), force_reset=True)
        return self.games.seconds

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
