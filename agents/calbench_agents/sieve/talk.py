"""Summarises one round's messages as a seat's questions, answers and presses.

A press is the leader's request that a participant free a slot by moving a meeting. Its verdict is the yes or no.
"""

from math import inf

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
