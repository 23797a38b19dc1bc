"""`step_games`, which steps each game in a range by one integer action, and what it shares with `turn_kernel.py`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from calbench_env.encoding.draft import END
from calbench_env.metrics.score import Weights
from calbench_env.settings import EnvSettings
from calbench_env.vector.arrays import OVER, TALK, Array, Games, GameState, Scenarios, game_at, record
from calbench_env.vector.generator import Family, Workspace, draw_from_pool, generate
from calbench_env.vector.numba_adapter import by_reference, compiled, copy_row, entry_point, source_digest
from calbench_env.vector.oracle import solve
from calbench_env.vector.rounds import (
    begin_draft,
    begin_game,
    finish_turn,
    forfeit,
    is_legal,
    select_agent,
    send_draft,
    take_action,
)
from calbench_env.vector.scoring import begin_scoring, write_result, write_rewards
from calbench_env.vector.talk import write_talk_mask

# Commands that replace an action: draw a scenario and start, start the packed scenario, resume after Python's oracle,
# and leave the game as it is.
DRAW, START, RESUME, KEEP = -1, -2, -3, -4
# Bit flags for the events of a step. A game with `NEEDS_ORACLE` writes no output until Python has solved it.
ENDED, ILLEGAL, NEEDS_ORACLE = 1, 2, 4

INFO_KEYS = ("seat", "round", "cost", "illegal_actions")
MAX_NODES = 500_000  # Searching this many nodes takes about as long as starting CP-SAT.

_RULES = record(max_sweeps="i8", max_nodes="i8", dense="?", individual="?", **dict.fromkeys(Weights.model_fields, "f8"))


class Output(NamedTuple):
    """The arrays that a step writes. The first axis is the game, except in `infos`."""

    observations: Array
    masks: Array
    infos: Array  # (INFO_KEYS, games)


class Setup(NamedTuple):
    rules: Array  # (games + 1,) _RULES: those of each game in progress, and then those of the games to come.
    pool: Scenarios  # Empty, if scenarios come from `family`.
    family: Family
    final: Output  # The last observation of each game that has ended.
    results: Array  # RESULT: the metrics of each game that has ended.
    same_step: bool  # Whether a game restarts in the step that ends it.


def rules_of(settings: EnvSettings) -> Array:
    dense, individual = settings.reward_timing == "dense", settings.reward_mode == "individual"
    sweeps = min(settings.max_sweeps, np.iinfo(np.int64).max)
    return np.array([(sweeps, MAX_NODES, dense, individual, *settings.weights.model_dump().values())], _RULES)


@compiled
def _step(s: GameState, setup: Setup, work: Workspace, action: int, at: int, rewards: Array) -> int:
    events = 0
    if action == KEEP:
        return events
    if action >= 0:
        if not is_legal(s, action):
            forfeit(s)
            events = ILLEGAL
        elif not take_action(s, action):
            return events
        if s.game.phase == TALK:
            send_draft(s)
        finish_turn(s, setup.rules[at].max_sweeps)
    events |= settle(s, setup, work, action, at, rewards)
    if not events & NEEDS_ORACLE and s.game.phase != OVER:
        select_agent(s, setup.rules[at].max_sweeps)
        begin_draft(s)
    return events


@compiled
def settle(s: GameState, setup: Setup, work: Workspace, action: int, at: int, rewards: Array) -> int:
    """Pay the rewards after a turn. Start a new game if `action` says so, or if this one ends with `same_step` on."""
    game, rules, events = s.game, setup.rules[at], 0
    if (action >= 0 or action == RESUME) and (rules.dense or game.phase == OVER):
        if game.unsolved and not solve(s, rules.max_nodes):
            return NEEDS_ORACLE
        game.unsolved = False
        write_rewards(s, rules, rewards)
        if game.phase == OVER:
            write_result(s, rules, setup.results[at])
            events = ENDED
            if setup.same_step:
                observe(s, by_reference(setup.final), at)
                action = DRAW

    if action == DRAW and len(setup.pool.counts):
        draw_from_pool(s, setup.pool)
    elif action == DRAW:
        generate(s, by_reference(setup.family), work)
    if action == DRAW or action == START:  # noqa: SIM109 (Numba would build a tuple)
        setup.rules[at] = setup.rules[len(setup.rules) - 1]
        begin_scoring(s)
        begin_game(s)
    return events


@compiled
def observe(s: GameState, out: Output, at: int) -> None:
    """Write the acting seat's observation, info and mask. With whole turns, the mask has no entries."""
    game, seat, mask = s.game, s.seats[s.game.agent], out.masks[at]
    copy_row(s.features[game.agent], out.observations[at])
    if game.phase == TALK:
        write_talk_mask(s, mask)
    else:
        for action in range(len(mask)):
            mask[action] = action == END if game.phase == OVER else s.mask[action]
    out.infos[0, at], out.infos[1, at] = game.agent, game.round
    out.infos[2, at], out.infos[3, at] = seat.paid, seat.illegal


def _build(digest: str) -> Callable[..., int]:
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
        """Step the games from `start` to `stop`, and return the bitwise OR of their events."""
        seen, shared, room, output = 0 * len(digest), by_reference(setup), by_reference(work), by_reference(out)
        for at in range(start, stop):
            s = by_reference(game_at(games, at))
            events[at] = _step(s, shared, room, actions[at], at, rewards[at])
            if not events[at] & NEEDS_ORACLE:
                observe(s, output, at)
            seen |= events[at]
        return seen

    return entry_point(step_games)


step_games = _build(source_digest())
