"""The forward pass of a whole-turn network. Training uses a PyTorch version of the same network.

Every slot goes through the same weights. Each block adds to a slot's vector a function of that vector, of the mean and
the maximum over all slots, and of the context.
"""

from collections.abc import Mapping

import numpy as np

from calbench_agents.learned.network import NetworkSettings
from calbench_agents.learned.sweeps import Sweeps
from calbench_agents.learned.turns.inputs import CLOSED, input_sizes, network_inputs
from calbench_agents.learned.turns.vocabulary import ROLES, Integers, Vocabulary
from calbench_env.encoding.layout import Floats
from calbench_env.io.validation import Count, Settings
from calbench_env.turns import TurnLayout


def turn_array_shapes(vocabulary: Vocabulary, size: NetworkSettings) -> dict[str, tuple[int, ...]]:
    """The name and shape of each array. A weight is (outputs, inputs)."""
    (features, context), width = input_sizes(vocabulary), size.slot_width
    plain = {"slot": (width, features)} | {f"own.{block}": (width, width) for block in range(size.blocks)}
    biased = {"context": (width, context), "head": (vocabulary.num_outputs, width)}
    biased |= {f"pooled.{block}": (width, 2 * width + context) for block in range(size.blocks)}
    weights: dict[str, tuple[int, ...]] = {f"{name}.weight": shape for name, shape in (plain | biased).items()}
    return weights | {f"{name}.bias": shape[:1] for name, shape in biased.items()}


class TrainedOn(Settings):
    """The least and the most slots and participants of the games that a network was trained on."""

    slots: tuple[Count, Count]
    meeting_size: tuple[Count, Count]


class TurnNetwork:
    """A trained network that plays games of any size."""

    fallback = False
    """Whether a script plays its rounds with strangers. `Learned` sets this, and no weights file stores it."""
    sweeps: Sweeps | None = None
    """The values of `max_sweeps` that it was trained for, if they are known."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        size: NetworkSettings,
        arrays: Mapping[str, Floats],
        trained: TrainedOn,
        actor: str | None = None,
    ) -> None:
        self.vocabulary, self.size, self.arrays, self.trained = vocabulary, size, arrays, trained
        self.actor = actor
        """The name of a user's own PyTorch class, if the arrays are of one."""

    def outputs(self, slots: Floats, context: Floats) -> Floats:
        """The logits (slots, outputs) for one observation's inputs."""
        hidden = np.maximum(slots @ self.arrays["slot.weight"].T + self._layer("context", context), 0)
        for block in range(self.size.blocks):
            pooled = np.concatenate([hidden.sum(0) / len(hidden), hidden.max(0), context])
            update = hidden @ self.arrays[f"own.{block}.weight"].T + self._layer(f"pooled.{block}", pooled)
            hidden += np.maximum(update, 0)
        return self._layer("head", hidden)

    def action(self, observation: Floats, layout: TurnLayout) -> Integers:
        """The most likely action."""
        inputs, vocabulary = network_inputs(observation[None], layout, self.vocabulary), self.vocabulary
        outputs, slots = self.outputs(inputs.slots[0], inputs.context[0]), layout.base.num_slots
        said = np.zeros((ROLES, slots + vocabulary.asks), np.int64)
        if inputs.talks[0]:
            logits = outputs[:, 1 : 1 + ROLES * (len(vocabulary.options) - 1)].reshape(slots, ROLES, -1)
            said[:, :slots] = np.where(logits.max(2) > 0, 1 + logits.argmax(2), 0).T  # Saying nothing has logit 0.
            if vocabulary.asks:
                said[:, slots] = outputs[:, -ROLES:].mean(0) > 0
        slot = np.where(inputs.slots[0, :, CLOSED] > 0, -np.inf, outputs[:, 0]).argmax(0, keepdims=True)
        action: Integers = vocabulary.actions(layout, inputs.roles, said[None], slot)[0]
        return action

    def _layer(self, name: str, inputs: Floats) -> Floats:
        return inputs @ self.arrays[f"{name}.weight"].T + self.arrays[f"{name}.bias"]
