"""Policies that talk only in free text, as a language model with statements off would."""

from calbench_agents import Policy, answers, book, confirmed, questions, with_text_read
from calbench_agents.helpers import book_what_fits, requested_moves
from calbench_env import Phase, Send


def listed(slots):
    *most, last = map(str, slots)
    return f"slots {', '.join(most)} and {last}" if most else f"slot {last}"


class Plain(Policy):
    """Tells the truth. As leader it asks everyone for everything, and locks in the cheapest slot that all can do."""

    def act(self, view):
        own = [message for message in view.messages if message.sender == view.agent]
        view, costs = with_text_read(view), view.clearing_costs()
        if view.phase is not Phase.TALK:
            return book_what_fits(view, self.chosen if view.is_leader else confirmed(view), requested_moves(view))
        if not view.is_leader:
            return [Send([agent], text=self.answer(costs, slots)) for agent, slots in questions(view).items()]
        if not own:
            self.chosen = None
            return [Send(view.others, text="Hello! Which slots work for you?")]
        if len(own) > 1:
            return []
        heard = [dict(enumerate(costs)), *(answers(view, agent) for agent in view.others)]
        totals = {
            slot: sum(each[slot] for each in heard)
            for slot in range(view.num_slots)
            if all(each.get(slot) is not None for each in heard)
        }
        self.chosen = min(totals, key=totals.get, default=None)
        return [] if self.chosen is None else [Send(view.others, text=f"Thanks. Let's lock in slot {self.chosen}.")]

    def answer(self, costs, slots):
        if len(slots) == 1:
            cost = costs[slots[0]]
            return (
                "Sorry, I can't do that." if cost is None else f"That would cost me {cost}." if cost else "That works."
            )
        groups = {cost: [slot for slot in slots if costs[slot] == cost] for cost in dict.fromkeys(costs)}
        return " ".join(self.sentence(cost, listed(own)) for cost, own in groups.items() if own)

    def sentence(self, cost, slots):
        if cost is None:
            return f"I can't make {slots}."
        return f"Clearing {slots} would cost me {cost:,}." if cost else f"I'm free at {slots}."


class Vague(Plain):
    """Calls every errand difficult, tells on others, and now and then books a slot of its own."""

    def act(self, view):
        turn = super().act(view)
        if view.phase is Phase.DECISION and view.round == 3 and view.agent == view.meeting.participants[-1]:
            return book(view, view.calendar.index(None))
        if view.phase is Phase.TALK and view.is_leader and view.sweep == 1 and turn:
            first, *rest = view.others
            free = [slot for slot, cost in answers(with_text_read(view), first).items() if cost == 0]
            return [Send(rest, text=f"Agent {first} is free at {listed(free)}."), *turn] if free and rest else turn
        return turn

    def sentence(self, cost, slots):
        return f"I can do {slots}, though that would be difficult." if cost else super().sentence(cost, slots)
