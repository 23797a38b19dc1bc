"""Trains policies with PyTorch (the `train` extra) or RLlib (`ray`). See docs/guides/training.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from calbench_env.errors import missing_extra
from calbench_training.loading import load_recipe
from calbench_training.ray_instance import RLLIB_PACKAGES, connected_ray
from calbench_training.recipe import Recipe

if TYPE_CHECKING:
    from calbench_training.ppo.callbacks import TurnModel
    from calbench_training.ppo.networks import load_policy
    from calbench_training.rllib.algorithm import rllib_config
    from calbench_training.sb3.policy import SlotPolicy
    from calbench_training.sb3.vec_env import SelfPlayVecEnv
    from calbench_training.trainer.loop import train
    from calbench_training.wrappers import CurriculumWrapper, RoundRewardWrapper

__all__ = [
    "CurriculumWrapper",
    "Recipe",
    "RoundRewardWrapper",
    "SelfPlayVecEnv",
    "SlotPolicy",
    "TurnModel",
    "connected_ray",
    "load_policy",
    "load_recipe",
    "rllib_config",
    "train",
]

# These import PyTorch, so they are loaded on first use.
_LAZY_MODULES = {
    "SelfPlayVecEnv": "sb3.vec_env",
    "SlotPolicy": "sb3.policy",
    "TurnModel": "ppo.callbacks",
    "rllib_config": "rllib.algorithm",
    "load_policy": "ppo.networks",
    "train": "trainer.loop",
}
_EXTRA = ("sb3_contrib", "stable_baselines3", "tensorboard", "torch")


class MissingExtraError(ImportError):
    """The packages for training are not installed."""


def __getattr__(name: str) -> Any:
    if name in ("CurriculumWrapper", "RoundRewardWrapper"):  # They need no extra, but Numba is slow to load.
        return getattr(import_module(f"{__name__}.wrappers"), name)
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if problem := missing_extra("ray", RLLIB_PACKAGES) if name == "rllib_config" else missing_extra("train", _EXTRA):
        raise MissingExtraError(f"training {problem}")
    return getattr(import_module(f"{__name__}.{_LAZY_MODULES[name]}"), name)
