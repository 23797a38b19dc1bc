"""The policies `learned` and `emergent`."""

import warnings
from pathlib import Path
from typing import Self

from calbench_agents.helpers.free_text import hears_words, with_text_read
from calbench_agents.learned.fallback import breaks_relay, breaks_ring, scripted_turn
from calbench_agents.learned.network import DEFAULT_SWEEPS, Network
from calbench_agents.learned.turn_network import TurnNetwork
from calbench_agents.learned.weights import EMERGENT, SHIPPED, AnyNetwork, load_network, pack_network
from calbench_agents.policy import Policy
from calbench_env import InputError, Message, Phase, Scenario, Turn, View
from calbench_env.encoding import Encoder
from calbench_env.errors import FieldError, brief
from calbench_env.io.files import StrPath, digest, write_keeping_old
from calbench_env.turns import TurnEncoder

_SWITCH = {"on": True, "off": False}


class Learned(Policy):
    """A trained network that plays the legal action with the highest logit. It keeps no state between turns.

    `weights` is a weights file or a training folder (`learned:PATH` in a SPEC), and defaults to the shipped weights.
    With `fallback`, a script plays the rest of any round in which it notices another policy. By default that is on
    for the shipped weights and off for a path, so that figures for your own weights are the network's alone.
    """

    _memory_phases = ()
    _encoder: Encoder | None = None
    _turn_encoder: TurnEncoder | None = None

    def __init__(self, weights: StrPath | AnyNetwork = SHIPPED, *, fallback: bool | None = None) -> None:
        if not isinstance(fallback, bool | None):
            raise FieldError("fallback", f"should be True or False, got {brief(fallback)}")
        self.network = weights if isinstance(weights, AnyNetwork) else load_network(weights)
        self.fallback = (weights is SHIPPED or weights is EMERGENT) if fallback is None else fallback

    @classmethod
    def from_spec(cls, argument: str) -> Self:
        """Build the policy from a SPEC argument: `PATH`, `PATH:fallback=on` or `fallback=off`."""
        if not argument:
            raise InputError("the path of the weights is empty")
        path, _, last = argument.rpartition(":")
        if not last.startswith("fallback=") or Path(argument).expanduser().exists():
            return cls(argument)
        if (value := last.removeprefix("fallback=")) not in _SWITCH:
            raise InputError(f"fallback should be on or off, and come last, got {brief(value)}")
        return cls(path, fallback=_SWITCH[value]) if path else cls(fallback=_SWITCH[value])

    def save(self, path: StrPath) -> None:
        """Write the weights file that `learned:PATH` loads. Another file at `path` is kept, as `NAME.old-N.npz`."""
        write_keeping_old(path, pack_network(self.network, origin={}))

    def fingerprint(self) -> str:
        """Return a digest of the weights."""
        return digest(array.tobytes() for _, array in sorted(self.network.arrays.items()))

    def check_game_size(self, num_agents: int, num_slots: int) -> None:
        """Raise `InputError` if the weights are for integer actions and another number of agents."""
        if isinstance(self.network, Network) and num_agents != (trained := self.network.layout.num_peers + 1):
            advice = "weights from calbench train selfplay play any number"
            raise InputError(f"the weights are for {trained} agents, not {num_agents}; {advice}")

    def outside_training(self, scenario: Scenario) -> str | None:
        """Say how a scenario's size differs from those of the games that the weights were trained on, if it does."""
        network, slots = self.network, [scenario.num_slots]
        if isinstance(network, TurnNetwork):
            sizes = [len(meeting.participants) for meeting in scenario.meetings]
            ranges = [("slots", network.trained.slots, slots), ("participants", network.trained.meeting_size, sizes)]
        else:
            ranges = [("slots", (network.layout.num_slots, network.layout.num_slots), slots)]
        for name, (low, high), counts in ranges:
            if outside := [each for each in counts if not low <= each <= high]:
                return f"was trained with {low if low == high else f'{low} to {high}'} {name}, not {outside[0]}"
        return None

    def act(self, view: View) -> Turn:
        """Play the most likely whole turn, or choose integer actions greedily, unless the script has taken over."""
        self.check_game_size(view.num_agents, view.num_slots)
        self._warn_of_default_sweeps(view)
        if any(message.text for message in view.messages):
            view = with_text_read(view)
            if self.fallback and hears_words(view):
                return scripted_turn(view)
            view = view._replace(messages=_drop_unread_text(view.messages), inbox=_drop_unread_text(view.inbox))
        if isinstance(self.network, TurnNetwork):
            return self._whole_turn(view, self.network)
        if self.fallback and view.messages and breaks_relay(view):
            return scripted_turn(view)
        encoder = self._encoder = self._encoder or Encoder(view)
        encoder.begin(view)
        while True:
            (actions,) = encoder.action_mask().nonzero()
            turn = encoder.step(int(actions[self.network.logits(encoder.observation())[actions].argmax()]))
            if turn is not None:
                return turn

    def _whole_turn(self, view: View, network: TurnNetwork) -> Turn:
        if self.fallback and view.messages and breaks_ring(view, network.vocabulary):
            return scripted_turn(view)
        if not view.is_participant or (view.phase is Phase.TALK and view.sweep >= network.vocabulary.sweeps):
            return []
        encoder = self._turn_encoder = self._turn_encoder or TurnEncoder(truthful=not network.vocabulary.lies)
        return encoder.turn(view, network.action(encoder.observe(view), encoder.layout(view)))

    def _warn_of_default_sweeps(self, view: View) -> None:
        """Any other number of sweeps was someone's choice, but the default may be an oversight."""
        sweeps = self.network.sweeps
        if view.sweep == 0 and view.sweeps_left == DEFAULT_SWEEPS and sweeps and DEFAULT_SWEEPS not in sweeps:
            fit = sweeps.nearest(DEFAULT_SWEEPS)
            problem = f"weights that were trained for {sweeps} are playing with {DEFAULT_SWEEPS}"
            warnings.warn(f"{problem}; give --max-sweeps {fit} (max_sweeps={fit} in Python)", stacklevel=1)


class Emergent(Learned):
    """The shipped network that learned to negotiate in self-play, with no teacher. It plays games of any size."""

    _memory_phases = ()

    def __init__(self, weights: StrPath | AnyNetwork = EMERGENT, *, fallback: bool | None = None) -> None:
        super().__init__(weights, fallback=fallback)


def _drop_unread_text(messages: tuple[Message, ...]) -> tuple[Message, ...]:
    """Drop text that yielded no statement, since the network would mistake its arrival for a protocol step."""
    return tuple(message for message in messages if message.statements or not message.text)
