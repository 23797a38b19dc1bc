"""Policies that do not negotiate, to show what negotiating is worth."""

import random

from calbench_agents.helpers.booking import book
from calbench_agents.policy import Policy
from calbench_env import Phase, Turn, View
from calbench_env.encoding import Encoder


class Idle(Policy):
    """Does nothing."""

    def act(self, view: View) -> Turn:
        return []


class Silent(Policy):
    """Never talks, and books the slot that has the round's number."""

    def act(self, view: View) -> Turn:
        return book(view, view.round % view.num_slots) if view.phase is Phase.DECISION else []


class Random(Policy):
    """Draws each integer action uniformly from the mask."""

    def __init__(self) -> None:
        self._rng = random.Random()
        self._encoder: Encoder | None = None

    def reset(self, seed: int) -> None:
        self._rng = random.Random(seed)

    def act(self, view: View) -> Turn:
        self._encoder = self._encoder or Encoder(view)
        self._encoder.begin(view)
        while True:
            (actions,) = self._encoder.action_mask().nonzero()
            turn = self._encoder.step(int(actions[int(self._rng.random() * len(actions))]))
            if turn is not None:
                return turn
