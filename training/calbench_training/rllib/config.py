"""Translates a recipe into an RLlib `PPOConfig`."""

from typing import Any

from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module import MultiRLModuleSpec, RLModuleSpec

from calbench_agents.learned.network import NetworkSettings
from calbench_env.errors import FieldError
from calbench_training.episodes import stream_seed
from calbench_training.recipe import Recipe
from calbench_training.rllib.env import RllibEnv
from calbench_training.rllib.module import SlotModule, TwoRateLearner

SHARED = "shared"


def rllib_config(recipe: Recipe) -> Any:
    """Return the `PPOConfig` of a recipe that has an `rllib` table. You can modify it or pass it to Ray Tune."""
    # Only `calbench train` can end the period of free talk, so here talk has its price from the start.
    priced = recipe.model_copy(update={"ppo": recipe.ppo.model_copy(update={"free_talk": 0})})
    return config_at(priced, recipe.network, 0)


def config_at(recipe: Recipe, size: NetworkSettings, steps_taken: int) -> Any:
    if recipe.rllib is None:
        raise FieldError("rllib", "is missing, so the recipe is for Stable-Baselines3")
    ppo, runners, names = recipe.ppo, recipe.rllib.runners, module_names(recipe)
    modules = {name: RLModuleSpec(SlotModule, model_config=size.model_dump()) for name in names}
    env_config = ppo.env_at(steps_taken, recipe.env) | {"strict": True}
    return (
        PPOConfig()
        # RLlib's environment check ignores action masks. With that off, a masked action is a bug, so be strict.
        .environment(RllibEnv, env_config=env_config, disable_env_checking=True)
        .env_runners(
            num_env_runners=runners,
            num_envs_per_env_runner=max(1, ppo.envs // max(1, runners)),
            sample_timeout_s=None,
            # With its default of 1, RLlib silently drops new weights for a runner that is still loading the last ones.
            max_requests_in_flight_per_env_runner=16,
        )
        .multi_agent(policies=names, policy_mapping_fn=_all_share if names == [SHARED] else _each_its_own)
        .rl_module(rl_module_spec=MultiRLModuleSpec(rl_module_specs=modules))
        .learners(learner_class=TwoRateLearner)
        .training(
            gamma=1.0,  # With discounting, an agent could reduce its costs by stalling.
            lambda_=ppo.gae_lambda,
            lr=ppo.learning_rate,
            train_batch_size_per_learner=ppo.envs * ppo.rollout_steps,
            minibatch_size=min(ppo.batch_size, ppo.envs * ppo.rollout_steps),
            num_epochs=ppo.epochs,
            clip_param=ppo.clip_range,
            vf_loss_coeff=ppo.value_weight,
            vf_clip_param=float("inf"),
            entropy_coeff=[[0, ppo.entropy * ppo.share_left(steps_taken)], [max(1, ppo.steps - steps_taken), 0.0]],
            use_kl_loss=False,
            grad_clip=0.5,
        )
        .debugging(seed=stream_seed(recipe.seed, "learner", steps_taken) % 2**30, log_level="ERROR")
    )


def module_names(recipe: Recipe) -> list[str]:
    return [SHARED] if recipe.networks == 1 else [_each_its_own(seat) for seat in range(recipe.networks)]


def _all_share(seat: int, *_: Any, **__: Any) -> str:
    return SHARED


def _each_its_own(seat: int, *_: Any, **__: Any) -> str:
    return f"agent_{seat}"
