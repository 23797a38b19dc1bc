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
    """Takes the open action that its network likes best. It keeps nothing from one turn to the next.

    `weights` is a weights file or the folder of a training run; in a SPEC, `learned:PATH`. By default, the shipped one.
    """

    def __init__(self, weights: StrPath | Network = SHIPPED) -> None:
        self.network = weights if isinstance(weights, Network) else load_network(weights)
        self._encoder: Encoder | None = None

    @classmethod
    def from_spec(cls, argument: str) -> Self:
        if not argument:
            raise InputError("the path of the weights is empty")
        return cls(argument)

    def save(self, path: StrPath) -> None:
        """Write the weights file that `learned:PATH` loads."""
        save_network(path, self.network, origin={})

    def fingerprint(self) -> str:
        return digest(array.tobytes() for _, array in sorted(self.network.arrays.items()))

    def check_game_size(self, num_agents: int, num_slots: int) -> None:
        if (num_agents, num_slots) != self.network.shape:
            agents, slots = self.network.shape
            raise InputError(
                f"the weights are for {agents} agents and {slots} slots, not {num_agents} and {num_slots}; "
                "calbench train makes some for any shape"
            )

    def act(self, view: View) -> Turn:
        self.check_game_size(view.num_agents, view.num_slots)
        if any(message.text for message in view.messages):
            view = with_text_read(view)
            view = view._replace(messages=_legible(view.messages), inbox=_legible(view.inbox))
        encoder = self._encoder = self._encoder or Encoder(view)
        encoder.begin(view)
        while True:
            (actions,) = encoder.action_mask().nonzero()
            turn = encoder.step(int(actions[np.argmax(self.network.logits(encoder.observation())[actions])]))
            if turn is not None:
                return turn


def _legible(messages: tuple[Message, ...]) -> tuple[Message, ...]:
    """A network would take the mere arrival of text in which nothing was found for a step of its protocol."""
    return tuple(message for message in messages if message.statements or not message.text)
