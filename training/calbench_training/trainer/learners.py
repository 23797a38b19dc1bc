"""The training loop's interface to PPO, and the choice between Stable-Baselines3 and RLlib."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol

import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger

from calbench_agents.learned.network import Network, NetworkSettings
from calbench_agents.learned.turn_network import TurnNetwork
from calbench_env.errors import FieldError
from calbench_training.ray_instance import LOCAL, connected_ray, require_rllib
from calbench_training.recipe import Recipe
from calbench_training.sb3.learner import Sb3Learner
from calbench_training.turn_ppo.export import ActorClass
from calbench_training.turn_ppo.learner import TurnLearner
from calbench_training.turn_ppo.networks import TurnActor


class Learner(Protocol):
    num_timesteps: int
    callback: BaseCallback | None
    stopped: bool  # Whether the callback cut the last rollout short.

    @property
    def actors(self) -> Sequence[Any]:
        """One that all seats share, or one per seat."""

    @property
    def policy(self) -> torch.nn.Module:
        """A module that holds every trainable parameter."""

    @property
    def env_seconds(self) -> float: ...

    @property
    def shortfall(self) -> str | None:
        """How the curriculum has fallen short of the real game so far, if it has."""

    def export(self) -> Sequence[Network | TurnNetwork]: ...

    def optimizer_state(self) -> dict[str, Any]: ...

    def restore_optimizer(self, state: dict[str, Any]) -> None: ...

    def learn_once(self) -> None: ...

    def close(self) -> None: ...


LearnerMaker = Callable[[Recipe, NetworkSettings, int, torch.device, Logger], Learner]


@contextmanager
def learner_class_for(
    recipe: Recipe, ray_address: str | None, actor: ActorClass | None = None
) -> Iterator[LearnerMaker]:
    if recipe.rllib is None:
        if ray_address is not None:
            raise FieldError("ray", "is for a recipe with the table rllib, such as the built-in one of that name")
        yield Sb3Learner if recipe.turns is None else partial(TurnLearner, actor_class=actor or TurnActor)
        return
    require_rllib()
    # With fewer CPUs than runners, RLlib would wait for the missing CPUs for ever.
    with connected_ray(LOCAL if ray_address is None else ray_address, cpus=max(1, recipe.rllib.runners), echo=False):
        from calbench_training.rllib.learner import RllibLearner

        yield RllibLearner
