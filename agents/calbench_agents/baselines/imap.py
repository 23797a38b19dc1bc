"""IMAP: every participant reports all its costs to the leader."""

from math import inf

from calbench_agents.baselines.base import Baseline
from calbench_agents.helpers.messages import answers
from calbench_env import Ask, Cost, Statement, View


class Imap(Baseline):
    """The IMAP baseline: the leader asks for the cost of every slot, and confirms the slot with the lowest total."""

    _memory_phases = ()

    @staticmethod
    def answer(slot: int, cost: int | None) -> Statement:
        """Answer with the slot's exact cost."""
        return Cost(slot, cost)

    def lead(self, view: View) -> int | list[Statement]:
        """Ask for all costs, then return the slot with the lowest total."""
        others = view.others
        if others and view.sweep == 0:
            return [Ask()]
        replies = [answers(view, agent) for agent in others]
        best, lowest = None, inf
        for slot, total in enumerate(view.clearing_costs()):
            if total is None or total >= lowest:
                continue
            for costs in replies:
                if (cost := costs.get(slot)) is None:
                    break
                total += cost
            else:
                if total < lowest:
                    best, lowest = slot, total
        return [] if best is None else best
