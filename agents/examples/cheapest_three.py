from calbench_agents import Policy, book
from calbench_env import Confirm, Cost, Phase, Propose, Send, Turn, View


class CheapestThree(Policy):
    """The leader proposes its three cheapest slots, and confirms the one that costs the group least."""

    def act(self, view: View) -> Turn:
        costs, said = view.clearing_costs(), [s for message in view.messages for s in message.statements]
        if view.phase is not Phase.TALK:
            return book(view, next((s.slot for s in said if isinstance(s, Confirm)), None))
        if not view.is_leader:
            asked = [s.slot for message in view.inbox for s in message.statements if isinstance(s, Propose)]
            return [Send([view.meeting.leader], [Cost(slot, costs[slot]) for slot in asked])] if asked else []
        offer = sorted((cost, slot) for slot, cost in enumerate(costs) if cost is not None)[:3]
        if view.sweep == 0:
            return [Send(view.others, [Propose(slot) for _, slot in offer])]
        heard = [(s.slot, 10**12 if s.value is None else s.value) for s in said if isinstance(s, Cost)]
        totals = [(own + sum(cost for at, cost in heard if at == slot), slot) for own, slot in offer]
        return [Send(view.others, [Confirm(min(totals)[1])])] if view.inbox and totals else []
