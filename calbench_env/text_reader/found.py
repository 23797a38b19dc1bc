"""What the offline reader finds in one message."""

from typing import NamedTuple

from calbench_env.rules.statements import Statement


class Vague(NamedTuple):
    """A slot that the sender calls `easy`, `a little hard`, `hard` or `very hard`, and gives no figure for."""

    slot: int
    grade: str


class Found(NamedTuple):
    statements: tuple[Statement, ...] = ()
    vague: tuple[Vague, ...] = ()
