"""A turn that is being built from integer actions, one at a time."""

from abc import ABC, abstractmethod

from calbench_env.encoding.layout import GlobalAction, Layout, Mask, SlotAction
from calbench_env.rules.actions import Turn

# Plain integers, since these are read at every step and an enum member is slow to look up.
END, ASK, TO_PARTICIPANTS = map(int, GlobalAction)
PROPOSE, YES, NO, COST, SCORE, CONFIRM, TO_ATTENDEES, PICK, DROP, SCHEDULE = map(int, SlotAction)
KINDS = len(SlotAction)


def column(layout: Layout, kind: int) -> slice:
    """The slice of the action vector that holds one kind of slot action for every slot."""
    return slice(layout.slot_actions_start + kind, None, KINDS)


class Draft(ABC):
    """A partly built turn. `mask` always allows some action, and any sequence of legal actions gives a valid turn."""

    mask: Mask
    held: int | None = None
    """The slot whose item has been picked and not yet dropped."""

    @abstractmethod
    def step(self, action: int) -> Turn | None:
        """Apply a legal action. Return the turn if the action completed it, and otherwise None."""
