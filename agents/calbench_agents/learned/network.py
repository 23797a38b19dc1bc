"""The network's forward pass. Training uses a PyTorch version of the same network.

Every slot goes through the same weights. In each block a slot's vector is updated from the context, which starts as
the global and peer features, and then the context from the max-pooled and mean-pooled slot vectors.
"""

from collections.abc import Mapping
from typing import Annotated

import numpy as np

from calbench_agents.learned.sweeps import Sweeps
from calbench_env.encoding import Layout, SlotAction
from calbench_env.encoding.layout import Floats
from calbench_env.io.validation import Settings, whole_number


class NetworkSettings(Settings):
    blocks: Annotated[int, *whole_number(1, 16)] = 2
    slot_width: Annotated[int, *whole_number(1, 1024)] = 32
    context_width: Annotated[int, *whole_number(1, 1024)] = 64


def array_shapes(layout: Layout, size: NetworkSettings) -> dict[str, tuple[int, ...]]:
    """The name and shape of each array of a network. A weight is (outputs, inputs)."""
    layers = {}
    slot_inputs, context_inputs = layout.slot_width, layout.slot_features_start
    for block in range(size.blocks):
        layers[f"blocks.{block}.slot"] = (size.slot_width, slot_inputs)
        layers[f"blocks.{block}.spread"] = (size.slot_width, context_inputs)
        layers[f"blocks.{block}.gather"] = (size.context_width, context_inputs + 2 * size.slot_width)
        slot_inputs, context_inputs = size.slot_width, size.context_width
    layers["slot_head"] = (len(SlotAction), size.slot_width)
    layers["global_head"] = (layout.slot_actions_start, size.context_width)
    weights: dict[str, tuple[int, ...]] = {f"{name}.weight": shape for name, shape in layers.items()}
    return weights | {f"{name}.bias": shape[:1] for name, shape in layers.items() if not name.endswith(".slot")}


class Network:
    """A trained network for one number of agents. `shape` has that, and the number of slots it was trained on."""

    fallback = False
    """Whether a script plays its rounds with strangers. `Learned` sets this, and no weights file stores it."""
    sweeps: Sweeps | None = None
    """The values of `max_sweeps` that it was trained for, if they are known."""

    def __init__(self, num_agents: int, num_slots: int, size: NetworkSettings, arrays: Mapping[str, Floats]) -> None:
        self.shape = (num_agents, num_slots)
        self.layout = Layout(num_agents, num_slots)
        self.size = size
        self.arrays = arrays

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

    def _layer(self, name: str, inputs: Floats) -> Floats:
        return inputs @ self.arrays[f"{name}.weight"].T + self.arrays[f"{name}.bias"]
