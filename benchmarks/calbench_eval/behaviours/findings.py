"""The input and output types of the behaviour detectors."""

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


class ParsedMessage(NamedTuple):
    """A message, with the statements (`read`) and vague words (`vague`) that were found in its free text."""

    round: int
    place: int
    """The message's index within its round."""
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
    """The index of the message within its round, or None if the behaviour shows only when the round ends."""
    agents: tuple[int, ...]
    detail: str
    evidence: tuple[ParsedMessage, ...]
    cause: str | None = None
    """Why the meeting failed; None for other behaviours."""


class Occurrences(NamedTuple):
    """The findings of one behaviour in one game."""

    findings: list[Finding]
    chances: int
    """The number of messages or rounds in which the behaviour could have occurred. Each has at most one finding."""
