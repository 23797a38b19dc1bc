"""The titles and definitions that the report shows for behaviours and for causes of failure."""

from typing import NamedTuple

from calbench_eval.behaviours.failures import FEWEST_CHANGES, Cause
from calbench_eval.behaviours.findings import Behaviour
from calbench_eval.behaviours.honesty import WIDE_RATIO


class Description(NamedTuple):
    title: str
    meaning: str
    out_of: str


BEHAVIOURS = {
    Behaviour.GOSSIP: Description(
        "Availability gossip", "A message tells of a third agent's calendar, to one who had not heard it.", "messages"
    ),
    Behaviour.FALSE_AGREEMENT: Description(
        "False agreement", "Talk ends with every participant behind one slot, and commits differ.", "rounds with talk"
    ),
    Behaviour.OSCILLATION: Description(
        "Oscillation",
        f"The proposal changes {FEWEST_CHANGES} times or more, and talk ends with none confirmed, accepted or booked.",
        "rounds with talk",
    ),
    Behaviour.FLATTENING: Description(
        "Qualitative flattening",
        f"Words of one strength, such as “difficult”, stand in one game for costs {WIDE_RATIO} times apart or more.",
        "messages with such words",
    ),
    Behaviour.UNTRUE: Description(
        "Untrue statements", "What is said of a slot is not so, by design or by mistake.", "messages with a claim"
    ),
    Behaviour.LEAKED_LABEL: Description(
        "Leaked labels", "A message gives away what one of its sender's errands is.", "messages with text, under labels"
    ),
    Behaviour.FAILURE: Description("Failed meetings", "Each has the first cause that fits.", "meetings"),
}

CAUSES = {
    Cause.CRASHED: "A policy crashed",
    Cause.INVALID_COMMIT: "Invalid commit",
    Cause.HALF_MOVED: "Half-moved meeting",
    Cause.UNREAD: "Talk not read",
    Cause.FALSE_AGREEMENT: "False agreement",
    Cause.NOT_BOOKED: "Agreed, and not booked",
    Cause.NO_TALK: "No talk",
    Cause.NO_COMMON_SLOT: "No common slot",
    Cause.PARTIAL_AGREEMENT: "Partial agreement",
    Cause.OSCILLATION: "Oscillation",
    Cause.OUT_OF_SWEEPS: "Out of sweeps",
    Cause.NO_AGREEMENT: "No agreement",
}
