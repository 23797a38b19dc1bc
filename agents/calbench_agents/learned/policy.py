"""The policies `learned` and `emergent`."""

from typing import Self

import numpy as np

from calbench_agents.helpers.free_text import with_text_read
from calbench_agents.learned.files import save_network
from calbench_agents.learned.network import Network
from calbench_agents.learned.turns.network import TurnNetwork
from calbench_agents.learned.weights_cache import EMERGENT, SHIPPED, AnyNetwork, load_network
from calbench_agents.policy import Policy
from calbench_env import InputError, Message, Phase, Scenario, Turn, View
from calbench_env.encoding import Encoder
from calbench_env.io.files import StrPath
from calbench_env.io.hashing import digest
from calbench_env.turns import TurnEncoder


class Learned(Policy):
    """A trained network that plays the legal action with the highest logit. It keeps no state between turns.

    `weights` is a weights file or a training folder (`learned:PATH` in a SPEC), and defaults to the shipped weights.
    """

    _turn_encoder: TurnEncoder | None = None

    def __init__(self, weights: StrPath | AnyNetwork = SHIPPED) -> None:
        self.network = weights if isinstance(weights, AnyNetwork) else load_network(weights)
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
        """Raise `InputError` if the weights are for integer actions and another number of agents."""
        if isinstance(self.network, Network) and num_agents != self.network.shape[0]:
            raise InputError(
                f"the weights are for {self.network.shape[0]} agents, not {num_agents}; "
                "weights from calbench train selfplay play any number"
            )

    def outside_training(self, scenario: Scenario) -> str | None:
        """Say how a scenario's size differs from those of the games that the weights were trained on, if it does."""
        network, slots = self.network, [scenario.num_slots]
        if isinstance(network, TurnNetwork):
            sizes = [len(meeting.participants) for meeting in scenario.meetings]
            ranges = [("slots", network.trained.slots, slots), ("participants", network.trained.meeting_size, sizes)]
        else:
            ranges = [("slots", (network.shape[1], network.shape[1]), slots)]
        for name, (low, high), counts in ranges:
            if outside := [count for count in counts if not low <= count <= high]:
                return f"was trained with {low if low == high else f'{low} to {high}'} {name}, not {outside[0]}"
        return None

    def act(self, view: View) -> Turn:
        """Play the most likely whole turn, or choose integer actions greedily until they complete one."""
        self.check_game_size(view.num_agents, view.num_slots)
        if any(message.text for message in view.messages):
            view = with_text_read(view)
            view = view._replace(messages=_drop_unread_text(view.messages), inbox=_drop_unread_text(view.inbox))
        if isinstance(self.network, TurnNetwork):
            return self._whole_turn(view, self.network)
        encoder = self._encoder = self._encoder or Encoder(view)
        encoder.begin(view)
        while True:
            (actions,) = encoder.action_mask().nonzero()
            turn = encoder.step(int(actions[np.argmax(self.network.logits(encoder.observation())[actions])]))
            if turn is not None:
                return turn

    def _whole_turn(self, view: View, network: TurnNetwork) -> Turn:
        if not view.is_participant or (view.phase is Phase.TALK and view.sweep >= network.vocabulary.sweeps):
            return []
        encoder = self._turn_encoder = self._turn_encoder or TurnEncoder(truthful=not network.vocabulary.lies)
        return encoder.turn(view, network.action(encoder.observe(view), encoder.layout(view)))


class Emergent(Learned):
    """The shipped network that learned to negotiate in self-play, with no teacher. It plays games of any size."""

    def __init__(self, weights: StrPath | AnyNetwork = EMERGENT) -> None:
        super().__init__(weights)


def _drop_unread_text(messages: tuple[Message, ...]) -> tuple[Message, ...]:
    """Drop text that yielded no statement, since the network would mistake its arrival for a protocol step."""
    return tuple(message for message in messages if message.statements or not message.text)
