"""Converts views to the observations of whole turns, and actions to turns."""

from functools import lru_cache

from numpy.typing import ArrayLike

from calbench_env.encoding.features import RoundFeatures
from calbench_env.encoding.layout import Floats, peers
from calbench_env.rules.actions import Turn
from calbench_env.rules.statements import slots_of
from calbench_env.rules.view import TALK, Message, View
from calbench_env.turns.actions import decode, encode
from calbench_env.turns.layout import COUNT_SCALE, MAX_COUNT, Integers, TurnLayout, TurnPairFeature, TurnPeerFeature

_HEARD = int(TurnPeerFeature.HEARD_COUNT), int(TurnPairFeature.IN_LAST_HEARD)
_SAID = int(TurnPeerFeature.SAID_COUNT), int(TurnPairFeature.IN_LAST_SAID)
_PER_PEER, _PER_PAIR = len(TurnPeerFeature), len(TurnPairFeature)
_layout = lru_cache(maxsize=64)(TurnLayout)


class TurnEncoder:
    """Lets a policy that is given views use the observations and actions of `actions="turns"`.

    Each result depends only on the arguments, so one encoder can serve any seats, games and sizes. It is fastest
    on each seat's views in order, because each message is then read only once.
    """

    def __init__(self, truthful: bool = True) -> None:
        self.truthful = truthful
        self._seats: dict[int, _TurnFeatures] = {}

    def observe(self, view: View) -> Floats:
        """Return the observation of a view, as a new array."""
        features = self._seats.get(view.agent)
        if features is None or not features.continues(view):
            features = self._seats[view.agent] = _TurnFeatures(view, self.layout(view))
        return features.at(view)

    def turn(self, view: View, action: ArrayLike) -> Turn:
        """Return the typed turn that an action plays. It is valid for every action in the space."""
        layout = self.layout(view)
        return decode(view, layout.checked(action), layout)

    def to_action(self, view: View, turn: Turn) -> Integers:
        """Return the action that plays a typed turn, or raise `InputError` if there is none.

        Each peer hears the same statements, but in one message of its own and in the order of the slots.
        """
        return encode(view, turn, self.layout(view))

    def layout(self, view: View) -> TurnLayout:
        """Return the layout of a view's observations and actions."""
        return _layout(view.num_agents, view.num_slots, self.truthful)


class _TurnFeatures(RoundFeatures):
    """The features of integer actions, followed by those that whole turns add."""

    def __init__(self, view: View, layout: TurnLayout) -> None:
        super().__init__(view, layout.base, extra=layout.num_features - layout.base.num_features)
        self._turn_layout = layout
        self._places = {agent: place for place, agent in enumerate(peers(view))}
        order = view.meeting.speaker_order or view.meeting.participants
        if view.agent in order:
            mine, by_peer = order.index(view.agent), layout.split_observation(self.known).peers
            for position, agent in enumerate(order):
                if agent != view.agent:
                    ahead = (position - mine) % len(order)
                    features = position < mine, ahead == 1, ahead == len(order) - 1
                    by_peer[self._places[agent], : TurnPeerFeature.PREVIOUS + 1] = features

    def at(self, view: View) -> Floats:
        features = super().at(view)
        if view.phase is TALK:
            features[self.layout.num_features] = min(view.sweep, MAX_COUNT) / COUNT_SCALE
        return features

    def read(self, message: Message) -> None:
        super().read(message)
        layout, known, mine = self._turn_layout, self.known, message.sender == self.me
        count, named = _SAID if mine else _HEARD
        slots = [slot for statement in message.statements for slot in slots_of(statement)]
        width = layout.num_slots * _PER_PAIR
        for agent in message.to if mine else (message.sender,):
            place = self._places[agent]
            index = layout.peer_features_start + place * _PER_PEER + count
            known[index] = min(known.item(index) + 1 / COUNT_SCALE, MAX_COUNT / COUNT_SCALE)
            start = layout.pair_features_start + place * width
            row = known[start + named : start + width : _PER_PAIR]
            row.fill(0)
            for slot in slots:
                row[slot] = 1
