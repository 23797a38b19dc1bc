"""IMAP: everyone tells the leader everything."""

from calbench_agents.baselines.base import Baseline
from calbench_agents.helpers.messages import answers
from calbench_env import Ask, Cost, Statement, View


class Imap(Baseline):
    """The leader asks for the cost of every slot, and confirms the one with the least total."""

    @staticmethod
    def answer(slot: int, cost: int | None) -> Statement:
        return Cost(slot, cost)

    def lead(self, view: View) -> int | list[Statement]:
        if view.others and view.sweep == 0:
            return [Ask()]
        heard = [answers(view, agent) for agent in view.others]
        totals = {slot: cost for slot, cost in enumerate(view.clearing_costs()) if cost is not None}
        for costs in heard:
            totals = {slot: total + cost for slot, total in totals.items() if (cost := costs.get(slot)) is not None}
        return min(totals, key=totals.__getitem__) if totals else []
