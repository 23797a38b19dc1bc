"""What a typed line turns into: a turn, or a slip that costs the person nothing."""

from typing import NamedTuple

from calbench_env import Turn, View
from calbench_env.errors import brief


class SlipError(Exception):
    """A line cannot be played. The message says why, and the person is asked again."""


class Choice(NamedTuple):
    turn: Turn
    summary: str
    """What to tell the person once it is played."""
    doubt: str | None = None
    """Why it is probably a mistake. It is then played only if the person enters it again."""


def require_slot(view: View, digits: str) -> int:
    if (slot := int(digits)) not in range(view.num_slots):
        raise SlipError(f"There is no slot {brief(slot)}. The slots are 0 to {view.num_slots - 1}.")
    return slot
