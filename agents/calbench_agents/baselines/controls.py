"""Policies that do not negotiate, to show what negotiating is worth."""

import random

from calbench_agents.helpers.booking import book
from calbench_agents.policy import Policy
from calbench_env import Phase, Turn, View
from calbench_env.encoding import Encoder


class Idle(Policy):
    """A control that never talks and never books."""

    def act(self, view: View) -> Turn:
        """Pass."""
        return []


class Silent(Policy):
    """A control that never talks, and books slot N in round N."""

    def act(self, view: View) -> Turn:
        """Book the round's slot at a decision, and otherwise pass."""
        return book(view, view.round % view.num_slots) if view.phase is Phase.DECISION else []


class Random(Policy):
    """A control that samples each integer action uniformly from the action mask."""

    def __init__(self) -> None:
        self._rng = random.Random()
        self._encoder: Encoder | None = None

    def reset(self, seed: int) -> None:
        """Seed the random choices."""
        self._rng = random.Random(seed)

    def act(self, view: View) -> Turn:
        """Sample integer actions until they complete a turn."""
        self._encoder = self._encoder or Encoder(view)
        self._encoder.begin(view)
        while True:
            (actions,) = self._encoder.action_mask().nonzero()
            turn = self._encoder.step(int(actions[int(self._rng.random() * len(actions))]))
            if turn is not None:
                return turn
