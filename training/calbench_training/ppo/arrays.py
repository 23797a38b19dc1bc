"""The arrays of a rollout, and of the games that fill it. T counts slots, and N agents."""

from typing import NamedTuple

import numpy as np

from calbench_agents.learned.roles import CONTEXT_INPUTS, GATES, ROLES, SLOT_INPUTS
from calbench_env.vector.arrays import Array, record

ENDS, CUT_OFF = -1, -2  # In place of a row's `following`: its episode ends, or the rollout does.
# What the critic alone sees of a slot. The last two are one for each role.
REGRET, BEST, SHUT, CHOSEN, AGREED, MOVE_GAIN, ITS_TRUE_COST, NAMED_ASIDE = 0, 1, 2, 3, 4, 5, 6, 6 + ROLES
HIDDEN_INPUTS = NAMED_ASIDE + ROLES

ROW = record(
    # `task` is from `write_roles`. `twin` is the row of the same turn in the twin game, or `NONE`.
    task="i8", picked="i8", seat="i8", is_twin="?", twin="i8",
    # The round's row before it, and the next row that is paid from the same rewards.
    earlier="i8", following="i8",
    # `reward` is all that comes before the following row, but for `price`, which is what the turn's own talk cost.
    reward="f4", price="f4",
    # The prices of a unit of VPS, of a message, and of a listener who notices the twin's change.
    word_price="f4", message_price="f4", notice_price="f4",
)  # fmt: skip


class Rows(NamedTuple):
    """A row for each turn at which the network is run, in the order of play."""

    turns: Array  # ROW
    inputs: Array  # The context, then the slots.
    hidden: Array  # (T, HIDDEN_INPUTS)
    roles: Array  # (N - 1,)
    listeners: Array  # (ROLES,): how many peers would hear each role's message.
    unaware: Array  # (ROLES,): how many of those this turn alone could show the twin's change.
    logits: Array  # The slots' outputs, in a row.
    gates: Array  # (GATES,)
    said: Array  # (ROLES * T,)


def rows_for(count: int, agents: int, slots: int, outputs: int) -> Rows:
    return Rows(
        np.zeros(count, ROW),
        np.zeros((count, CONTEXT_INPUTS + slots * SLOT_INPUTS), np.float32),
        np.zeros((count, slots, HIDDEN_INPUTS), np.float32),
        np.zeros((count, agents - 1), np.int8),
        np.zeros((count, ROLES), np.float32),
        np.zeros((count, ROLES), np.float32),
        np.zeros((count, slots * outputs), np.float32),
        np.zeros((count, GATES), np.bool_),
        np.zeros((count, ROLES * slots), np.int8),
    )


# `row` and `twin_row` are this step's, and `latest` is the round's. A twin is `live` while it can still tell anything.
PLACE = record(seat="i8", row="i8", twin_row="i8", latest="i8", new_round="?", live="?")
TOTALS = ("rounds", "failures", "regrets", "messages", "notices", "consults", "moved", "lapses")  # For the log.
TERMS = record(
    sweeps="i8", moves="?", defers="?", self_play="?", individual="?", by_round="?", meetings="i8", channel="i8",
    drop_chance="f8",  # That the channel loses a message which it does not favour.
    noise="f8",  # The chance that a turn of talk is garbled.
    # The prices. Those of talk are for one listener and one slot.
    failure="f8", regret="f8", agreement="f8", word="f8", message="f8", notice="f8",
    **dict.fromkeys(TOTALS, "f8"),
)  # fmt: skip


class Table(NamedTuple):
    """One kind of game. All but the last three arrays have a first axis of games."""

    places: Array  # PLACE
    last: Array  # (streams,): the latest row that each stream of rewards pays, which is the team's or each seat's.
    noticed: Array  # (N,): who could tell the twin game from the real one.
    regrets: Array  # (T,): the squashed cost of each slot above the cheapest, for the seat to act.
    actions: Array
    twin_actions: Array
    terms: Array  # (1,) TERMS
    options: Array  # The vocabulary's, in a row.
    leaks: Array  # The VPS of each option.
