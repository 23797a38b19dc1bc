"""The network as an RLlib module, with the action mask applied."""

from typing import Any

import torch
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor

from calbench_agents.learned.network import NetworkSettings
from calbench_training.actor import actor_and_critic, masked_log_probs, optimizer_for


class SlotModule(TorchRLModule, ValueFunctionAPI):  # type: ignore[misc]
    """The actor and the critic. `model_config` holds the fields of `NetworkSettings`."""

    def setup(self) -> None:
        size = NetworkSettings(**{name: self.model_config[name] for name in NetworkSettings.model_fields})
        self.actor, self.critic = actor_and_critic(self.observation_space, size)

    def _forward(self, batch: dict[str, Any], **_: Any) -> dict[str, Tensor]:
        logits, _summaries = self.actor(batch[Columns.OBS]["observation"])
        return {Columns.ACTION_DIST_INPUTS: masked_log_probs(logits, batch[Columns.OBS]["action_mask"])}

    def _forward_train(self, batch: dict[str, Any], **_: Any) -> dict[str, Tensor]:
        logits, summaries = self.actor(batch[Columns.OBS]["observation"])
        log_probs = masked_log_probs(logits, batch[Columns.OBS]["action_mask"])
        return {Columns.ACTION_DIST_INPUTS: log_probs, Columns.EMBEDDINGS: torch.cat(summaries, 1)}

    def compute_values(self, batch: dict[str, Any], embeddings: Tensor | None = None) -> Tensor:
        if embeddings is None:
            embeddings = self._forward_train(batch)[Columns.EMBEDDINGS]
        values: Tensor = self.critic(embeddings)
        return values[:, 0]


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
