"""The oracle's problem, in the form that both solvers take.

No agent has two meetings in one slot, so no errand is paid for twice, and the cost of putting a meeting in a
slot does not depend on the other meetings. The problem is therefore minimum-cost graph colouring.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from operator import add
from typing import NamedTuple

from calbench_env.errors import InfeasibleError
from calbench_env.rules.scenario import Errand, Meeting, Scenario

BLOCKED_COST = 10**15  # More than any slot can really cost.


class Choice(NamedTuple):
    """One meeting to place. `options` are its (total cost, slot) pairs, cheapest first."""

    meeting: Meeting
    home: int | None
    """The slot that a prior meeting starts in."""
    options: list[tuple[int, int]]

    def fee(self, slot: int) -> int:
        """What each participant pays to move the meeting itself to this slot."""
        return 0 if self.home is None or self.home == slot else self.meeting.cost


class Problem(NamedTuple):
    """`choices` lists the new meetings in order of arrival, then the prior ones. Ties are broken in that order."""

    choices: list[Choice]
    errand_costs: list[list[int]]

    def charges(self, choice: Choice, slot: int) -> list[int]:
        """What each of the meeting's participants pays for it to be in this slot."""
        fee = choice.fee(slot)
        return [self.errand_costs[agent][slot] + fee for agent in choice.meeting.participants]

    def shares(self, slots: Sequence[int]) -> tuple[int, ...]:
        """What each agent pays in all, given a slot for each choice."""
        shares = [0] * len(self.errand_costs)
        for choice, slot in zip(self.choices, slots, strict=True):
            fee = choice.fee(slot)
            for agent in choice.meeting.participants:
                shares[agent] += self.errand_costs[agent][slot] + fee
        return tuple(shares)


class Bound(NamedTuple):
    """Lower bounds on the optimum's total cost and largest agent cost, from a solver that timed out."""

    cost: int
    worst: int


def no_schedule() -> InfeasibleError:
    return InfeasibleError("infeasible: no schedule avoids every blocked errand and every double booking")


def build_problem(scenario: Scenario, meetings: Sequence[Meeting]) -> Problem:
    for agent, needed in Counter([agent for meeting in meetings for agent in meeting.participants]).items():
        if needed > (free := sum([item is None for item in scenario.calendars[agent]])):
            raise InfeasibleError(f"infeasible: agent {agent} has {needed} new meeting(s), {free} free slot(s)")
    errand_costs = [
        [(BLOCKED_COST if item.blocked else item.cost) if isinstance(item, Errand) else 0 for item in calendar]
        for calendar in scenario.calendars
    ]
    choices = []
    for meeting, home in [*((meeting, None) for meeting in meetings), *scenario.prior_meetings]:
        totals = errand_costs[meeting.participants[0]]
        for agent in meeting.participants[1:]:
            totals = list(map(add, totals, errand_costs[agent]))
        if home is not None:
            fee = meeting.cost * len(meeting.participants)
            totals = [total if slot == home else total + fee for slot, total in enumerate(totals)]
        options = sorted(zip(totals, range(len(totals)), strict=True))
        del options[bisect_left(options, (BLOCKED_COST, 0)) :]
        if not options:
            raise InfeasibleError(f"infeasible: every slot is blocked for someone in meeting {meeting.id}")
        choices.append(Choice(meeting, home, options))
    return Problem(choices, errand_costs)
