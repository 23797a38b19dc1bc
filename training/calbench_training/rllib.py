"""PPO in RLlib, with each seat an agent of its own. It needs the `ray` extra."""

import logging
import os
from contextlib import suppress
from typing import Any, cast

import torch
from gymnasium.spaces import Dict
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module import MultiRLModuleSpec, RLModuleSpec
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.env.wrappers.pettingzoo_env import PettingZooEnv
from torch import Tensor, nn

import calbench_env
from calbench_agents.learned.network import Network, NetworkSettings
from calbench_env.aec import CalBenchEnv
from calbench_env.errors import FieldError
from calbench_training.actor import actor_and_critic, masked_log_probs, optimizer_for
from calbench_training.episodes import stream_seed
from calbench_training.recipe import Recipe

_LOSSES = ("entropy", "policy_loss", "vf_loss", "vf_explained_var")


class RllibEnv(PettingZooEnv):  # type: ignore[misc]
    """`config` holds the settings of `calbench_env.env()`. Agent IDs are seat numbers."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(calbench_env.env(**config))
        # RLlib iterates over a set of agent IDs. With strings, the order would differ between processes despite a seed.
        self._seats: dict[str, Any] = {name: seat for seat, name in enumerate(self.env.possible_agents)}
        self.possible_agents, self.agents = list(self._seats.values()), list(self._seats.values())
        self.observation_spaces = {seat: self.env.observation_space(name) for name, seat in self._seats.items()}
        self.action_spaces = {seat: self.env.action_space(name) for name, seat in self._seats.items()}
        self.observation_space, self.action_space = Dict(self.observation_spaces), Dict(self.action_spaces)
        self._runner = getattr(config, "worker_index", 0)
        self._acted: set[int] = set()
        self._final_step: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._acted, self._final_step = set(), None
        # RLlib adds the runner's and the environment's index to one seed, so different runners could get equal seeds.
        seed = None if seed is None else stream_seed("rllib", self._runner, seed)
        return self._by_seat(super().reset(seed=seed, options=options))

    def step(self, actions: dict[int, Any]) -> Any:
        """A seat that never acted gets a final dummy turn, since RLlib would otherwise drop its reward."""
        if self._final_step is not None:
            return self._final_step
        name = self.env.agent_selection
        self._acted.add(self._seats[name])
        observations, _, terminated, *_ = stepped = self._by_seat(super().step({name: actions[self._seats[name]]}))
        if terminated["__all__"] and (idle := [seat for seat in observations if seat not in self._acted]):
            self._final_step = stepped
            return {seat: observations[seat] for seat in idle}, {}, {"__all__": False}, {"__all__": False}, {}
        return stepped

    def _by_seat(self, parts: tuple[dict[str, Any], ...]) -> tuple[dict[Any, Any], ...]:
        return tuple({self._seats.get(name, name): value for name, value in part.items()} for part in parts)


class SlotModule(TorchRLModule, ValueFunctionAPI):  # type: ignore[misc]
    """The actor and the critic. `model_config` holds the fields of `NetworkSettings`."""

    def setup(self) -> None:
        size = NetworkSettings(**{name: self.model_config[name] for name in NetworkSettings.model_fields})
        self.actor, self.critic = actor_and_critic(self.observation_space, size)

    def _forward(self, batch: dict[str, Any], **_: Any) -> dict[str, Tensor]:
        return {Columns.ACTION_DIST_INPUTS: self._forward_train(batch)[Columns.ACTION_DIST_INPUTS]}

    def _forward_train(self, batch: dict[str, Any], **_: Any) -> dict[str, Tensor]:
        logits, summaries = self.actor(batch[Columns.OBS]["observation"])
        log_probs = masked_log_probs(logits, batch[Columns.OBS]["action_mask"])
        return {Columns.ACTION_DIST_INPUTS: log_probs, Columns.EMBEDDINGS: torch.cat(summaries, 1)}

    def compute_values(self, batch: dict[str, Any], embeddings: Tensor | None = None) -> Tensor:
        embeddings = self._forward_train(batch)[Columns.EMBEDDINGS] if embeddings is None else embeddings
        return cast(Tensor, self.critic(embeddings)[:, 0])


class TwoRateLearner(PPOTorchLearner):  # type: ignore[misc]
    """Gives the actor and the critic separate learning rates. Both start at `lr`, and `RllibLearner` schedules them."""

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        module = self.module[module_id].unwrapped()
        optimizer = optimizer_for(module.actor, module.critic, config.lr)
        self.register_optimizer(module_id=module_id, optimizer=optimizer, params=list(module.parameters()))

    def compute_loss_for_module(self, *, batch: dict[str, Any], **kwargs: Any) -> Any:
        """Standardise the advantages again, excluding the padding row that RLlib adds after each seat's last step."""
        # In short games a third of the rows are padding, and their meaningless values would shift and shrink the rest.
        advantages = batch[Columns.ADVANTAGES]
        if len(real := advantages[batch[Columns.LOSS_MASK]]) > 1:
            advantages = (advantages - real.mean()) / real.std(correction=0).clamp(min=1e-4)
        return super().compute_loss_for_module(batch={**batch, Columns.ADVANTAGES: advantages}, **kwargs)


def rllib_config(recipe: Recipe) -> Any:
    """Return the `PPOConfig` of a recipe that has an `rllib` table. You can modify it or pass it to Ray Tune."""
    # Only `calbench train` can end the period of free talk, so here talk has its price from the start.
    return _config_at(recipe.model_copy(update={"ppo": recipe.ppo.model_copy(update={"free_talk": 0})}), 0)


def _config_at(recipe: Recipe, steps_taken: int) -> Any:
    if recipe.rllib is None:
        raise FieldError("rllib", "is missing, so the recipe is for Stable-Baselines3")
    ppo, runners, names = recipe.ppo, recipe.rllib.runners, _module_names(recipe)
    modules = {name: RLModuleSpec(SlotModule, model_config=recipe.network.model_dump()) for name in names}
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
        .multi_agent(policies=names, policy_mapping_fn=lambda seat, *_, **__: names[seat % len(names)])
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


def _module_names(recipe: Recipe) -> list[str]:
    return ["shared"] if recipe.networks == 1 else [f"agent_{seat}" for seat in range(recipe.networks)]


class RllibLearner:
    """Needs a Ray connection. `policy` is what gets checkpointed, and RLlib's modules are initialised from it."""

    callback: Any = None  # RLlib takes no callback of Stable-Baselines3's.
    stopped = False
    shortfall = None

    def __init__(self, recipe: Recipe, steps: int, device: torch.device, logger: Any) -> None:
        self._recipe, self._device, self._logger = recipe, device, logger
        self.num_timesteps = steps
        torch.manual_seed(stream_seed(recipe.seed, "learner", steps) % 2**32)
        space = CalBenchEnv(**recipe.env).observation_space("agent_0")
        pairs = {name: actor_and_critic(space, recipe.network) for name in _module_names(recipe)}
        self.actors = [actor for actor, _ in pairs.values()]
        modules = {name: nn.ModuleDict({"actor": actor, "critic": critic}) for name, (actor, critic) in pairs.items()}
        self.policy = nn.ModuleDict(modules).to(device)
        self._optimizers = {name: optimizer_for(*pair, recipe.ppo.learning_rate) for name, pair in pairs.items()}
        self._algorithm: Any = None

    def export(self) -> list[Network]:
        return [actor.export() for actor in self.actors]

    def optimizer_state(self) -> dict[str, Any]:
        return {name: optimizer.state_dict() for name, optimizer in self._optimizers.items()}

    def restore_optimizer(self, state: dict[str, Any]) -> None:
        for name, optimizer in self._optimizers.items():
            optimizer.load_state_dict(state[name])

    def learn_once(self) -> float:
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
        return 0.0  # The time is not measured, since the runners step their environments in parallel.

    def close(self) -> None:
        if self._algorithm is not None:
            self._algorithm.stop()
            with suppress(OSError):
                os.rmdir(self._algorithm.logdir)  # RLlib leaves an empty log folder in the home folder.
        self._algorithm = None

    def _start(self) -> None:
        config, state = _config_at(self._recipe, self.num_timesteps), self.optimizer_state()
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
        for name in self._optimizers.keys() & result["learners"]:
            for loss in result["learners"][name].keys() & _LOSSES:
                self._logger.record(f"train/{name}/{loss}", float(result["learners"][name][loss]))
        self._logger.dump(self.num_timesteps)
