"""The paper's scripted baselines (IMAP, SD-MAP, DSM), and controls that do not negotiate.

The baselines share one protocol, which lets any mix of them play together.
"""

import random
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field

from calbench_agents import free_text, helpers
from calbench_agents.helpers import answers, can_book, confirmed, without_repeats
from calbench_agents.policy import Policy
from calbench_env import Ask, Available, Confirm, Meeting, Move, Propose, Send, Statement, Turn, View
from calbench_env.encoding import Encoder
from calbench_env.io.validation import Settings, parse_pairs
from calbench_env.rules.player import DECISION, TALK
from calbench_env.rules.statements import TOP_SCORE, answer_of, score_of

BASELINES = ("imap", "sd-map", "dsm-welfare", "dsm-private")
# Once a bumped meeting has a new slot, the yes, the confirm and the move can take this many more sweeps.
SWEEPS_TO_SETTLE = 4


class Baseline(Policy):
    """Answers every question, and follows `Confirm` and `Move`. A subclass defines how to answer and how to lead."""

    _says: ClassVar[str]  # The kind of statement that it answers with.

    @abstractmethod
    def lead(self, view: View) -> int | list[Statement]:
        """Return the slot to confirm, or the statements to send to the participants (none to wait or give up)."""

    def act(self, view: View) -> Turn:
        """Answer and lead during the talk phase, then book the confirmed slot."""
        if view.phase is not TALK:
            return self._commit(free_text.with_text_read(view))
        if not view.inbox and not (view.sweep == 0 and view.is_leader):
            return []
        if (read := free_text.with_text_read(view)) is not view:
            return self._talk_with_words(read)
        sends = self.replies(view)
        if view.is_leader and (others := view.others):
            sends.append(Send(others, self._announcement(view)))
        return without_repeats(view, sends) if sends else []

    def _talk_with_words(self, view: View) -> Turn:
        """Play the protocol, but ask again where it would stall. Typed talk skips this, and is a fifth faster."""
        replies = without_repeats(view, self.replies(view))
        if (again := free_text.ask_again(view)) or not (view.is_leader and view.others):
            return replies + again
        step = self._announcement(view)
        decided = [said.slot for said in step if isinstance(said, Confirm)]
        if decided and decided[0] != confirmed(view) and free_text.is_doubtful(view, decided[0]):
            return replies + free_text.keep_looking(view)
        sends = without_repeats(view, [*replies, Send(view.others, step)])
        return sends if decided or len(sends) > len(replies) else replies + free_text.keep_looking(view)

    def replies(self, view: View) -> list[Send]:
        """Return the answers to the questions received since the last turn."""
        asked = helpers.questions(view)
        if not asked:
            return []
        says, costs = self._says, view.clearing_costs()
        return [Send((to,), [answer_of(says, slot, costs[slot]) for slot in slots]) for to, slots in asked.items()]

    def moves(self, view: View) -> dict[int, int]:
        """Return the earlier meetings to move, as {from: to}."""
        return helpers.requested_moves(view)

    def _announcement(self, view: View) -> list[Statement]:
        slot = confirmed(view)
        if slot is not None and can_book(view, slot, self.moves(view)) and not free_text.is_withdrawn(view, slot):
            return [Confirm(slot)]  # Repeat it: another agent's confirmation may not have reached everyone.
        step = self.lead(view)
        return [Confirm(step)] if isinstance(step, int) else step

    def _commit(self, view: View) -> Turn:
        # A meeting of one needs no talk.
        slot = self.lead(view) if len(view.meeting.participants) == 1 and view.is_leader else confirmed(view)
        return helpers.book_what_fits(view, slot if isinstance(slot, int) else None, self.moves(view))


class Imap(Baseline):
    """The IMAP baseline: the leader asks for the cost of every slot, and confirms the slot with the lowest total."""

    _memory_phases = ()
    _says = "cost"

    def lead(self, view: View) -> int | list[Statement]:
        if view.others and view.sweep == 0:
            return [Ask()]
        totals = {slot: cost for slot, cost in enumerate(view.clearing_costs()) if cost is not None}
        for agent in view.others:
            costs = answers(view, agent)
            totals = {slot: total + cost for slot, total in totals.items() if (cost := costs.get(slot)) is not None}
        return min(totals, key=totals.__getitem__) if totals else []


class SdMap(Baseline):
    """The SD-MAP baseline: the leader proposes its clearable slots in order, and confirms the first that all accept.

    If the slot holds a smaller meeting, an attendee forwards the proposal to that meeting's leader, and accepts once
    the meeting has a new slot. `Move` is sent only after `Confirm`, so a failed proposal leaves nothing to undo, and
    the round's leader need not know about bumping.
    """

    _memory_phases = ()
    _says = "available"

    def lead(self, view: View) -> int | list[Statement]:
        """Propose the lowest slot that nobody has refused, or return it once all have accepted."""
        slot, accepted = _candidate(view, view.others)
        if slot is None:
            return []
        return slot if accepted else [Propose(slot)]

    def replies(self, view: View) -> list[Send]:
        """Answer proposals, and negotiate a new slot for any smaller meeting that one would bump."""
        bumps = list(_bumps(view))
        pending = {(asker, Available(slot, False)) for asker, slot, _ in bumps}
        sends = [
            Send(send.to, [answer for answer in send.statements if (send.to[0], answer) not in pending])
            for send in super().replies(view)
        ]
        for asker, slot, meeting in bumps:
            handle = _relocate if meeting.leader == view.agent else _forward
            sends += handle(view, asker, slot, meeting)
        return sends

    def moves(self, view: View) -> dict[int, int]:
        """Return the earlier meetings to move, as {from: to}, including bumped meetings with one attendee."""
        moves = super().moves(view)
        for _, slot, meeting in _bumps(view):  # A meeting of one has nobody to send its `move` to.
            if len(meeting.participants) == 1 and slot == confirmed(view):
                target, _ = _candidate(view, ())
                moves |= {} if target is None else {slot: target}
        return moves


def _candidate(view: View, agents: Sequence[int]) -> tuple[int | None, bool]:
    """Return the lowest clearable slot that none of `agents` has refused, and whether all have accepted it."""
    received = [answers(view, agent) for agent in agents]
    for slot, cost in enumerate(view.clearing_costs()):
        if cost is not None and all(costs.get(slot, 0) is not None for costs in received):
            return slot, all(slot in costs for costs in received)
    return None, False


def _bumps(view: View) -> Iterator[tuple[int, int, Meeting]]:
    """Yield (proposer, slot, meeting) for each open single-slot proposal that would bump a smaller meeting."""
    leader, current = view.meeting.leader, confirmed(view)
    proposals = [
        (message.sender, slots)
        for message in view.messages
        if message.sender != view.agent
        and (slots := [statement.slot for statement in message.statements if type(statement) is Propose])
    ]
    if current is None:  # Only the leader's latest proposal is still open.
        current = next((slots[0] for sender, slots in reversed(proposals) if sender == leader), None)
    for sender, (slot, *rest) in proposals:
        item = view.calendar[slot]
        if rest or current not in (None, slot) or not isinstance(item, Meeting):
            continue
        from_leader = sender == leader and view.is_participant and sender not in item.participants
        forwarded = view.agent == item.leader != leader and sender in set(item.participants) & set(view.others)
        if len(item.participants) < len(view.meeting.participants) and (from_leader or forwarded):
            yield sender, slot, item


def _forward(view: View, asker: int, slot: int, meeting: Meeting) -> list[Send]:
    """Relay between the round's leader and the leader of the smaller meeting, which this agent attends."""
    owner = meeting.leader
    verdicts = answers(view, owner)
    if slot not in verdicts:
        return [Send((owner,), [Propose(slot)])]
    movable = verdicts[slot] is not None
    sends = [Send((asker,), [Available(slot, movable)])]
    if movable and confirmed(view) == slot and owner not in view.meeting.participants:
        sends.append(Send((owner,), [Confirm(slot)]))
    return sends


def _relocate(view: View, asker: int, slot: int, meeting: Meeting) -> list[Send]:
    """Find a new slot for the smaller meeting, which this agent leads, and move it once `slot` is confirmed."""
    attendees = meeting.participants[1:]
    target, accepted = _candidate(view, attendees)
    if target is not None and accepted:
        sends = [Send((asker,), [Available(slot, True)])]
        return [*sends, Send(attendees, [Move(slot, target)])] if confirmed(view) == slot else sends
    if target is not None and view.sweeps_left > SWEEPS_TO_SETTLE:
        return [Send(attendees, [Propose(target)])]
    return [Send((asker,), [Available(slot, False)])]


class DsmSettings(Settings):
    lmax: Annotated[int, Field(ge=1)]
    """The most slots in one offer."""
    beta: float
    """The penalty for having to make another offer."""
    theta: float
    """The privacy penalty for each slot offered."""
    w: float
    """The value of reaching an agreement on any slot."""


class Dsm(Baseline):
    """The DSM protocol. Its settings are `lmax`, `beta`, `theta` and `w`, as in the SPEC `dsm-private:lmax=4`."""

    _says = "score"
    defaults: ClassVar[DsmSettings]

    def __init__(self, **settings: Any) -> None:
        self.settings = DsmSettings(**self.defaults.model_dump() | settings) if settings else self.defaults

    @classmethod
    def from_spec(cls, argument: str) -> Self:
        """Build the policy from a SPEC argument such as `lmax=4:theta=0.1`."""
        return cls(**parse_pairs(argument.split(":"), example="lmax=4:theta=0.1"))

    def lead(self, view: View) -> int | list[Statement]:
        """Offer slots in batches, cheapest first, until one suits everyone. Return the best-scoring such slot."""
        own = {slot: score_of(cost) for slot, cost in enumerate(view.clearing_costs()) if cost is not None}
        left = sorted(own, key=lambda slot: -own[slot])
        received = [answers(view, agent) for agent in view.others]
        sent = [message.statements for message in view.messages if message.sender == view.agent]
        while left:
            size = self._offer_size(view, [own[slot] for slot in left])
            offer, left = left[:size], left[size:]
            answered = all(any(slot in costs for slot in offer) for costs in received)
            # Answers do not prove that the offer was sent, since a teammate may answer unasked.
            if not answered or (view.others and not any(Propose(offer[0]) in statements for statements in sent)):
                return [statement for slot in offer for statement in (Propose(slot), Available(slot, True))]
            scores = {slot: [own[slot], *(score_of(costs.get(slot)) for costs in received)] for slot in sorted(offer)}
            if workable := [slot for slot in scores if all(scores[slot])]:
                return max(workable, key=lambda slot: sum(scores[slot]))
        return []

    def _offer_size(self, view: View, scores: list[int]) -> int:
        settings = self.settings
        free = sum(item is None for item in view.calendar) / view.num_slots
        suits_all = max(0.01, min(max(free, 0.05), 0.95) ** max(1, len(view.others)))

        def utility(size: int) -> float:
            value = sum(scores[:size]) / size / TOP_SCORE
            miss = (1 - suits_all) ** size
            return (1 - miss) * (value + settings.w) - settings.theta * size - settings.beta * miss

        return max(range(1, min(settings.lmax, len(scores)) + 1), key=utility)


class DsmWelfare(Dsm):
    """The DSM baseline tuned for low cost: it offers many slots at once."""

    _memory_phases = ()
    defaults = DsmSettings(lmax=12, beta=0, theta=0, w=10)


class DsmPrivate(Dsm):
    """The DSM baseline tuned for privacy: it offers as few slots as it can."""

    _memory_phases = ()
    defaults = DsmSettings(lmax=2, beta=0.25, theta=10, w=0.25)


class Idle(Policy):
    """A control that never talks and never books."""

    def act(self, view: View) -> Turn:
        return []


class Silent(Policy):
    """A control that never talks, and books slot N in round N."""

    def act(self, view: View) -> Turn:
        return helpers.book(view, view.round % view.num_slots) if view.phase is DECISION else []


class Random(Policy):
    """A control that samples each integer action uniformly from the action mask."""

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
