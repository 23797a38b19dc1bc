"""The PyTorch version of the network for integer actions in `calbench_agents.learned.network`."""

from math import log

import torch
from torch import Tensor, nn

from calbench_agents.learned.network import Network, NetworkSettings, Sweeps
from calbench_env.encoding import GlobalAction, Layout, SlotAction


class _Block(nn.Module):
    def __init__(self, slot_inputs: int, context_inputs: int, size: NetworkSettings) -> None:
        super().__init__()
        self.slot = nn.Linear(slot_inputs, size.slot_width, bias=False)
        self.spread = nn.Linear(context_inputs, size.slot_width)
        self.gather = nn.Linear(context_inputs + 2 * size.slot_width, size.context_width)

    def forward(self, slots: Tensor, context: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return slot embeddings (slots, batch, width), the context (batch, width) and the context's pooled input."""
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
            # A uniform policy sends messages and moves errands for thousands of steps, so bias towards short turns.
            self.slot_head.bias.fill_(-log(layout.num_slots))
            self.slot_head.bias[SlotAction.SCHEDULE] = 1
            self.global_head.bias.zero_()
            self.global_head.bias[GlobalAction.END] = 1.5

    def forward(self, observations: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the logits (batch, actions), and each block's pooled summary of the slots, which the critic reads."""
        start = self.layout.slot_features_start
        context = observations[:, :start]
        slots = observations[:, start:].unflatten(1, (self.layout.num_slots, -1)).transpose(0, 1).contiguous()
        summaries = []
        for block in self.blocks:
            slots, context, pooled = block(slots, context)
            summaries.append(pooled)
        return torch.cat([self.global_head(context), self.slot_head(slots).transpose(0, 1).flatten(1)], 1), summaries

    def export(self, max_sweeps: int | None = None) -> Network:
        """Copy the weights into a `Network`, which needs only NumPy. `max_sweeps` is that of the training games."""
        arrays = {name: tensor.cpu().numpy().copy() for name, tensor in self.state_dict().items()}
        sweeps = None if max_sweeps is None else Sweeps(least=max_sweeps, most=max_sweeps)
        return Network(self.layout, size=self.size, arrays=arrays, sweeps=sweeps)
