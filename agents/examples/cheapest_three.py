from calbench_agents import Policy, answers, book, confirmed, questions
from calbench_env import Confirm, Cost, Phase, Propose, Send, Turn, View


class CheapestThree(Policy):
    """The leader proposes its three cheapest slots, and confirms the one that costs the group least."""

    def act(self, view: View) -> Turn:
        if view.phase is not Phase.TALK:
            return book(view, confirmed(view))
        costs = view.clearing_costs()
        if not view.is_leader:
            return [Send([who], [Cost(s, costs[s]) for s in slots]) for who, slots in questions(view).items()]
        offer = sorted((cost, slot) for slot, cost in enumerate(costs) if cost is not None)[:3]
        if view.sweep == 0:
            return [Send(view.others, [Propose(slot) for _, slot in offer])]
        received = [answers(view, agent) for agent in view.others]
        bids = {slot: [own, *(reply.get(slot) for reply in received)] for own, slot in offer}
        totals = [(sum(filter(None, bid)), slot) for slot, bid in bids.items() if None not in bid]
        return [Send(view.others, [Confirm(min(totals)[1])])] if totals and confirmed(view) is None else []
