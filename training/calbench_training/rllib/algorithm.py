"""A recipe as an RLlib algorithm, for a loop of one's own or for Ray Tune."""

from copy import deepcopy
from math import fsum, nan
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from ray.rllib.algorithms import Algorithm
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.utils.checkpoints import Checkpointable
from stable_baselines3.common.logger import Logger

from calbench_env.errors import FieldError
from calbench_training.ppo.networks import ActorClass, TurnActor, pack
from calbench_training.recipe import Recipe, merged
from calbench_training.rllib.runners import RllibLearner

# RLlib's names for settings of the table `ppo`.
_PPO = {
    "lr": "learning_rate",
    "lambda_": "gae_lambda",
    "clip_param": "clip_range",
    "entropy_coeff": "entropy",
    "minibatch_size": "batch_size",
    "num_epochs": "epochs",
    "rollout_fragment_length": "rollout_steps",
}
_OBEYED = {*_PPO, "lambda", "seed", "env_config", "num_env_runners", "recipe", "actor"}
_OBEYED |= {"callbacks_on_train_result", "num_cpus_per_env_runner", "custom_resources_per_env_runner"}
_OBEYED |= {"max_num_env_runner_restarts", "env_runner_health_probe_timeout_s"}
_OBEYED |= {"num_cpus_for_main_process", "num_gpus_per_learner", "placement_strategy", "log_sys_usage"}
_OBEYED |= {"class", "__stdout_file__", "__stderr_file__"}  # RLlib and Tune add these.


class RecipeConfig(PPOConfig):  # type: ignore[misc]
    """`recipe` holds the settings that RLlib has no name for, nested as in a recipe's file."""

    def __init__(self) -> None:
        super().__init__(RecipePpo)
        self.recipe: dict[str, Any] = {}
        self.actor: ActorClass = TurnActor
        self.gamma, self.use_kl_loss, self.grad_clip = 1.0, False, 0.5  # These are fixed.

    def validate(self) -> None:
        if self.in_evaluation:  # RLlib derives such a config for Tune, though no evaluation uses it.
            return
        defaults = RecipeConfig().to_dict()
        for name, value in self.to_dict().items():
            if name not in _OBEYED and value != defaults.get(name):
                raise FieldError(name, "is a setting of RLlib's that this PPO does not have; change the recipe instead")

    def to_recipe(self) -> Recipe:
        ppo = {ours: self[theirs] for theirs, ours in _PPO.items()}
        named = {"seed": self.seed, "env": self.env_config, "ppo": ppo, "rllib": {"runners": self.num_env_runners}}
        recipe = Recipe(**merged(named, self.recipe))
        for name, value in (("imitation.teacher", recipe.imitation.teacher), ("start_from", recipe.start_from)):
            if value is not None:
                raise FieldError(name, "needs `train`, since RLlib's algorithm starts from random weights")
        return recipe


class RecipePpo(Algorithm):  # type: ignore[misc]
    """An iteration is one rollout and one update. It is `done` at the recipe's `ppo.steps`."""

    @classmethod
    def get_default_config(cls) -> RecipeConfig:
        return RecipeConfig()

    def setup(self, config: RecipeConfig) -> None:
        self._set_up_metrics()
        self._recipe, self._log, self.callbacks = config.to_recipe(), Logger(None, []), None
        device = torch.device("cuda" if config.num_gpus_per_learner else "cpu")
        self._learner = RllibLearner(self._recipe, 0, device, self._log, config.actor)
        self._learner.config = config
        self.env_runner_group = self._learner.runners

    def step(self) -> dict[str, Any]:
        self._learner.learn_once()
        games, steps, logged = self._learner.returns, self._learner.num_timesteps, dict(self._log.name_to_value)
        self._log.dump()
        seats = sorted({seat for game in games for seat in game})
        by_seat = {seat: fmean(game[seat] for game in games if seat in game) for seat in seats}
        total = fmean(fsum(game.values()) for game in games) if games else nan
        played = {"agent_episode_returns_mean": by_seat, "episode_return_mean": total, "num_episodes": len(games)}
        count = {"num_env_steps_sampled_lifetime": steps}
        return count | {"env_runners": played | count, "learners": logged, "done": steps >= self._recipe.ppo.steps}

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        """The folder also gets the weights files that `learned:` plays."""
        super().save_checkpoint(str(Path(checkpoint_dir).absolute()))
        for name, network in self._learner.networks().items():
            Path(checkpoint_dir, name).write_bytes(pack(network, self._recipe, self._learner.num_timesteps))

    def get_state(self, *_: Any, **__: Any) -> dict[str, Any]:
        learner = self._learner
        state = {"policy": learner.policy.state_dict(), "optimizer": learner.optimizer_state()}
        return deepcopy(state) | {"steps": learner.num_timesteps, "iteration": self._iteration}

    def set_state(self, state: dict[str, Any]) -> None:
        self._learner.policy.load_state_dict(state["policy"])
        self._learner.restore_optimizer(deepcopy(state["optimizer"]))
        self._learner.num_timesteps, self._iteration = state["steps"], state["iteration"]

    def get_checkpointable_components(self) -> list[Any]:
        return []

    restore_from_path = Checkpointable.restore_from_path  # The runners have no state to restore.


def rllib_config(recipe: Recipe, actor: ActorClass = TurnActor) -> Any:
    """Return the `PPOConfig` of a recipe that has an `rllib` table. You can modify it or pass it to Ray Tune."""
    if recipe.rllib is None:
        raise FieldError("rllib", "is missing; give the recipe a table of that name, which may be empty")
    config, rest = RecipeConfig(), recipe.stored()
    config.update_from_dict({theirs: rest["ppo"].pop(ours) for theirs, ours in _PPO.items()})
    config.seed, config.env_config = rest.pop("seed"), rest.pop("env")
    config.num_env_runners, config.recipe, config.actor = rest["rllib"].pop("runners"), rest, actor
    return config
