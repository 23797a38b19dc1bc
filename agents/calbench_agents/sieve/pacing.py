"""Decides how many questions to ask in a sweep: the fewest that still cover every plan in time."""

from dataclasses import dataclass, field
from math import ceil, inf

from calbench_agents.sieve.plans import Planner
from calbench_agents.sieve.talk import Cell


@dataclass
class Step:
    """The questions and presses of one turn. It is falsy if there is nothing to ask or to wait for."""

    questions: dict[Cell, None] = field(default_factory=dict)
    presses: dict[Cell, None] = field(default_factory=dict)
    waiting: bool = False

    def __bool__(self) -> bool:
        return bool(self.questions or self.presses or self.waiting)


def next_step(planner: Planner, asked: int, sweeps: int) -> Step:
    """Ask about the plans that rank above the best settled plan. In the last sweep, ask every open question."""
    sweeps = max(1, sweeps)
    width = inf if sweeps == 1 else _width(planner, asked, sweeps)
    step = Step()
    for plan in planner.ranked():
        if plan.settled or len(step.questions) + len(step.presses) >= width:
            break
        if plan.questions:  # If time allows, ask one agent at a time: one high cost can rule the plan out.
            step.questions |= dict.fromkeys(plan.questions[: ceil(len(plan.questions) / sweeps)])
        elif plan.presses:
            step.presses |= dict.fromkeys(plan.presses)
        else:
            step.waiting = True
    return step


def _width(planner: Planner, asked: int, sweeps: int) -> int:
    """Return this sweep's number of questions. The total grows geometrically, so an early success wastes few."""
    best = planner.best
    ceiling = best.priority if best else inf
    pending = sum([len(plan.questions) + len(plan.presses) for plan in planner.first_steps if plan.priority < ceiling])
    growth = (1 + pending / (asked + 1)) ** (1 / sweeps)
    return max(1, round((asked + 1) * (float(growth) - 1)))
