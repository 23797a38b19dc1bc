"""What a whole-turn network may say, and how its choices become the environment's actions."""

from functools import cache
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import StrictBool

from calbench_env.io.validation import Settings, whole_number
from calbench_env.turns import Claim, Say, TurnLayout

Integers = NDArray[np.int64]
Kind = Literal["ask", "propose", "available", "cost", "score", "confirm"]

ROLES = 2
"""A network addresses the next participant in the speaker order, and the remaining participants together."""
WITH_A_VALUE = (Say.AVAILABLE, Say.COST, Say.SCORE)


class Vocabulary(Settings):
    sweeps: Annotated[int, *whole_number(1, 16)] = 2
    """The network talks in so many sweeps of each round, and then passes."""
    statements: tuple[Kind, ...] = ("propose",)
    lies: StrictBool = False
    """Whether it chooses the values that it states."""

    @property
    def options(self) -> Integers:
        """What it can say to one role about one slot: rows of a `Say` and a `Claim`. The first is to say nothing."""
        return _options(self.statements, self.lies)

    @property
    def asks(self) -> bool:
        return "ask" in self.statements

    @property
    def reads_answers(self) -> bool:
        """Whether its inputs include others' answers and confirmations. A network that only proposes hears none."""
        return self.statements != ("propose",)

    @property
    def num_outputs(self) -> int:
        """For each slot: a logit for scheduling it, and for each role one for each statement and for asking."""
        return 1 + ROLES * (len(self.options) - 1 + self.asks)

    def actions(self, layout: TurnLayout, roles: NDArray[np.bool_], said: Integers, slot: Integers) -> Integers:
        """The environment's actions for a batch of choices.

        `roles` (batch, roles, peers) says who has each role. `said` (batch, roles, rows) has an option for each slot,
        and, if the network asks, a last row for that. `slot` (batch,) is the slot to schedule.
        """
        actions = np.zeros((len(slot), len(layout.nvec)), np.int64)
        parts, slots, peers = layout.split_action(actions), layout.base.num_slots, roles.shape[2]
        by_peer = roles[:, 0, :, None] * said[:, None, 0] + roles[:, 1, :, None] * said[:, None, 1]
        parts.say[:, :peers] = self.options[:, 0][by_peer[..., :slots]]
        if self.lies and parts.claim is not None:
            parts.claim[:, :peers] = self.options[:, 1][by_peer[..., :slots]]
        if self.asks:
            parts.ask[:, :peers] = by_peer[..., slots]
        parts.commit[:, 0] = slot + 1
        return actions


@cache
def _options(statements: tuple[Kind, ...], lies: bool) -> Integers:
    kinds = [kind for kind in Say if kind.name.lower() in statements]
    claims = {kind: list(Claim) if lies and kind in WITH_A_VALUE else [Claim.TRUTH] for kind in kinds}
    return np.array([(Say.NOTHING, Claim.TRUTH), *((kind, claim) for kind in kinds for claim in claims[kind])])
