"""Converts views to the observations of whole turns, and actions to turns."""

from functools import lru_cache

from numpy.typing import ArrayLike

from calbench_env.encoding.layout import Floats
from calbench_env.rules.actions import Turn
from calbench_env.rules.view import View
from calbench_env.turns.decoding import turn_of
from calbench_env.turns.features import TurnFeatures
from calbench_env.turns.from_turn import action_of
from calbench_env.turns.layout import Integers, TurnLayout

_layout = lru_cache(maxsize=64)(TurnLayout)


class TurnEncoder:
    """Lets a policy that is given views use the observations and actions of `actions="turns"`.

    Each result depends only on the arguments, so one encoder can serve any seats, games and sizes. It is fastest
    on each seat's views in order, because each message is then read only once.
    """

    def __init__(self, truthful: bool = True) -> None:
        self.truthful = truthful
        self._seats: dict[int, TurnFeatures] = {}

    def observe(self, view: View) -> Floats:
        """Return the observation of a view, as a new array."""
        features = self._seats.get(view.agent)
        if features is None or not features.continues(view):
            features = self._seats[view.agent] = TurnFeatures(view, self.layout(view))
        return features.at(view)

    def turn(self, view: View, action: ArrayLike) -> Turn:
        """Return the typed turn that an action plays. It is valid for every action in the space."""
        layout = self.layout(view)
        return turn_of(view, layout.checked(action), layout)

    def to_action(self, view: View, turn: Turn) -> Integers:
        """Return the action that plays a typed turn, or raise `InputError` if there is none.

        Each peer hears the same statements, but in one message of its own and in the order of the slots.
        """
        return action_of(view, turn, self.layout(view))

    def layout(self, view: View) -> TurnLayout:
        """Return the layout of a view's observations and actions."""
        return _layout(view.num_agents, view.num_slots, self.truthful)
