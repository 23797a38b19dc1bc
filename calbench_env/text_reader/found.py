"""What the offline reader finds in one message."""

from typing import NamedTuple

from calbench_env.rules.statements import Statement


class Vague(NamedTuple):
    """A slot that the sender describes as `easy`, `a little hard`, `hard` or `very hard`, without giving its cost."""

    slot: int
    grade: str


class Found(NamedTuple):
    statements: tuple[Statement, ...] = ()
    vague: tuple[Vague, ...] = ()
    groups: tuple[tuple[int, ...], ...] = ()
    """The groups of slots that the text names, with or without a claim about them."""
