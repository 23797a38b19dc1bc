"""Leaders with habits that no shipped policy was trained on. Each tells the truth and looks for a cheap slot."""

from abc import abstractmethod

from calbench_agents import Policy, answers, book
from calbench_env import Ask, Confirm, Phase, Propose, Send, Turn, View


class Leader(Policy):
    """Leads by its habit, and leaves every other round to `follower`. It answers no question while it leads."""

    def __init__(self, follower: Policy) -> None:
        self.follower = follower
        self.chosen: int | None = None

    def act(self, view: View) -> Turn:
        if not view.is_leader:
            return self.follower.act(view)
        if view.phase is not Phase.TALK:
            return book(view, self.chosen)
        if view.sweep == 0:
            self.chosen = None
        return self.lead(view)

    @abstractmethod
    def lead(self, view: View) -> Turn:
        """Return this sweep's messages, and set `chosen` to the slot to book."""

    def confirm(self, view: View, slot: int | None) -> Turn:
        self.chosen = slot
        return [] if slot is None else [Send(view.others, [Confirm(slot)])]


class AllAtOnce(Leader):
    """Sends its three cheapest slots and an `Ask` in one group message, and confirms the slot with the least total."""

    def lead(self, view: View) -> Turn:
        if view.sweep == 0:
            return [Send(view.others, [*map(Propose, cheapest_first(view)[:3]), Ask()])]
        return self.confirm(view, best_slot(view)) if view.sweep == 1 else []


class FromTheTop(Leader):
    """Proposes one slot at a time in direct messages, from the highest down, until one costs at most 1 a head."""

    def lead(self, view: View) -> Turn:
        if self.chosen is not None:
            return []
        best = min(totals(view).values(), default=None)
        sent = {said for each in view.messages if each.sender == view.agent for said in each.statements}
        left = [
            slot
            for slot, cost in enumerate(view.clearing_costs())
            if cost is not None and Propose(slot) not in sent and (best is None or cost < best)
        ]
        if left and view.sweeps_left > 1 and (best is None or best > len(view.meeting.participants)):
            return [Send((agent,), [Propose(left[-1])]) for agent in view.others]
        return self.confirm(view, best_slot(view))


class SecondThoughts(Leader):
    """Confirms its own cheapest slot at once, then asks each participant for costs, and confirms again in words."""

    def lead(self, view: View) -> Turn:
        if view.sweep == 0:
            return self.confirm(view, cheapest_first(view)[0])
        if view.sweep == 1:
            return [Send((agent,), [Ask()]) for agent in view.others]
        if view.sweep > 2 or (slot := best_slot(view)) is None:
            return []
        self.chosen = slot
        return [Send(view.others, text=f"Thanks. Let's lock in slot {slot}.")]


LEADERS: dict[str, type[Leader]] = {
    "all at once": AllAtOnce,
    "from the top": FromTheTop,
    "second thoughts": SecondThoughts,
}


def cheapest_first(view: View) -> list[int]:
    costs = {slot: cost for slot, cost in enumerate(view.clearing_costs()) if cost is not None}
    return sorted(costs, key=costs.__getitem__)


def totals(view: View) -> dict[int, int]:
    """The total cost of each slot that every participant has said it can clear."""
    found = {slot: cost for slot, cost in enumerate(view.clearing_costs()) if cost is not None}
    for costs in (answers(view, agent) for agent in view.others):
        found = {slot: total + cost for slot, total in found.items() if (cost := costs.get(slot)) is not None}
    return found


def best_slot(view: View) -> int | None:
    found = totals(view)
    return min(found, key=found.__getitem__, default=None)
