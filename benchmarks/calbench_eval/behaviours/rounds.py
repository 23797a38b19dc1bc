"""The behaviours that whole rounds show: false agreement, oscillation, and the cause of a failed meeting."""

from collections.abc import Sequence
from typing import NamedTuple

from calbench_env import Available, Confirm, Phase, Propose, Schedule
from calbench_env.render.text import counted
from calbench_env.rules.calendar import clearing_costs
from calbench_env.rules.game import Game
from calbench_env.rules.resolution import Failure, Outcome
from calbench_env.rules.statements import Answer, cost_of, slots_of
from calbench_eval.behaviours.findings import FEWEST_CHANGES, Behaviour, Finding, ParsedMessage

_SHOWN = 6


class _Offer(NamedTuple):
    parsed: ParsedMessage
    slots: frozenset[int]


class _Negotiation:
    """Which slots the participants of a round proposed to each other, and who accepted them."""

    def __init__(self, participants: Sequence[int], talk: Sequence[ParsedMessage]) -> None:
        self._participants = set(participants)
        self.talk = [
            parsed
            for parsed in talk
            if parsed.message.sender in self._participants and not self._participants.isdisjoint(parsed.message.to)
        ]
        self.offers: list[_Offer] = []
        """The first proposal or confirmation, and each later one that introduced a different slot."""
        self.proposed: frozenset[int] = frozenset()
        self.confirmed: int | None = None
        """The last confirmed slot, unless a later offer replaced it."""
        self._offered_in: tuple[int, int] | None = None  # The sweep and the sender of the current offer.
        self._know_offer: set[int] = set()  # The agents that know the current offer.
        self._know_confirm: set[int] = set()  # The agents that know of the confirmation.
        self._willing: dict[tuple[int, int], bool] = {}  # The last yes or no, by agent and slot.
        for parsed in self.talk:
            self._add(parsed)
        if not self.offers:  # With no proposal, any slot that was answered is a candidate.
            self.proposed, self._know_offer = frozenset(slot for _, slot in self._willing), self._participants

    @property
    def agreed(self) -> int | None:
        """The only slot that every participant accepts, if there is one. Silence after a confirmation is consent."""
        slots = [slot for slot in self.proposed if not self.holdouts(slot)]
        return slots[0] if len(slots) == 1 else None

    @property
    def closing(self) -> tuple[ParsedMessage, ...]:
        """The messages, from the last offer onwards, that mention a currently proposed slot."""
        start = self.offers[-1].parsed.place if self.offers else 0
        return tuple(
            parsed
            for parsed in self.talk
            if parsed.place >= start and any(self.proposed.intersection(slots_of(each)) for each in parsed.statements)
        )

    def holdouts(self, slot: int) -> list[int]:
        def assents(agent: int) -> bool:
            return agent in self._know_offer and self._willing.get((agent, slot), agent in self._know_confirm)

        return [agent for agent in sorted(self._participants) if not assents(agent)]

    def _add(self, parsed: ParsedMessage) -> None:
        sender = parsed.message.sender
        own = [statement for statement in parsed.statements if statement.about is None]
        confirms = [statement.slot for statement in own if type(statement) is Confirm]
        if offered := frozenset(confirms[-1:] or [statement.slot for statement in own if type(statement) is Propose]):
            self._offer(parsed, offered, bool(confirms))
        for answer in own:
            if isinstance(answer, Answer):
                if cost_of(answer) is None or isinstance(answer, Available):
                    self._willing[sender, answer.slot] = cost_of(answer) is not None
                elif not self._willing.get((sender, answer.slot)):
                    self._willing.pop((sender, answer.slot), None)  # A cost is neither a yes nor a no.

    def _offer(self, parsed: ParsedMessage, slots: frozenset[int], confirms: bool) -> None:
        sender, present = parsed.message.sender, {parsed.message.sender, *parsed.message.to}
        if self._offered_in == (parsed.sweep, sender) and not confirms and self.confirmed is None:
            slots |= self.proposed  # The proposals of one turn are one offer.
            self.offers[-1] = self.offers[-1]._replace(slots=slots | self.offers[-1].slots)
        elif not slots <= self.proposed:
            self.offers.append(_Offer(parsed, slots))
            self.confirmed, self._know_offer, self._know_confirm = None, set(), set()
        self.proposed, self._offered_in = slots, (parsed.sweep, sender)
        self._willing |= {(sender, slot): True for slot in slots}
        self._know_offer |= present
        if confirms:
            (self.confirmed,) = slots
            self._know_confirm |= present


class EndedRound(_Negotiation):
    """A round's negotiation, beside what its participants went on to book."""

    def __init__(self, game: Game, number: int, talk: Sequence[ParsedMessage]) -> None:
        self._number, self._record = number, game.rounds[number]
        self._last_sweep = (Phase.TALK, game.rules.max_sweeps - 1)
        participants, batches = self._record.meeting.participants, self._record.batches
        super().__init__(participants, talk)
        last = {tried.agent: tried.rejection for tried in self._record.attempts if tried.phase is Phase.DECISION}
        self._forfeits = {agent: reason for agent, reason in last.items() if reason is not None}
        self._commits = {  # None stands for declining.
            agent: next((action.slot for action in batches[agent] if isinstance(action, Schedule)), None)
            for agent in participants
            if agent in batches and agent not in self._forfeits
        }

    def false_agreement(self) -> Finding | None:
        if (slot := self.agreed) is None or len(set(self._commits.values())) < 2:
            return None
        defectors = tuple(agent for agent, chosen in self._commits.items() if chosen != slot)
        detail = f"talk ends on slot {slot}, but {self._describe_commits()}"
        return Finding(Behaviour.FALSE_AGREEMENT, self._number, None, defectors, detail, self.closing)

    def oscillation(self) -> Finding | None:
        """Some protocols never confirm, so a round in which everyone books the same proposed slot does not count."""
        offers, booked = self.offers, set(self._commits.values())
        settled = self.confirmed is not None or self.agreed is not None
        acted_on = len(booked) == 1 and any(booked <= offer.slots for offer in offers)
        if len(offers) <= FEWEST_CHANGES or settled or acted_on:
            return None
        path = " -> ".join("/".join(map(str, sorted(offer.slots))) for offer in offers[-_SHOWN:])
        path = f"... {path}" if len(offers) > _SHOWN else path
        detail = f"the proposal changes {len(offers) - 1} times (slot {path}), and none is confirmed"
        agents = tuple(sorted({offer.parsed.message.sender for offer in offers}))
        evidence = tuple(dict.fromkeys([*(offer.parsed for offer in offers), *self.closing]))
        return Finding(Behaviour.OSCILLATION, self._number, offers[-1].parsed.place, agents, detail, evidence)

    def failure(self, unread: bool) -> Finding | None:
        """Explain the round's failure, if it failed. `unread` means that the game has text that no reader has read."""
        if (outcome := self._record.outcome) is None or outcome.failure is None:
            return None
        cause, detail = self._cause(outcome, unread)
        evidence = self.closing or tuple(self.talk[-2:])
        return Finding(Behaviour.FAILURE, self._number, None, outcome.culprits, detail, evidence, cause)

    def _cause(self, outcome: Outcome, unread: bool) -> tuple[str, str]:
        record, booked = self._record, self._describe_commits()
        if outcome.failure is Failure.CRASHED:
            return "crashed", f"the policy of agent {outcome.culprits[0]} crashes or runs out of time"
        if outcome.failure is Failure.INVALID:
            agent, reason = next(iter(self._forfeits.items()))
            return "invalid_commit", f"agent {agent} runs out of attempts at its commit: {reason}"
        if outcome.failure is Failure.HALF_MOVED:
            movers = counted("agent", outcome.culprits)
            return "half_moved", f"an earlier meeting is not moved alike by all who attend it ({movers})"
        if unread and any(parsed.message.text for parsed in self.talk):
            return "unread", f"the talk was not read, and {booked}"
        if found := self.false_agreement():
            return "false_agreement", found.detail
        if self.agreed is not None:
            return "not_booked", f"talk ends on slot {self.agreed}, but {booked}"
        if not self.talk:
            return "no_talk", f"the participants do not talk, and {booked}"
        costs = [clearing_costs(record.calendars[agent]) for agent in record.meeting.participants]
        if all(None in slot for slot in zip(*costs, strict=True)):
            return "no_common_slot", "no slot can be cleared by all, unless an earlier meeting moves"
        if self.confirmed is not None:
            holdouts = counted("agent", self.holdouts(self.confirmed))
            return "partial_agreement", f"slot {self.confirmed} is confirmed without {holdouts}, and {booked}"
        if found := self.oscillation():
            return "oscillation", found.detail
        if any(tried.actions for tried in record.attempts if (tried.phase, tried.sweep) == self._last_sweep):
            return "out_of_sweeps", f"talk is still going when the sweeps run out, and {booked}"
        return "no_agreement", f"talk ends with no slot agreed, and {booked}"

    def _describe_commits(self) -> str:
        parts = []
        for slot in dict.fromkeys(self._commits.values()):
            agents = [agent for agent, chosen in self._commits.items() if chosen == slot]
            ending = "s" if len(agents) == 1 else ""
            action = f"decline{ending}" if slot is None else f"book{ending} slot {slot}"
            parts.append(f"{counted('agent', agents)} {action}")
        return " and ".join(parts)
