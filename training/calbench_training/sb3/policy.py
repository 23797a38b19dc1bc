"""The actor and the critic as a Stable-Baselines3 policy."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib.common.maskable.distributions import MaskableDistribution
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import Tensor, nn

from calbench_agents.learned.network import NetworkSettings
from calbench_env.encoding import Layout
from calbench_training.sb3.actor import Actor

_MASKED_LOGIT = -1e8


class SlotPolicy(MaskableActorCriticPolicy):
    """A MaskablePPO policy whose actor shares its weights across slots. Actor and critic both see one seat's view.

    It works with the Gymnasium environment and with `SelfPlayVecEnv`. `network` is a dict of `NetworkSettings`.
    """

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
        assert isinstance(self.observation_space, spaces.Dict)
        features, actions = (spaces.flatdim(self.observation_space[key]) for key in ("observation", "action_mask"))
        self.actor, width = Actor(Layout.of_sizes(features, actions), self._size), self._size.context_width
        self.critic = nn.Sequential(nn.Linear(self.actor.num_summaries, width), nn.ReLU(), nn.Linear(width, 1))
        for parameter in self.critic[-1].parameters():
            nn.init.zeros_(parameter)
        groups = [{"params": self.actor.parameters()}, {"params": self.critic.parameters()}]  # As in saved models.
        self.optimizer = torch.optim.Adam(groups, lr=lr_schedule(1), eps=1e-6, fused=True)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"network": self._size.model_dump()}

    # `forward` and `evaluate_actions` use the logits directly, since SB3's distribution is as slow as the network.
    def forward(
        self, obs: PyTorchObs, deterministic: bool = False, action_masks: np.ndarray | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        log_probs, values = self._log_probs_and_values(obs, action_masks)
        probs = log_probs.softmax(1)
        actions = probs.argmax(1) if deterministic else _sample(probs)
        return actions, values, log_probs.gather(1, actions[:, None])[:, 0]

    def evaluate_actions(
        self, obs: PyTorchObs, actions: Tensor, action_masks: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        log_probs, values = self._log_probs_and_values(obs, action_masks)
        return values, log_probs.gather(1, actions[:, None])[:, 0], -(log_probs.softmax(1) * log_probs).sum(1)

    def get_distribution(self, obs: PyTorchObs, action_masks: np.ndarray | None = None) -> MaskableDistribution:
        distribution = self.action_dist.proba_distribution(self._log_probs_and_values(obs, None)[0])
        distribution.apply_masking(action_masks)
        return distribution

    def predict_values(self, obs: PyTorchObs) -> Tensor:
        return self._log_probs_and_values(obs, None)[1]

    def _log_probs_and_values(self, observations: PyTorchObs, masks: Any) -> tuple[Tensor, Tensor]:
        assert isinstance(observations, dict)
        logits, summaries = self.actor(observations["observation"])
        if masks is not None:
            logits = logits.masked_fill(torch.as_tensor(masks, device=logits.device) == 0, _MASKED_LOGIT)
        return logits.log_softmax(1), self.critic(torch.cat(summaries, 1))


def _sample(probs: Tensor) -> Tensor:
    """Sample one action from each row of probabilities. An action with probability 0 is never drawn."""
    cumulative = probs.cumsum(1)
    draws = (1 - torch.rand(len(cumulative), 1, device=cumulative.device)) * cumulative[:, -1:]
    return torch.searchsorted(cumulative, draws)[:, 0]
