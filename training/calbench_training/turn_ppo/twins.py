"""Twins, which estimate exposure during training.

Each seat has a twin whose calendar differs in one random slot, and who gets the same inbox. The chance that the twin's
messages to a listener differ is proportional to the exposure to that listener. As in the exact measure, a twin sees
its own earlier messages and not the seat's, so a seat cannot repeat itself for free.
"""

import numpy as np
from numpy.typing import NDArray

from calbench_agents.learned.turn_inputs import CONTENT, NAMED, NAMED_LAST, POSITION
from calbench_agents.learned.vocabulary import ROLES, WITH_A_VALUE, Integers, Vocabulary
from calbench_env.encoding.layout import Floats

Flags = NDArray[np.bool_]


class Twins:
    def __init__(self, games: int, seats: int, slots: int, vocabulary: Vocabulary, rng: np.random.Generator) -> None:
        self.features = np.zeros((games, seats, slots, POSITION), np.float32)
        """The twins' values of the slot features that depend on a seat's own calendar."""
        self.changed = np.zeros((games, seats, slots), np.float32)
        """1 at the slot that differs."""
        self.differed = np.zeros((games, seats, ROLES), np.bool_)
        """Whether a twin's messages to a role have differed from its seat's so far in this round."""
        self._has_value = np.isin(vocabulary.options[:, 0], WITH_A_VALUE)
        self._rng = rng

    def draw(self, games: Integers, contents: Floats, has_meeting: Flags) -> None:
        """Draw new twins in some games. The changed slot takes the content of another of the seat's slots."""
        slot = (self._rng.random(has_meeting.shape) - has_meeting).argmax(2)[..., None, None]
        old = np.take_along_axis(contents, slot, 2)
        eligible = (contents != old).any(3) & ~has_meeting
        donor = (self._rng.random(eligible.shape) + eligible).argmax(2)[..., None, None]
        changed = (np.arange(contents.shape[2]) == slot[..., 0]) & eligible.any(2, keepdims=True)
        features = np.zeros_like(self.features[games])
        features[..., CONTENT] = np.where(changed[..., None], np.take_along_axis(contents, donor, 2), contents)
        self.features[games], self.changed[games], self.differed[games] = features, changed, False

    def talk(self, seat: Integers, real: Integers, said: Integers) -> Flags:
        """Record what each acting seat's twin `said`. Return, for each role, whether the `real` message differs."""
        at, slots = (np.arange(len(seat)), seat), self.changed.shape[2]
        differs: Flags = (real != said).any(2)
        differs |= (self._has_value[real[..., :slots]] * self.changed[at][:, None]).any(2)
        named, own = (said[..., :slots] > 0).transpose(0, 2, 1), self.features[at]
        own[..., NAMED] = np.maximum(own[..., NAMED], named)
        own[..., NAMED_LAST] = np.where(np.expand_dims(said.any(2), 1), named, own[..., NAMED_LAST])
        self.features[at] = own
        self.differed[at] |= differs
        return differs
