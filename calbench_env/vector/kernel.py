"""The one compiled function that Python calls: a step for each of a range of games."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from calbench_env.encoding.draft import END
from calbench_env.metrics.score import Weights
from calbench_env.settings import EnvSettings
from calbench_env.vector.arrays import OVER, TALK, Array, Games, Scenarios, Table, record
from calbench_env.vector.compiling import compiled, entry_point, source_digest
from calbench_env.vector.generator import Family, Workspace, draw_from_pool, generate
from calbench_env.vector.oracle import solve
from calbench_env.vector.references import refer
from calbench_env.vector.rounds import begin_game, begin_turn, finish_turn, forfeit, is_open, take_action
from calbench_env.vector.scoring import begin_scoring, pay
from calbench_env.vector.talk import write_talk_mask

# In place of an action: begin a new scenario, begin the one in the table, go on once Python has been the oracle.
DEAL, BEGIN, RESUME = -1, -2, -3
# What a step came to, as bits. A game that `WAITS` needs Python's oracle, and has given no output yet.
ENDED, ILLEGAL, WAITS = 1, 2, 4

INFO_KEYS = ("seat", "round", "cost", "illegal_actions")
MAX_NODES = 500_000  # About what it takes to start CP-SAT.

_RULES = record(max_sweeps="i8", max_nodes="i8", dense="?", individual="?", **dict.fromkeys(Weights.model_fields, "f8"))


class Output(NamedTuple):
    """The first axis is the game, but for `infos`."""

    observations: Array
    masks: Array
    infos: Array  # (INFO_KEYS, games)


class Setup(NamedTuple):
    rules: Array  # (1,) _RULES
    pool: Scenarios  # Empty, if scenarios come from `family`.
    family: Family
    final: Output  # Where a game that has ended leaves its last observation.


def rules_of(settings: EnvSettings) -> Array:
    dense, individual = settings.reward_timing == "dense", settings.reward_mode == "individual"
    sweeps = min(settings.max_sweeps, np.iinfo(np.int64).max)
    return np.array([(sweeps, MAX_NODES, dense, individual, *settings.weights.model_dump().values())], _RULES)


@compiled
def _step(t: Table, setup: Setup, work: Workspace, action: int, at: int, rewards: Array) -> int:
    game, rules, events = t.game, setup.rules[0], 0
    if action >= 0:
        if not is_open(t, action):
            forfeit(t)
            events = ILLEGAL
        elif not take_action(t, action):
            return events
        finish_turn(t, rules.max_sweeps)
    if (action >= 0 or action == RESUME) and (rules.dense or game.phase == OVER):
        if game.unsolved and not solve(t, rules.max_nodes):
            return events | WAITS
        game.unsolved = False
        pay(t, rules, rewards)
        if game.phase == OVER:
            _observe(t, refer(setup.final), at)
            events, action = events | ENDED, DEAL

    if action == DEAL and len(setup.pool.counts):
        draw_from_pool(t, setup.pool)
    elif action == DEAL:
        generate(t, refer(setup.family), work)
    if action == DEAL or action == BEGIN:  # noqa: SIM109 (Numba would build a tuple)
        begin_scoring(t)
        begin_game(t)
    begin_turn(t, rules.max_sweeps)
    return events


@compiled
def _observe(t: Table, out: Output, at: int) -> None:
    game, seat = t.game, t.seats[t.game.agent]
    features, observation, mask = t.features[game.agent], out.observations[at], out.masks[at]
    for index in range(len(features)):
        observation[index] = features[index]
    if game.phase == TALK:
        write_talk_mask(t, mask)
    else:
        for action in range(len(mask)):
            mask[action] = action == END if game.phase == OVER else t.mask[action]
    out.infos[0, at], out.infos[1, at], out.infos[2, at], out.infos[3, at] = (
        game.agent,
        game.round,
        seat.paid,
        seat.illegal,
    )


def _build(digest: str) -> Callable[..., int]:
    # Numba's cache notices a change to this file alone, and to a closure's values. So the digest of the rest is one.
    def step_games(
        games: Games,
        setup: Setup,
        actions: Array,
        out: Output,
        rewards: Array,
        events: Array,
        work: Workspace,
        start: int,
        stop: int,
    ) -> int:
        """Returns all the events that any of the games had."""
        seen, shared, room, output = 0 * len(digest), refer(setup), refer(work), refer(out)
        for at in range(start, stop):
            t = refer(Games(
                games.game[at], games.counts[at], games.start[at], games.meetings[at], games.guests[at],
                games.seats[at], games.calendars[at], games.cells[at], games.links[at], games.disclosures[at],
                games.features[at], games.mask[at], games.recipients[at], games.statements[at], games.options[at],
                games.steps[at],
            ))  # fmt: skip
            events[at] = _step(t, shared, room, actions[at], at, rewards[at])
            if not events[at] & WAITS:
                _observe(t, output, at)
            seen |= events[at]
        return seen

    return entry_point(step_games)


step_games = _build(source_digest())
