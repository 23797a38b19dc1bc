"""The Stable-Baselines3 policy around the network."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib.common.maskable.distributions import MaskableDistribution
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import Tensor

from calbench_agents.learned.network import NetworkSettings
from calbench_training.actor import actor_and_critic, log_chances, optimizer_for


class SlotPolicy(MaskableActorCriticPolicy):
    """An actor whose weights are shared across slots, and a critic on its summaries. Both see one seat's view.

    It suits the Gymnasium environment and `SelfPlayVecEnv` alike. `network` is a dict of `NetworkSettings`.
    """

    last_entropies: Tensor
    """Of the distributions that `forward` last drew from."""

    def __init__(
        self,
        observation_space: spaces.Dict,
        action_space: spaces.Discrete,
        lr_schedule: Schedule,
        network: dict[str, int] | None = None,
        **options: Any,
    ) -> None:
        self._size = NetworkSettings(**network or {})
        super().__init__(observation_space, action_space, lr_schedule, **options)

    def _build(self, lr_schedule: Schedule) -> None:
        self.actor, self.critic = actor_and_critic(self.observation_space, self._size)
        self.optimizer = optimizer_for(self.actor, self.critic, lr_schedule(1))

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"network": self._size.model_dump()}

    # These two work on the logits themselves, since the stock distribution takes as long as the network.
    def forward(
        self, obs: PyTorchObs, deterministic: bool = False, action_masks: np.ndarray | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        chances, values = self._judge(obs, action_masks)
        odds = chances.softmax(1)
        actions = odds.argmax(1) if deterministic else _sample(odds)
        self.last_entropies = -(odds * chances).sum(1)
        return actions, values, chances.gather(1, actions[:, None])[:, 0]

    def evaluate_actions(
        self, obs: PyTorchObs, actions: Tensor, action_masks: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        chances, values = self._judge(obs, action_masks)
        return values, chances.gather(1, actions[:, None])[:, 0], -(chances.softmax(1) * chances).sum(1)

    def get_distribution(self, obs: PyTorchObs, action_masks: np.ndarray | None = None) -> MaskableDistribution:
        distribution = self.action_dist.proba_distribution(self._judge(obs, None)[0])
        distribution.apply_masking(action_masks)
        return distribution

    def predict_values(self, obs: PyTorchObs) -> Tensor:
        return self._judge(obs, None)[1]

    def _judge(self, observations: PyTorchObs, masks: Any) -> tuple[Tensor, Tensor]:
        assert isinstance(observations, dict)
        logits, summaries = self.actor(observations["observation"])
        return log_chances(logits, masks), self.critic(torch.cat(summaries, 1))


def _sample(odds: Tensor) -> Tensor:
    """One action for each row of probabilities. One of probability 0 is never drawn."""
    running = odds.cumsum(1)
    draws = (1 - torch.rand(len(running), 1, device=running.device)) * running[:, -1:]
    return torch.searchsorted(running, draws)[:, 0]
