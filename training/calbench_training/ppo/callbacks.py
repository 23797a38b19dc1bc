"""Lets Stable-Baselines3's callbacks watch a run, by showing them the learner as one of its models."""

from collections import deque
from time import perf_counter
from typing import Any, Self

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import MaybeCallback

from calbench_env import InputError
from calbench_env.turns import TurnLayout
from calbench_training.ppo.games import Games
from calbench_training.ppo.learner import Learner
from calbench_training.ppo.networks import ActorClass, export, new_actor
from calbench_training.recipe import Recipe
from calbench_training.sb3.vec_env import SelfPlayVecEnv


class StoppedError(Exception):
    """A callback has returned False."""


class TurnPolicy(BasePolicy):
    """From whole turns' observations, of the recipe's own size, to the likeliest actions."""

    def __init__(self, *spaces: Any, recipe: Recipe, actor: ActorClass) -> None:
        super().__init__(*spaces)
        self._recipe, self.actor = recipe, new_actor(actor, recipe.vocabulary, recipe.network)
        self._layout = TurnLayout(*recipe.shape, not recipe.vocabulary.lies)

    def set_training_mode(self, mode: bool) -> None:
        """The actor may be in training, and a copy of it predicts."""

    def _predict(self, observation: Any, deterministic: bool = False) -> torch.Tensor:
        network = export(self.actor, self._recipe)
        actions = [network.vocabulary.action(network, row, self._layout) for row in observation.cpu().numpy()]
        return torch.tensor(np.array(actions))


class TurnModel(BaseAlgorithm):
    """What a callback has as its `model`. It predicts and saves, and `TurnModel.load` opens what it saved."""

    ep_info_buffer: deque[dict[str, Any]]

    def __init__(self, policy: Any, env: Any, _init_setup_model: bool = True, **settings: Any) -> None:
        super().__init__(policy, env, learning_rate=0.0, support_multi_env=True, **settings)
        self.ep_info_buffer = deque(maxlen=100)
        if _init_setup_model:
            self._setup_model()

    def _setup_model(self) -> None:
        self.policy = self.policy_class(self.observation_space, self.action_space, **self.policy_kwargs).to(self.device)

    def dump_logs(self) -> None:
        self.logger.dump(self.num_timesteps)

    def learn(self, *_: Any, **__: Any) -> Self:
        raise InputError("this model learns only through calbench_training.train")


class Watched:
    """Runs a learner under callbacks. They see each variant's steps, with the environment's own rewards."""

    def __init__(self, learner: Learner, given: MaybeCallback, recipe: Recipe, actor: ActorClass, log: Logger) -> None:
        env = SelfPlayVecEnv(recipe.ppo.envs, **recipe.env | {"actions": "turns", "reward_mode": "team"})
        device = next(learner.policy.parameters()).device
        with torch.random.fork_rng(devices=[]):  # Watching a run does not change it.
            model = TurnModel(TurnPolicy, env, device=device, policy_kwargs={"recipe": recipe, "actor": actor})
        model.policy.actor, model.num_timesteps = learner.actors[0], learner.num_timesteps
        model.set_logger(log)
        self._learner, self._model, self._began = learner, model, perf_counter()
        self._episodes: dict[Games, np.ndarray] = {}  # Each game's return and length so far.
        self.callback: BaseCallback = model._init_callback(given)
        self.callback.on_training_start({"self": model, "total_timesteps": recipe.ppo.steps}, {})
        learner.on_step = self._on_step

    def learn_once(self) -> float:
        self.callback.on_rollout_start()
        seconds = self._learner.learn_once()
        self.callback.on_rollout_end()
        return seconds

    def _on_step(self, games: Games, actions: Any, observations: Any, rewards: Any, dones: Any, extra: Any) -> None:
        totals, rewards = self._episodes.setdefault(games, np.zeros((len(dones), 2))), rewards.mean(1)
        totals += np.stack([rewards, np.ones(len(dones))], 1)
        infos: list[dict[str, Any]] = [{} for _ in dones]
        for game in np.flatnonzero(dones).tolist():
            episode = {"r": float(totals[game, 0]), "l": int(totals[game, 1]), "t": perf_counter() - self._began}
            last = extra["final_obs"][game]
            infos[game] = {"episode": episode, "terminal_observation": last, "TimeLimit.truncated": False}
            self._model.ep_info_buffer.append(episode)
        totals[dones] = 0
        self._model.num_timesteps += len(dones)
        step = {"actions": actions.copy(), "new_obs": observations.copy(), "rewards": rewards}
        self.callback.update_locals(step | {"dones": dones, "infos": infos})
        if not self.callback.on_step():
            self._learner.num_timesteps = self._model.num_timesteps
            raise StoppedError
