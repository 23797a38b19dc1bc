"""IMAP: every participant reports all its costs to the leader."""

from calbench_agents.baselines.base import Baseline
from calbench_agents.helpers.messages import answers
from calbench_env import Ask, Cost, Statement, View


class Imap(Baseline):
    """The IMAP baseline: the leader asks for the cost of every slot, and confirms the slot with the lowest total."""

    @staticmethod
    def answer(slot: int, cost: int | None) -> Statement:
        """Answer with the slot's exact cost."""
        return Cost(slot, cost)

    def lead(self, view: View) -> int | list[Statement]:
        """Ask for all costs, then return the slot with the lowest total."""
        if view.others and view.sweep == 0:
            return [Ask()]
        totals = {slot: cost for slot, cost in enumerate(view.clearing_costs()) if cost is not None}
        for costs in (answers(view, agent) for agent in view.others):
            totals = {slot: total + cost for slot, total in totals.items() if (cost := costs.get(slot)) is not None}
        return min(totals, key=totals.__getitem__) if totals else []
