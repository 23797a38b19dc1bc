"""The family of partners. All follow the baselines' protocol, and their habits say how they go about it."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field

from calbench_agents import free_text, helpers
from calbench_agents.helpers import answers, can_book, confirmed, requested_moves
from calbench_agents.policy import Policy
from calbench_env import Ask, Confirm, Message, Propose, Send, Statement, Turn, View
from calbench_env.errors import MAX_COST, MAX_SLOTS
from calbench_env.io.validation import Settings, parse_pairs
from calbench_env.rules.player import TALK
from calbench_env.rules.statements import answer_of

HURRIED_SWEEPS = 2  # With so few sweeps left, a partner offers and tells everything, so that there is time to confirm.
CHEAP_RATIO = 20  # A cost is cheap if the partner's dearest slot costs at least this many times as much.

_Slots = Annotated[int, Field(ge=1, le=MAX_SLOTS)]
_Sweeps = Annotated[int, Field(ge=0, le=10**6)]


class Habits(Settings):
    """How a partner leads and answers. With the defaults it plays much as IMAP does."""

    opens: Literal["ask", "propose", "tell", "confirm"] = "ask"
    """As leader, it asks about every slot, proposes slots, proposes them with its own answers, or proposes one and
    confirms it at once, and takes that back if anyone refuses."""
    batch: _Slots = 4
    """How many slots it proposes in a turn."""
    order: Literal["cheapest", "earliest", "latest"] = "cheapest"
    """Which of its slots it proposes first."""
    first_fit: bool = False
    """Whether it confirms the first slot in that order that suits all, and not the one of least total cost."""
    one_by_one: bool = False
    """Whether it puts a slot to one participant at a time, and to the next only once that one has accepted."""
    says: Literal["cost", "score", "available"] = "cost"
    """The statement that it answers with."""
    reveals: _Slots = MAX_SLOTS
    """How many of the slots that it was asked about it answers in a turn, cheapest first, until one is confirmed."""
    volunteers: bool = False
    """Whether it tells the leader about its slots unasked."""
    broadcasts: bool = False
    """Whether an answer to one participant goes to them all."""
    counters: bool = False
    """Whether, as a follower, it proposes back the cheap slots among its answers."""
    concedes: _Sweeps = 0
    """Before this sweep it answers only about its cheap slots, and as leader it goes on looking for a cheap one."""
    stalls: _Sweeps = 0
    """Before this sweep it sends only empty messages."""
    overstates: Annotated[int, Field(ge=1, le=MAX_COST)] = 1
    """It acts and answers as if its costs were this many times as high."""


class Partner(Policy):
    """A colleague with `Habits`, as in the SPEC `partner:opens=propose:batch=2:says=score`."""

    _memory_phases = ()

    def __init__(self, **habits: Any) -> None:
        self.habits = Habits(**habits)

    @classmethod
    def from_spec(cls, argument: str) -> Self:
        """Build the policy from a SPEC argument such as `opens=propose:batch=2`."""
        return cls(**parse_pairs(argument.split(":"), example="opens=propose:batch=2"))

    def act(self, view: View) -> Turn:
        """Answer and lead during the talk phase, then book the confirmed slot."""
        read = free_text.with_text_read(view)
        if view.phase is not TALK:
            alone = view.is_leader and not view.others
            slot = _Talk(read, self.habits).best_slot() if alone else confirmed(read)
            return helpers.book_what_fits(read, slot, requested_moves(read))
        if not (view.messages or view.is_leader or self.habits.volunteers):
            return []
        talk, has_text = _Talk(read, self.habits), read is not view
        talk.reply()
        if has_text and (again := free_text.ask_again(read)):
            return talk.sends + again
        if view.is_leader and view.others and not talk.lead() and has_text:
            return talk.sends + free_text.keep_looking(read)
        return talk.sends


class _Talk:
    """One turn of talk, as it is being put together. `compiled/` has its twin."""

    def __init__(self, view: View, habits: Habits) -> None:
        self.view, self.habits = view, habits
        self.sends: list[Send] = []
        self.costs = [cost and min(MAX_COST, cost * habits.overstates) for cost in view.clearing_costs()]
        self.hurried = view.sweeps_left <= HURRIED_SWEEPS
        self.stalling = view.sweep < habits.stalls and not self.hurried
        self.holding_out = view.sweep < habits.concedes and not self.hurried
        self.confirmed, self.moves = confirmed(view), requested_moves(view)
        self.settled = self.confirmed is not None and can_book(view, self.confirmed, self.moves)

    def reply(self) -> None:
        """Go on answering the round's questions. Once a slot that it can book is confirmed, only new ones count."""
        view, habits = self.view, self.habits
        received = tuple(message for message in view.messages if message.sender != view.agent)
        asked = helpers.questions(view if self.settled else view._replace(inbox=received))
        leader = view.meeting.leader if view.is_participant and not view.is_leader and not self.settled else None
        if leader is not None:
            asked[leader] = list(range(view.num_slots)) if habits.volunteers else asked.get(leader, [])
        for agent in sorted(asked):
            said = self._said_to(agent)
            objection = self.confirmed if agent == leader else None
            untold = [slot for slot in asked[agent] if slot != objection and self._answer(slot) not in said]
            objections = [objection] if objection is not None and self._answer(objection) not in said else []
            slots = [] if self.stalling else objections + self._revealed(untold)
            if slots or ((untold or objections) and not self.settled):  # An empty message keeps the talk going.
                countered = [slot for slot in slots if habits.counters and not view.is_leader and self._is_cheap(slot)]
                to_all = habits.broadcasts and view.is_participant and agent in view.others
                statements = [*map(self._answer, slots), *map(Propose, countered)]
                self.sends.append(Send(view.others if to_all else (agent,), statements))

    def lead(self) -> bool:
        """Take the leader's next step. Returns False if it can only wait."""
        view, totals, slot = self.view, self._totals(), self.confirmed
        if slot is not None and self.settled and (slot in totals or slot in self.moves):
            if not all(Confirm(slot) in self._said_to(agent) for agent in view.others):
                self.sends.append(Send(view.others, [Confirm(slot)]))
            return True
        best, (to, offer) = self.best_slot(), self._next_offer(list(totals))
        opens = "propose" if self.hurried and self.habits.opens == "confirm" else self.habits.opens
        if self.stalling:
            send = Send(view.others)
        elif best is not None and not (offer and self.holding_out and not self._is_cheap(best, totals[best])):
            send = Send(view.others, [Confirm(best)])
        elif opens == "confirm" and totals:
            send = Send(view.others, [Propose(first := next(iter(totals))), Confirm(first)])
        elif not offer:
            return False
        elif opens == "ask" and not all(Ask() in self._said_to(agent) for agent in to):
            send = Send(to, [Ask()])
        else:
            send = Send(to, [*map(Propose, offer), *map(self._answer, offer if opens == "tell" else ())])
        self.sends.append(send)
        return True

    def best_slot(self) -> int | None:
        """The slot that it would choose among those that all have accepted."""
        totals, heard = self._totals(), [answers(self.view, agent) for agent in self.view.others]
        accepted = [slot for slot in totals if all(slot in costs for costs in heard)]
        return min(accepted, key=lambda slot: 0 if self.habits.first_fit else totals[slot], default=None)

    def _totals(self) -> dict[int, int]:
        """The known total cost of each slot that nobody has refused, in the order in which it proposes them."""
        order = {"cheapest": self._by_cost, "earliest": lambda slot: slot, "latest": lambda slot: -slot}
        slots = sorted(range(self.view.num_slots), key=order[self.habits.order])
        totals = {slot: cost for slot in slots if (cost := self.costs[slot]) is not None}
        for costs in (answers(self.view, agent) for agent in self.view.others):
            totals = {slot: total + cost for slot, total in totals.items() if (cost := costs.get(slot, 0)) is not None}
        return totals

    def _next_offer(self, slots: list[int]) -> tuple[tuple[int, ...], list[int]]:
        """Whom to turn to, and the slots to propose: those that they have neither answered nor been offered."""
        others, batch = self.view.others, len(slots) if self.hurried else self.habits.batch
        heard = [answers(self.view, agent) for agent in others]
        offered = [{said.slot for said in self._said_to(agent) if type(said) is Propose} for agent in others]
        new = [set(slots) - answered.keys() - proposed for answered, proposed in zip(heard, offered, strict=True)]
        if not self.habits.one_by_one or self.hurried:
            return others, [slot for slot in slots if any(slot in each for each in new)][:batch]
        for place in reversed(range(len(others))):
            if offer := [slot for slot in slots if slot in new[place] and all(slot in each for each in heard[:place])]:
                return (others[place],), offer[:batch]
        return (), []

    def _revealed(self, slots: list[int]) -> list[int]:
        willing = [slot for slot in sorted(slots, key=self._by_cost) if not self.holding_out or self._is_cheap(slot)]
        return willing if self.hurried else willing[: self.habits.reveals]

    def _by_cost(self, slot: int) -> int:
        return MAX_COST + 1 if (cost := self.costs[slot]) is None else cost

    def _is_cheap(self, slot: int, total: int | None = None) -> bool:
        cost = self.costs[slot] if total is None else total
        return cost is not None and CHEAP_RATIO * cost <= max(each or 0 for each in self.costs)

    def _answer(self, slot: int) -> Statement:
        return answer_of(self.habits.says, slot, self.costs[slot])

    def _said_to(self, agent: int) -> set[Statement]:
        sent: list[Message | Send] = [message for message in self.view.messages if message.sender == self.view.agent]
        sent += self.sends
        return {said for message in sent if agent in message.to for said in message.statements}
