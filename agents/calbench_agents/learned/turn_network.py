"""The forward pass of a whole-turn network. Training uses a PyTorch version of the same network.

Every slot goes through the same weights. Each block adds to a slot's vector a function of that vector, of the mean and
the maximum over all slots, and of the context.
"""

from dataclasses import dataclass

import numpy as np

from calbench_agents.learned.network import BaseNetwork, Shapes, layer_shapes
from calbench_agents.learned.turn_inputs import CLOSED, input_sizes, network_inputs
from calbench_agents.learned.vocabulary import ROLES, Integers, Vocabulary
from calbench_env.encoding.layout import Floats
from calbench_env.io.validation import Count, Settings
from calbench_env.turns import TurnLayout


class TrainedOn(Settings):
    """The least and the most slots and participants of the games that a network was trained on."""

    slots: tuple[Count, Count]
    meeting_size: tuple[Count, Count]


@dataclass(frozen=True, eq=False, repr=False)
class TurnNetwork(BaseNetwork):
    """A network that plays whole turns, in games of any size."""

    vocabulary: Vocabulary
    trained: TrainedOn
    actor: str | None = None
    """The name of a user's own PyTorch class, if the arrays are of one."""

    def array_shapes(self) -> Shapes:
        (features, context), width, blocks = input_sizes(self.vocabulary), self.size.slot_width, range(self.size.blocks)
        plain: Shapes = {f"own.{block}": (width, width) for block in blocks}
        biased: Shapes = {f"pooled.{block}": (width, 2 * width + context) for block in blocks}
        biased |= {"context": (width, context), "head": (self.vocabulary.num_outputs, width)}
        return layer_shapes(plain | {"slot": (width, features)}, biased)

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
