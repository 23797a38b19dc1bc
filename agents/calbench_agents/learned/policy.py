"""The policy `learned`."""

from typing import Self

import numpy as np

from calbench_agents.helpers.free_text import with_text_read
from calbench_agents.learned.files import save_network
from calbench_agents.learned.network import Network
from calbench_agents.learned.weights_cache import SHIPPED, load_network
from calbench_agents.policy import Policy
from calbench_env import InputError, Message, Turn, View
from calbench_env.encoding import Encoder
from calbench_env.io.files import StrPath
from calbench_env.io.hashing import digest


class Learned(Policy):
    """A trained network that plays the legal action with the highest logit. It keeps no state between turns.

    `weights` is a weights file or a training folder (`learned:PATH` in a SPEC), and defaults to the shipped weights.
    """

    def __init__(self, weights: StrPath | Network = SHIPPED) -> None:
        self.network = weights if isinstance(weights, Network) else load_network(weights)
        self._encoder: Encoder | None = None

    @classmethod
    def from_spec(cls, argument: str) -> Self:
        """Load the weights at the path in a `learned:PATH` SPEC."""
        if not argument:
            raise InputError("the path of the weights is empty")
        return cls(argument)

    def save(self, path: StrPath) -> None:
        """Write the weights file that `learned:PATH` loads."""
        save_network(path, self.network, origin={})

    def fingerprint(self) -> str:
        """Return a digest of the weights."""
        return digest(array.tobytes() for _, array in sorted(self.network.arrays.items()))

    def check_game_size(self, num_agents: int, num_slots: int) -> None:
        """Raise `InputError` unless the weights were trained for these numbers of agents and slots."""
        if (num_agents, num_slots) != self.network.shape:
            agents, slots = self.network.shape
            raise InputError(
                f"the weights are for {agents} agents and {slots} slots, not {num_agents} and {num_slots}; "
                "calbench train makes some for any shape"
            )

    def act(self, view: View) -> Turn:
        """Choose integer actions greedily until they complete a turn."""
        self.check_game_size(view.num_agents, view.num_slots)
        if any(message.text for message in view.messages):
            view = with_text_read(view)
            view = view._replace(messages=_drop_unread_text(view.messages), inbox=_drop_unread_text(view.inbox))
        encoder = self._encoder = self._encoder or Encoder(view)
        encoder.begin(view)
        while True:
            (actions,) = encoder.action_mask().nonzero()
            turn = encoder.step(int(actions[np.argmax(self.network.logits(encoder.observation())[actions])]))
            if turn is not None:
                return turn


def _drop_unread_text(messages: tuple[Message, ...]) -> tuple[Message, ...]:
    """Drop text that yielded no statement, since the network would mistake its arrival for a protocol step."""
    return tuple(message for message in messages if message.statements or not message.text)
