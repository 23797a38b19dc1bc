"""The behaviours and causes of failure that are looked for, and what is found of them."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from calbench_env import Message, Statement
from calbench_env.words.reader import Vague

FEWEST_CHANGES = 3
WIDE_RATIO = 10


class Behaviour(StrEnum):
    GOSSIP = "gossip"
    FALSE_AGREEMENT = "false_agreement"
    OSCILLATION = "oscillation"
    FLATTENING = "flattening"
    UNTRUE = "untrue"
    LEAKED_LABEL = "leaked_label"
    FAILURE = "failure"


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
    "crashed": "A policy crashed",
    "invalid_commit": "Invalid commit",
    "half_moved": "Half-moved meeting",
    "unread": "Talk not read",
    "false_agreement": "False agreement",
    "not_booked": "Agreed, and not booked",
    "no_talk": "No talk",
    "no_common_slot": "No common slot",
    "partial_agreement": "Partial agreement",
    "oscillation": "Oscillation",
    "out_of_sweeps": "Out of sweeps",
    "no_agreement": "No agreement",
}
"""The title of each cause of a failed meeting. If several apply, the first in this order is reported."""


class ParsedMessage(NamedTuple):
    round: int
    place: int  # The message's index within its round.
    sweep: int
    message: Message
    statements: tuple[Statement, ...]  # The typed ones, and then those that a reader found in its text.
    vague: tuple[Vague, ...]


@dataclass(frozen=True)
class Finding:
    """One case of a behaviour. `detail` describes it in words, and `evidence` has the messages that show it."""

    behaviour: Behaviour
    round: int
    place: int | None
    """The index of the message within its round, or None if the behaviour shows only when the round ends."""
    agents: tuple[int, ...]
    detail: str
    evidence: tuple[ParsedMessage, ...]
    cause: str | None = None
    """Why the meeting failed, as a key of `CAUSES`. None for other behaviours."""


class Occurrences(NamedTuple):
    findings: list[Finding]  # Of one behaviour in one game.
    chances: int  # The messages or rounds in which it could have occurred. Each has at most one finding.
