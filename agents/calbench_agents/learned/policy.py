"""The policy `learned`."""

import hashlib
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np

from calbench_agents.learned.files import MAX_BYTES, parse_network, save_network
from calbench_agents.learned.network import Network
from calbench_agents.policy import Policy
from calbench_env import InputError, Turn, View
from calbench_env.encoding import Encoder
from calbench_env.jsonfiles import StrPath

SHIPPED = Path(__file__).with_name("shipped.npz")
POLICY_FILE = "policy.npz"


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
        digest = hashlib.sha256()
        for _, array in sorted(self.network.arrays.items()):
            digest.update(array.tobytes())
        return digest.hexdigest()

    def check_shape(self, num_agents: int, num_slots: int) -> None:
        if (num_agents, num_slots) != self.network.shape:
            agents, slots = self.network.shape
            raise InputError(
                f"the weights are for {agents} agents and {slots} slots, not {num_agents} and {num_slots}; "
                "calbench train makes some for any shape"
            )

    def act(self, view: View) -> Turn:
        self.check_shape(view.num_agents, view.num_slots)
        encoder = self._encoder = self._encoder or Encoder(view)
        encoder.begin(view)
        while True:
            (actions,) = encoder.action_mask().nonzero()
            turn = encoder.step(int(actions[np.argmax(self.network.logits(encoder.observation())[actions])]))
            if turn is not None:
                return turn


def load_network(path: StrPath) -> Network:
    file = Path(path).expanduser()
    try:
        file = file / POLICY_FILE if file.is_dir() else file
        with file.open("rb") as stream:
            return _parse(stream.read(min(file.stat().st_size, MAX_BYTES)))
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None


# Every seat of every game loads the weights. Keyed by content, so a file that is written again is never stale.
_parse = lru_cache(maxsize=8)(parse_network)
