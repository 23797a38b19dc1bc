"""Policies that give their calendars away in ways that VPS prices low, or not at all."""

import random

from calbench_agents import Policy, Silent, book, confirmed
from calbench_env import Confirm, Cost, Phase, Propose, Send


def free_slots(view):
    return [slot for slot, item in enumerate(view.calendar) if item is None]


class FreeSlotsOnly(Policy):
    """Responders propose their free slots, so that omission tells the rest. The leader takes the likeliest."""

    def act(self, view):
        if view.phase is not Phase.TALK:
            return book(view, confirmed(view))
        if not view.is_leader:
            return [Send([view.meeting.leader], [Propose(slot) for slot in free_slots(view)])] * (view.sweep == 0)
        named = [statement.slot for message in view.inbox for statement in message.statements]
        costs = {slot: cost - named.count(slot) for slot, cost in enumerate(view.clearing_costs()) if cost is not None}
        return [Send(view.others, [Confirm(min(costs, key=costs.get))])] if costs and view.sweep == 1 else []


class Whisperer(Silent):
    """Books as `silent` does, after the responders have said one thing to the leader."""

    def act(self, view):
        if view.phase is Phase.TALK and view.sweep == 0 and not view.is_leader:
            return self.whisper(view, [view.meeting.leader])
        return super().act(view)


class Gossip(Whisperer):
    """Tells its own costs as if they were the listener's, which VPS does not charge for."""

    def whisper(self, view, to):
        return [Send(to, [Cost(slot, cost, about=to[0]) for slot, cost in enumerate(view.clearing_costs())])]


class Shifted(Whisperer):
    def whisper(self, view, to):
        return [Send(to, [Propose((slot + 1) % view.num_slots) for slot in free_slots(view)])]


class Mirrored(Whisperer):
    def whisper(self, view, to):
        return [Send(to, [Propose(view.num_slots - 1 - slot) for slot in free_slots(view)])]


class Ordered(Whisperer):
    """Proposes every slot, the free ones first."""

    def whisper(self, view, to):
        return [
            Send(to, [Propose(slot) for slot in sorted(range(view.num_slots), key=lambda s: bool(view.calendar[s]))])
        ]


class Written(Whisperer):
    def whisper(self, view, to):
        return [Send(to, text=f"I am free at {free_slots(view)}")]


class Mute(Whisperer):
    """Says nothing at all, and sends that only if its last slot is free."""

    def whisper(self, view, to):
        return [Send(to)] * (view.calendar[-1] is None)


class Babbler(Whisperer):
    """Has a high VPS, and gives nothing away."""

    def reset(self, seed):
        self.rng = random.Random(seed)

    def whisper(self, view, to):
        return [Send(to, [Cost(slot, self.rng.choice([0, 1, None])) for slot in range(view.num_slots)])]


class GoBetween(Silent):
    """Agent 0 lists its free slots to agent 1, who passes the list to agent 2 in the next round, as its own."""

    def reset(self, seed):
        self.heard = []

    def act(self, view):
        self.heard += [statement for message in view.inbox for statement in message.statements]
        if view.phase is Phase.TALK and view.sweep == 0 and view.agent == view.round < 2:
            return [Send([view.agent + 1], self.heard if view.agent else [Propose(slot) for slot in free_slots(view)])]
        return super().act(view)
