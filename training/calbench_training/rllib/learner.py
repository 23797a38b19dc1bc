"""RLlib's PPO behind the training loop's `Learner` interface."""

import logging
import os
from contextlib import suppress
from typing import Any

import torch
from stable_baselines3.common.logger import Logger
from torch import nn

from calbench_agents.learned.network import Network, NetworkSettings
from calbench_env.aec import CalBenchEnv
from calbench_training.actor import actor_and_critic, optimizer_for
from calbench_training.episodes import stream_seed
from calbench_training.recipe import Recipe
from calbench_training.rllib.config import config_at, module_names

_LOSSES = ("entropy", "policy_loss", "vf_loss", "vf_explained_var")


class RllibLearner:
    """Needs a Ray connection. `policy` is what gets checkpointed, and RLlib's modules are initialised from it."""

    callback: Any = None  # RLlib takes no callback of Stable-Baselines3's.
    stopped = False
    shortfall = None
    env_seconds = 0.0  # Not measured, since the runners step their environments in parallel.

    def __init__(
        self, recipe: Recipe, size: NetworkSettings, steps_taken: int, device: torch.device, logger: Logger
    ) -> None:
        self._recipe, self._size, self._device, self._logger = recipe, size, device, logger
        self.num_timesteps = steps_taken
        torch.manual_seed(stream_seed(recipe.seed, "learner", steps_taken) % 2**32)
        space = CalBenchEnv(**recipe.env).observation_space("agent_0")
        pairs = {name: actor_and_critic(space, size) for name in module_names(recipe)}
        self.actors = [actor for actor, _ in pairs.values()]
        self.policy = nn.ModuleDict(
            {name: nn.ModuleDict({"actor": actor, "critic": critic}) for name, (actor, critic) in pairs.items()}
        ).to(device)
        self._optimizers = {name: optimizer_for(*pair, recipe.ppo.learning_rate) for name, pair in pairs.items()}
        self._algorithm: Any = None
        self._learner: Any = None

    def export(self) -> list[Network]:
        return [actor.export() for actor in self.actors]

    def optimizer_state(self) -> dict[str, Any]:
        return {name: optimizer.state_dict() for name, optimizer in self._optimizers.items()}

    def restore_optimizer(self, state: dict[str, Any]) -> None:
        for name, optimizer in self._optimizers.items():
            optimizer.load_state_dict(state[name])

    def learn_once(self) -> None:
        """Collect one rollout and update the networks on it."""
        settings, before = self._recipe.ppo, self.num_timesteps
        if self._algorithm is None:
            self._start()
        for optimizer in self._optimizers.values():
            actor, critic = optimizer.param_groups
            actor["lr"] = settings.learning_rate * settings.share_left(before) * (before >= settings.critic_first)
            critic["lr"] = settings.critic_learning_rate
        result = self._algorithm.train()
        self.num_timesteps = self._initial_steps + int(result["env_runners"]["num_env_steps_sampled_lifetime"])
        for name, own in self.policy.items():
            own.load_state_dict(self._learner.module[name].state_dict())
        self._log(result)
        if before < settings.free_talk <= self.num_timesteps:
            self.close()  # The next rollout starts runners whose games charge for talk.

    def close(self) -> None:
        if self._algorithm is not None:
            self._algorithm.stop()
            with suppress(OSError):
                os.rmdir(self._algorithm.logdir)  # RLlib leaves an empty log folder in the home folder.
        self._algorithm = None

    def _start(self) -> None:
        config, state = config_at(self._recipe, self._size, self.num_timesteps), self.optimizer_state()
        logging.getLogger("ray.rllib").setLevel(config.log_level)  # RLlib sets this too late for its first logs.
        if self._device.type == "cuda":
            config.learners(num_gpus_per_learner=1, local_gpu_idx=self._device.index or 0)
        self._initial_steps, self._algorithm = self.num_timesteps, config.build_algo()
        group = self._algorithm.learner_group
        (self._learner,) = (found.get() for found in group.foreach_learner(lambda learner: learner))
        for name, own in self.policy.items():
            self._learner.module[name].load_state_dict(own.state_dict())
        self._optimizers = {name: self._learner.get_optimizer(name) for name in self._optimizers}
        self.restore_optimizer(state)
        self._algorithm.env_runner_group.sync_weights(from_worker_or_learner_group=group, inference_only=True)

    def _log(self, result: dict[str, Any]) -> None:
        played = result["env_runners"]
        if "episode_len_mean" in played:
            self._logger.record("rollout/ep_len_mean", float(played["episode_len_mean"]))
        for seat, mean in played.get("agent_episode_returns_mean", {}).items():
            self._logger.record(f"rollout/return_agent_{seat}", float(mean))
        for name in self._optimizers:
            for loss, value in result["learners"].get(name, {}).items():
                if loss in _LOSSES:
                    self._logger.record(f"train/{name}/{loss}", float(value))
        self._logger.dump(self.num_timesteps)
