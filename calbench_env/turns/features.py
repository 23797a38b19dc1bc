"""Computes the observation of a whole turn from a view."""

import numpy as np

from calbench_env.encoding.features import RoundFeatures, same_round
from calbench_env.encoding.layout import Floats, peers
from calbench_env.rules.statements import slots_of
from calbench_env.rules.view import TALK, Message, View
from calbench_env.turns.layout import COUNT_SCALE, MAX_COUNT, TurnLayout, TurnPairFeature, TurnPeerFeature

_HEARD = int(TurnPeerFeature.HEARD_COUNT), int(TurnPairFeature.IN_LAST_HEARD)
_SAID = int(TurnPeerFeature.SAID_COUNT), int(TurnPairFeature.IN_LAST_SAID)
_PER_PEER, _PER_PAIR = len(TurnPeerFeature), len(TurnPairFeature)


class TurnFeatures:
    """One seat's features for one round. Each message is read once, however many views hold it."""

    def __init__(self, view: View, layout: TurnLayout) -> None:
        self.layout = layout
        self._base = RoundFeatures(view, layout.base)
        self._view, self._read = view, 0
        self._places = {agent: place for place, agent in enumerate(peers(view))}
        self._known: Floats = np.zeros(layout.num_features, np.float32)  # Its base and sweep stay 0.
        order = view.meeting.speaker_order or view.meeting.participants
        if view.agent in order:
            mine, by_peer = order.index(view.agent), layout.split_observation(self._known).peers
            for position, agent in enumerate(order):
                if agent != view.agent:
                    ahead = (position - mine) % len(order)
                    features = position < mine, ahead == 1, ahead == len(order) - 1
                    by_peer[self._places[agent], : TurnPeerFeature.PREVIOUS + 1] = features

    def continues(self, view: View) -> bool:
        """Whether a view differs from the last one only by what has happened since in the same round."""
        return same_round(self._view, view, self._read)

    def at(self, view: View) -> Floats:
        """Return a new array with the features of a view that `continues`."""
        for message in view.messages[self._read :]:
            self._base.read(message)
            self._note(message)
        self._view, self._read = view, len(view.messages)
        features, sweep = self._known.copy(), self.layout.base.num_features
        features[:sweep] = self._base.at(view)
        if view.phase is TALK:
            features[sweep] = min(view.sweep, MAX_COUNT) / COUNT_SCALE
        return features

    def _note(self, message: Message) -> None:
        layout, known, mine = self.layout, self._known, message.sender == self._view.agent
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
