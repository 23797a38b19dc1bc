"""Encodes a whole turn as one action, for `actions="turns"`. Every action gives a valid turn."""

from collections import Counter
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calbench_env.encoding.encoder import CONFIRM, COST, DROP, NO, PROPOSE, SCORE, YES, checked_turn, statement_of
from calbench_env.encoding.features import RoundFeatures, peers
from calbench_env.encoding.layout import Floats, Layout
from calbench_env.errors import InputError, brief
from calbench_env.rules.checks import InvalidTurnError
from calbench_env.rules.player import DECISION, TALK, Action, Message, Reschedule, Schedule, Send, Turn, View
from calbench_env.rules.scenario import Calendar, Errand, Item, Meeting
from calbench_env.rules.statements import Ask, Move, Statement, slots_of

Integers = NDArray[np.integer[Any]]

# A count of sweeps or messages enters the observation as min(count, MAX_COUNT) / COUNT_SCALE.
MAX_COUNT, COUNT_SCALE = 16, 4
_TALK_LIMITS = (
    "it has no free text or empty message, and tells each peer at most one thing about each slot: "
    "the truth about oneself or, with truthful=False, a `Claim`; all its moves have one target"
)
_BATCH_LIMITS = "it moves at most one meeting, and only the errands in the way, to the lowest free slots"


class Say(IntEnum):
    """What a turn says to one peer about one slot."""

    NOTHING = 0
    """Says nothing about the slot."""
    PROPOSE = 1
    """Says `Propose`."""
    AVAILABLE = 2
    """Says whether the slot's true or claimed clearing cost exists, as `Available`."""
    COST = 3
    """Says that clearing cost, as `Cost`."""
    SCORE = 4
    """Says the `Score` of that clearing cost."""
    CONFIRM = 5
    """Says `Confirm`."""
    MOVE = 6
    """Says `Move(slot, move_to)` if the slot holds a meeting and `move_to` is another slot, and otherwise nothing."""


class Claim(IntEnum):
    """The clearing cost that an AVAILABLE, COST or SCORE states, with `truthful=False`. `COST_n` claims a cost of n."""

    TRUTH = 0
    """The true clearing cost."""
    CANNOT = 1
    """That the slot cannot be cleared."""
    COST_0 = 2
    COST_1 = 3
    COST_10 = 4
    COST_100 = 5
    COST_1000 = 6


CLAIMED_COSTS: dict[int, int | None] = dict(enumerate((None, 0, 1, 10, 100, 1000), start=Claim.CANNOT))
KIND_OF_SAY = (-1, PROPOSE, YES, COST, SCORE, CONFIRM, DROP)  # The `SlotAction` that says what each `Say` does.


class TurnPeerFeature(IntEnum):
    """The features that a whole turn's observation adds for each peer. The first three are 0 unless both take part."""

    BEFORE_ME = 0
    """The peer comes before the seat in the speaker order."""
    NEXT = 1
    """The peer speaks right after the seat. The order wraps around."""
    PREVIOUS = 2
    """The peer speaks right before the seat."""
    HEARD_COUNT = 3
    """min(n, 16) / 4, for the n messages of this round from the peer."""
    SAID_COUNT = 4
    """The same for the messages to the peer."""


class TurnPairFeature(IntEnum):
    """The features that a whole turn's observation adds for each pair of a peer and a slot."""

    IN_LAST_HEARD = 0
    """The latest message from the peer names the slot."""
    IN_LAST_SAID = 1
    """The latest message to the peer names the slot."""


_PER_PEER, _PER_PAIR, _MOVE = len(TurnPeerFeature), len(TurnPairFeature), int(Say.MOVE)


class TurnAction(NamedTuple):
    """The parts of an action, as array views."""

    ask: Integers
    """(..., peers): 1 to ask that peer about all its slots."""
    say: Integers
    """(..., peers, slots): a `Say`."""
    claim: Integers | None
    """(..., peers, slots): a `Claim`. None if the layout is truthful."""
    commit: Integers
    """(..., 3): `schedule` (0 declines, else slot + 1), `move_from` (0 for none, else slot + 1) and `move_to`."""


class TurnObservation(NamedTuple):
    """The parts of an observation, as array views."""

    base: Floats
    """(..., features): the integer encoding's observation at the start of a turn."""
    sweep: Floats
    """(..., 1): min(sweep, 16) / 4 in talk, and otherwise 0."""
    peers: Floats
    """(..., peers, `TurnPeerFeature`)."""
    pairs: Floats
    """(..., peers, slots, `TurnPairFeature`)."""


class TurnLayout:
    """The sizes and offsets of a whole turn's action and observation, for given numbers of agents and slots."""

    def __init__(self, num_agents: int, num_slots: int, truthful: bool = True) -> None:
        self.base = Layout(num_agents, num_slots)
        self.num_peers = peers = num_agents - 1
        self.num_slots = num_slots
        self.truthful = truthful

        pairs = peers * num_slots
        self.claim_start = peers + pairs
        self.commit_start = self.claim_start + (0 if truthful else pairs)
        self.nvec: NDArray[np.int64] = np.repeat(
            np.array([2, len(Say), len(Claim), num_slots + 1, num_slots], np.int64),
            [peers, pairs, self.commit_start - self.claim_start, 2, 1],
        )
        """The number of choices for each entry of an action."""

        self.peer_features_start = self.base.num_features + 1
        self.pair_features_start = self.peer_features_start + peers * len(TurnPeerFeature)
        self.num_features = self.pair_features_start + pairs * len(TurnPairFeature)

    def split_action(self, action: Integers) -> TurnAction:
        """Split actions, with any leading batch axes, into array views."""
        pairs = (*action.shape[:-1], self.num_peers, self.num_slots)
        return TurnAction(
            action[..., : self.num_peers],
            action[..., self.num_peers : self.claim_start].reshape(pairs),
            None if self.truthful else action[..., self.claim_start : self.commit_start].reshape(pairs),
            action[..., self.commit_start :],
        )

    def split_observation(self, observation: Floats) -> TurnObservation:
        """Split observations, with any leading batch axes, into array views."""
        peers = (*observation.shape[:-1], self.num_peers)
        sweep, peer, pair = self.base.num_features, self.peer_features_start, self.pair_features_start
        return TurnObservation(
            observation[..., :sweep],
            observation[..., sweep:peer],
            observation[..., peer:pair].reshape(*peers, len(TurnPeerFeature)),
            observation[..., pair:].reshape(*peers, self.num_slots, len(TurnPairFeature)),
        )

    def checked(self, action: object) -> Integers:
        """Return one action as an array, or raise `InputError` if it is not in the space."""
        try:
            array = np.asarray(action)
        except ValueError:  # Rows of different lengths.
            array = np.asarray(None)
        if array.shape != self.nvec.shape or array.dtype.kind not in "iu":
            got = f"{array.dtype} of shape {array.shape}" if isinstance(action, np.ndarray) else brief(action)
            raise InputError(f"a whole turn is an array of {len(self.nvec)} integers, got {got}")
        if (outside := (array < 0) | (array >= self.nvec)).any():
            entry = int(outside.argmax())
            raise InputError(f"entry {entry} of the action is {array[entry]}, outside 0 to {self.nvec[entry] - 1}")
        return array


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
        entries = layout.checked(action).tolist()
        if view.phase is TALK:
            return _talk(view, entries, layout)
        schedule, move_from, move_to = entries[layout.commit_start :]
        if view.phase is not DECISION:
            return _batch(view.calendar, None, move_from - 1, move_to)
        return _batch(view.calendar, schedule - 1, move_from - 1, move_to) if schedule else []

    def to_action(self, view: View, turn: Turn) -> Integers:
        """Return the action that plays a typed turn, or raise `InputError` if there is none.

        Each peer hears the same statements, but in one message of its own and in the order of the slots.
        """
        try:
            wanted = checked_turn(view, turn)
        except InvalidTurnError as error:
            raise InputError(f"no action plays an invalid turn: {error}") from None
        action = np.zeros_like(self.layout(view).nvec)
        parts = self.layout(view).split_action(action)
        for typed in wanted:
            if isinstance(typed, Send):
                _write_send(view, typed, parts)
            elif isinstance(typed, Schedule):
                parts.commit[0] = typed.slot + 1
            elif isinstance(view.calendar[typed.from_slot], Meeting):
                parts.commit[1:] = typed.from_slot + 1, typed.to_slot
        if _effect(checked_turn(view, self.turn(view, action))) != _effect(wanted):
            limits = _TALK_LIMITS if view.phase is TALK else _BATCH_LIMITS
            raise InputError(f"an action cannot express this turn: {limits}")
        return action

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
        if message.sender == self.me:
            agents, count, named = message.to, TurnPeerFeature.SAID_COUNT, TurnPairFeature.IN_LAST_SAID
        else:
            agents, count, named = (message.sender,), TurnPeerFeature.HEARD_COUNT, TurnPairFeature.IN_LAST_HEARD
        layout, known = self._turn_layout, self.known
        slots = [slot for statement in message.statements for slot in slots_of(statement)]
        for agent in agents:
            index = layout.peer_features_start + self._places[agent] * _PER_PEER + count
            known[index] = min(known.item(index) + 1 / COUNT_SCALE, MAX_COUNT / COUNT_SCALE)
            start = layout.pair_features_start + self._places[agent] * layout.num_slots * _PER_PAIR + named
            row = known[start : start + layout.num_slots * _PER_PAIR : _PER_PAIR]
            row.fill(0)
            for slot in slots:
                row[slot] = 1


@lru_cache(maxsize=8192)
def _statement(say: int, slot: int, cost: int | None) -> Statement:
    """The statement that a `Say` other than NOTHING and MOVE makes about a slot with this clearing cost."""
    return statement_of(NO if say == Say.AVAILABLE and cost is None else KIND_OF_SAY[say], slot, cost)


def _talk(view: View, action: list[int], layout: TurnLayout) -> Turn:
    if not any(action[: layout.claim_start]):
        return []
    costs, size, move_to = view.clearing_costs(), layout.num_slots, action[-1]
    sends = []
    for place, agent in enumerate(peers(view)):
        statements: list[Statement] = [Ask()] if action[place] else []
        start = layout.num_peers + place * size
        for slot, say in enumerate(action[start : start + size]):
            if say == _MOVE:
                if isinstance(view.calendar[slot], Meeting) and move_to != slot:
                    statements.append(Move(slot, move_to))
            elif say:
                claim = 0 if layout.truthful else action[layout.claim_start + place * size + slot]
                statements.append(_statement(say, slot, CLAIMED_COSTS[claim] if claim else costs[slot]))
        if statements:
            sends.append(Send((agent,), tuple(statements)))
    return sends


def _batch(calendar: Calendar, slot: int | None, source: int, target: int) -> Turn:
    """Schedule `slot`, if there is one, and move the meeting in `source`, if that is not -1, to `target`."""
    moving = source >= 0 and isinstance(calendar[source], Meeting) and target != slot and _is_open(calendar[target])
    batch: list[Action] = [Reschedule(source, target)] if moving else []
    filled = [target] if moving else []
    if slot is not None:
        if all(calendar) or not (_is_open(calendar[slot]) or (moving and slot == source)):
            return []
        filled.append(slot)
    free = (
        index
        for index, item in enumerate(calendar)
        if (item is None or (moving and index == source)) and index not in filled
    )
    batch += [Reschedule(index, next(free)) for index in sorted(filled) if isinstance(calendar[index], Errand)]
    return batch if slot is None else [*batch, Schedule(slot)]


def _is_open(item: Item | None) -> bool:
    return item is None or (isinstance(item, Errand) and not item.blocked)


def _effect(turn: Sequence[Action]) -> Counter[object]:
    """What a turn does, apart from the order of its statements and how they are grouped into messages."""
    effect: Counter[object] = Counter()
    for action in turn:
        if isinstance(action, Send):
            text = [action.text] if action.text or not action.statements else []
            effect.update((agent, said) for agent in action.to for said in [*action.statements, *text])
        else:
            effect[action] += 1
    return effect


def _write_send(view: View, send: Send, parts: TurnAction) -> None:
    order, costs = peers(view), view.clearing_costs()
    places = [order.index(agent) for agent in send.to]
    for said in send.statements:
        if isinstance(said, Ask):
            parts.ask[places] = 1
        elif isinstance(said, Move):
            parts.say[places, said.from_slot], parts.commit[2] = Say.MOVE, said.to_slot
        else:
            parts.say[places, said.slot] = say = Say[said.kind.upper()]
            if parts.claim is not None:
                options = {Claim.TRUTH: costs[said.slot]} | CLAIMED_COSTS
                claims = (claim for claim, cost in options.items() if _statement(say, said.slot, cost) == said)
                parts.claim[places, said.slot] = next(claims, Claim.TRUTH)
