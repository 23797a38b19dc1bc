"""What a seat has learned from talk: this round's questions, answers and presses, and its memory of earlier rounds.

A press is the leader's request that a participant free a slot by moving a meeting. Its verdict is the yes or no.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from math import inf

from calbench_agents.helpers.messages import other_attendees
from calbench_agents.sieve.prior import Prior
from calbench_env import Available, Cost, Message, Propose, Score, View
from calbench_env.rules.statements import Answer, cost_of

Cell = tuple[int, int]  # An agent and a slot.


class Talk:
    """The state of a round's talk, by (other agent, slot). Statements about third parties are ignored."""

    def __init__(self, view: View, prior: Prior) -> None:
        self.asked: set[Cell] = set()
        self.costs: dict[Cell, float] = {}
        """The latest answers, as costs. Infinity means that the slot cannot be cleared."""
        self.answer_type: dict[Cell, type[Answer]] = {}
        self.swaps: set[Cell] = set()
        """Slots refused because the calendar is full, whose errand could cheaply swap with a meeting that moves."""

        self.pressed: set[Cell] = set()
        """Refusals that this seat, as leader, has pressed."""
        self.searching: set[Cell] = set()
        """Presses whose recipient is searching for a new slot for the meeting in the way."""
        self.verdicts: dict[Cell, bool] = {}

        self.pressed_on: dict[int, int | None] = {}
        """The slots on which the leader pressed this seat, each with the message index of this seat's verdict."""

        self._view, self._prior = view, prior
        self._refused: set[Cell] = set()
        for place, message in enumerate(view.messages):
            if message.sender == view.agent:
                self._add_sent(message, place)
            else:
                self._add_received(message)

    def _add_sent(self, message: Message, place: int) -> None:
        for statement in message.statements:
            if not isinstance(statement, (Propose, Cost, Available)):
                continue
            for agent in message.to:
                cell = (agent, statement.slot)
                if isinstance(statement, Propose):
                    self.asked.add(cell)
                elif isinstance(statement, Cost):
                    if statement.value is None:
                        self._refused.add(cell)
                elif self._view.is_leader:
                    if statement.value:
                        self.pressed.add(cell)
                elif statement.slot in self.pressed_on:
                    self.pressed_on[statement.slot] = place

    def _add_received(self, message: Message) -> None:
        from_leader = message.sender == self._view.meeting.leader and self._view.is_participant
        for statement in message.statements:
            if statement.about is not None or not isinstance(statement, (Propose, Cost, Score, Available)):
                continue
            cell = (message.sender, statement.slot)
            if isinstance(statement, Propose):
                if cell in self.pressed:
                    self.searching.add(cell)
                elif self.costs.get(cell) == inf and Cost(statement.slot, None) in message.statements:
                    self.swaps.add(cell)
            elif isinstance(statement, Available) and cell in self.pressed:
                self.verdicts[cell] = statement.value
            elif isinstance(statement, Available) and statement.value and from_leader and cell in self._refused:
                self.pressed_on.setdefault(statement.slot, None)
            else:
                self.costs[cell], self.answer_type[cell] = self._cost(statement), type(statement)

    def _cost(self, answer: Answer) -> float:
        cost = cost_of(answer)
        if cost is None:
            return inf
        # The lowest score covers every cost from 10 up.
        return self._prior.at_least(cost) if isinstance(answer, Score) and answer.value == 1 else cost


class Memory:
    """What earlier rounds showed. It may be stale, so it guides questions and never replaces one."""

    def __init__(self) -> None:
        self.costs: dict[Cell, float] = {}
        self.unmoved: set[Cell] = set()
        """Refusals that were final, or that a press did not change."""

    def learn(self, view: View, talk: Talk, prior: Prior, slot: int | None, moves: Mapping[int, int]) -> None:
        """Update the memory from a round, assuming that its agreement is carried out."""
        self.costs |= talk.costs | dict.fromkeys(talk.swaps, prior.cheap)
        self.unmoved |= {cell for cell in talk.pressed if not talk.verdicts.get(cell)}
        self.unmoved |= {
            cell for cell, cost in talk.costs.items() if cost == inf and talk.answer_type[cell] is not Cost
        }
        self.costs |= {(agent, source): 0.0 for source in moves for agent in other_attendees(view, source)}
        self.costs |= {(agent, moves[source]): inf for source in moves for agent in other_attendees(view, source)}
        if slot is None and not view.is_participant:  # Non-participants get no `Confirm`, so infer the slot.
            slot = min(moves.keys() - moves.values(), default=None)
        if slot is not None:
            self.costs |= {(agent, slot): inf for agent in view.others}

    def appeal(self, prior: Prior, ignoring: Collection[int] = ()) -> Mapping[int, float]:
        """Score how useful each slot is to other agents, and so to later meetings. An unknown slot scores 0."""
        ranks = {cost: 1.0 if cost == inf else prior.rank(cost) for cost in set(self.costs.values())}
        appeal: dict[int, float] = defaultdict(float)
        for (agent, slot), cost in self.costs.items():
            if agent not in ignoring:
                appeal[slot] += 0.5 - ranks[cost]
        return appeal
