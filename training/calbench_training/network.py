"""The network for training, and the Stable-Baselines3 policy around it.

`Actor` is the twin of `calbench_agents.learned.network`, which describes it.
"""

from math import log
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib.common.maskable.distributions import MaskableDistribution
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import Tensor, nn

from calbench_agents.learned.network import Network, NetworkSettings
from calbench_env.encoding import GlobalAction, Layout, SlotAction

_MASKED = -1e8


class _Block(nn.Module):
    def __init__(self, slot_inputs: int, context_inputs: int, size: NetworkSettings) -> None:
        super().__init__()
        self.slot = nn.Linear(slot_inputs, size.slot_width, bias=False)
        self.spread = nn.Linear(context_inputs, size.slot_width)
        self.gather = nn.Linear(context_inputs + 2 * size.slot_width, size.context_width)

    def forward(self, slots: Tensor, context: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The new slots (slots, batch, width), the new context (batch, width), and what that was made from."""
        slots = (self.slot(slots) + self.spread(context)).relu_()
        largest = slots.amax(0)
        pooled = torch.cat([context, largest, slots.sum(0) / len(slots)], 1)
        return slots, self.gather(pooled).relu_(), pooled


class Actor(nn.Module):
    def __init__(self, layout: Layout, size: NetworkSettings) -> None:
        super().__init__()
        self.layout, self.size = layout, size
        later = [(size.slot_width, size.context_width)] * (size.blocks - 1)
        inputs = [(layout.slot_width, layout.slot_features_start), *later]
        self.blocks = nn.ModuleList([_Block(slot, context, size) for slot, context in inputs])
        self.slot_head = nn.Linear(size.slot_width, len(SlotAction))
        self.global_head = nn.Linear(size.context_width, layout.slot_actions_start)
        self.num_summaries = sum(context + 2 * size.slot_width for _, context in inputs)
        with torch.no_grad():
            for layer in self.modules():
                if isinstance(layer, nn.Linear):
                    nn.init.orthogonal_(layer.weight, 0.01 if layer in (self.slot_head, self.global_head) else 1)
            # Uniform play talks for thousands of steps and shuffles its calendar. Start with short turns.
            self.slot_head.bias.fill_(-log(layout.num_slots))
            self.slot_head.bias[SlotAction.SCHEDULE] = 1
            self.global_head.bias.zero_()
            self.global_head.bias[GlobalAction.END] = 1.5

    def forward(self, observations: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The logits (batch, actions), and each block's summary of the slots, for the critic."""
        start = self.layout.slot_features_start
        context = observations[:, :start]
        slots = observations[:, start:].unflatten(1, (self.layout.num_slots, -1)).transpose(0, 1).contiguous()
        summaries = []
        for block in self.blocks:
            slots, context, pooled = block(slots, context)
            summaries.append(pooled)
        return torch.cat([self.global_head(context), self.slot_head(slots).transpose(0, 1).flatten(1)], 1), summaries

    def export(self) -> Network:
        """A copy that runs on NumPy."""
        arrays = {name: tensor.cpu().numpy().copy() for name, tensor in self.state_dict().items()}
        return Network(self.layout.num_peers + 1, self.layout.num_slots, self.size, arrays)


def log_chances(logits: Tensor, masks: Any) -> Tensor:
    if masks is not None:
        logits = logits.masked_fill(torch.as_tensor(masks, device=logits.device) == 0, _MASKED)
    return logits.log_softmax(1)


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
        assert isinstance(self.observation_space, spaces.Dict)
        features, actions = (spaces.flatdim(self.observation_space[key]) for key in ("observation", "action_mask"))
        self.actor = Actor(Layout.of_sizes(features, actions), self._size)
        width = self._size.context_width
        self.critic = nn.Sequential(nn.Linear(self.actor.num_summaries, width), nn.ReLU(), nn.Linear(width, 1))
        for parameter in self.critic[-1].parameters():
            nn.init.zeros_(parameter)
        groups = [{"params": self.actor.parameters()}, {"params": self.critic.parameters()}]
        self.optimizer = torch.optim.Adam(groups, lr=lr_schedule(1), eps=1e-6, fused=True)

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
