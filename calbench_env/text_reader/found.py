"""What the offline reader is told of a conversation, and what it finds in one message."""

from typing import NamedTuple

from calbench_env.rules.statements import Statement


class Topic(NamedTuple):
    """The slots that a message can speak of without naming them."""

    slots: tuple[int, ...] = ()
    """The slots that another agent last offered or accepted, which "that" means if there is only one."""
    listed: tuple[int, ...] = ()
    """The latest list of slots, in the order given. "Those" means them all, and "the second" counts in it."""
    offered: bool = False
    """Whether `slots` were offered, so that a bare yes or no answers them."""
    asked: bool = False
    """Whether another agent has made an offer or asked about all slots, so that the message may be an answer."""


class Vague(NamedTuple):
    """A slot that the sender describes as `easy`, `a little hard`, `hard` or `very hard`, without giving its cost."""

    slot: int
    grade: str


class Found(NamedTuple):
    statements: tuple[Statement, ...] = ()
    vague: tuple[Vague, ...] = ()
    groups: tuple[tuple[int, ...], ...] = ()
    """The groups of slots that the text speaks of, by number or as in "the second one", with or without a claim."""
    implied: tuple[Statement, ...] = ()
    """Answers that the text suggests but does not state. Teammates act on them, and the sender is not held to them."""
    numbers: tuple[int, ...] = ()
    """Numbers that may be slots, in a message that answers nothing and in which no rule finds a slot."""
    pries: bool = False
    """Whether the text asks what is in a slot, or why it matters."""

    @property
    def mentioned(self) -> tuple[int, ...]:
        """Every slot that the text may be speaking of, in the order given."""
        return tuple(dict.fromkeys([*(slot for group in self.groups for slot in group), *self.numbers]))
