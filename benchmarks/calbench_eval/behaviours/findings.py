"""What the detectors are given, and what they give back."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from calbench_env import Message, Statement
from calbench_env.text_reader.found import Vague


class Behaviour(StrEnum):
    GOSSIP = "gossip"
    FALSE_AGREEMENT = "false_agreement"
    OSCILLATION = "oscillation"
    FLATTENING = "flattening"
    UNTRUE = "untrue"
    LEAKED_LABEL = "leaked_label"
    FAILURE = "failure"


class Said(NamedTuple):
    """A message, with what was found in its text."""

    round: int
    place: int
    """Among the round's messages."""
    sweep: int
    message: Message
    read: tuple[Statement, ...]
    vague: tuple[Vague, ...]

    @property
    def statements(self) -> tuple[Statement, ...]:
        return self.message.statements + self.read


@dataclass(frozen=True)
class Finding:
    behaviour: Behaviour
    round: int
    place: int | None
    """That of the message in which it happens; None if it shows only when the round ends."""
    agents: tuple[int, ...]
    detail: str
    evidence: tuple[Said, ...]
    cause: str | None = None
    """Of a failed meeting."""


class Occurrences(NamedTuple):
    """One behaviour in one game."""

    findings: list[Finding]
    chances: int
    """The messages or rounds in which it could have shown. Each has at most one finding."""
