"""A turn that is being built from integer actions, one at a time."""

from abc import ABC, abstractmethod

from calbench_env.encoding.layout import GlobalAction, Layout, Mask, SlotAction
from calbench_env.rules.actions import Turn

# Plain integers, since these are read at every step and an enum member is slow to look up.
END, ASK, TO_PARTICIPANTS = map(int, GlobalAction)
PROPOSE, YES, NO, COST, SCORE, CONFIRM, TO_ATTENDEES, PICK, DROP, SCHEDULE = map(int, SlotAction)
KINDS = len(SlotAction)


def column(layout: Layout, kind: int) -> slice:
    """One kind of action, for every slot."""
    return slice(layout.slot_actions_start + kind, None, KINDS)


class Draft(ABC):
    """`mask` always has an open action, and every sequence of open actions ends in a valid turn."""

    mask: Mask
    held: int | None = None
    """The slot whose item has been picked and not yet dropped."""

    @abstractmethod
    def step(self, action: int) -> Turn | None:
        """Take an open action. Returns the turn if that ended it."""
