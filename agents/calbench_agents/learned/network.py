"""The forward pass of a network for integer actions. Training uses a PyTorch version of the same network.

Every slot goes through the same weights. In each block a slot's vector is updated from the context, which starts as
the global and peer features, and then the context from the max-pooled and mean-pooled slot vectors.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from calbench_agents.learned.sweeps import Sweeps
from calbench_env.encoding.layout import Floats, Layout, SlotAction
from calbench_env.io.validation import Settings, whole_number

Shapes = dict[str, tuple[int, ...]]


class NetworkSettings(Settings):
    """The size of a network."""

    blocks: Annotated[int, *whole_number(1, 16)] = 2
    """The number of layers that mix information between slots."""
    slot_width: Annotated[int, *whole_number(1, 1024)] = 32
    """The length of a slot's vector."""
    context_width: Annotated[int, *whole_number(1, 1024)] = 64
    """The length of the context vector, and the width of the critic's last layer."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BaseNetwork:
    """A trained network's arrays, by the names that PyTorch gives them. A weight is (outputs, inputs)."""

    fallback = False
    size: NetworkSettings
    arrays: Mapping[str, Floats]
    sweeps: Sweeps | None = None
    """The values of `max_sweeps` that it was trained for, if they are known."""

    def _layer(self, name: str, inputs: Floats) -> Floats:
        return inputs @ self.arrays[f"{name}.weight"].T + self.arrays[f"{name}.bias"]


def layer_shapes(plain: Shapes, biased: Shapes) -> Shapes:
    """The shape of each array, given the shapes of the linear layers without and with a bias."""
    weights = {f"{name}.weight": shape for name, shape in (plain | biased).items()}
    return weights | {f"{name}.bias": shape[:1] for name, shape in biased.items()}


@dataclass(frozen=True, eq=False, repr=False)
class Network(BaseNetwork):
    """A network that plays one number of agents. `layout` is that of the games that it was trained on."""

    layout: Layout

    def array_shapes(self) -> Shapes:
        layout, width, context_width = self.layout, self.size.slot_width, self.size.context_width
        plain: Shapes = {}
        biased: Shapes = {"slot_head": (len(SlotAction), width)}
        biased["global_head"] = (layout.slot_actions_start, context_width)
        slot_inputs, context_inputs = layout.slot_width, layout.slot_features_start
        for block in range(self.size.blocks):
            plain[f"blocks.{block}.slot"] = (width, slot_inputs)
            biased[f"blocks.{block}.spread"] = (width, context_inputs)
            biased[f"blocks.{block}.gather"] = (context_width, context_inputs + 2 * width)
            slot_inputs, context_inputs = width, context_width
        return layer_shapes(plain, biased)

    def logits(self, observation: Floats) -> Floats:
        """Return the logit of each action, for one observation."""
        start = self.layout.slot_features_start
        context, slots = observation[:start], observation[start:].reshape(-1, self.layout.slot_width)
        for block in range(self.size.blocks):
            name = f"blocks.{block}"
            slots = np.maximum(slots @ self.arrays[f"{name}.slot.weight"].T + self._layer(f"{name}.spread", context), 0)
            pooled = np.concatenate([context, slots.max(0), slots.sum(0) / len(slots)])
            context = np.maximum(self._layer(f"{name}.gather", pooled), 0)
        return np.concatenate([self._layer("global_head", context), self._layer("slot_head", slots).ravel()])
