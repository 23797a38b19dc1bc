"""Steps each game in a range: plays its action, pays its rewards, restarts it if need be, and writes its output."""

from typing import NamedTuple

import numpy as np

from calbench_env.metrics.score import Weights
from calbench_env.settings import EnvSettings
from calbench_env.vector.arrays import NONE, OVER, Array, Games, GameState, Scenarios, game_at, record
from calbench_env.vector.drafts import begin_draft, forfeit, is_legal, take_action, write_mask
from calbench_env.vector.generator import Family, Workspace, draw_from_pool, generate
from calbench_env.vector.numba_adapter import by_reference, compiled, copy_into, entry_point
from calbench_env.vector.rounds import begin_game, finish_turn, select_agent
from calbench_env.vector.scoring import begin_scoring, solve, write_result, write_rewards
from calbench_env.vector.turns import play_turn

# What a step does in a game: play its action, resume after Python's oracle, draw a scenario and start it, start the
# scenario that is already in the state, or nothing.
PLAY, RESUME, DRAW, START, KEEP = range(5)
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


class Step(NamedTuple):
    """One step's command for each game, and the arrays for what comes of it."""

    commands: Array
    events: Array
    rewards: Array  # (games, 1), or (games, agents) with individual rewards.
    out: Output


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


@entry_point
def step_games(
    games: Games, setup: Setup, step: Step, integers: Array, turns: Array, work: Workspace, start: int, stop: int
) -> int:
    """Step the games from `start` to `stop`, and return the bitwise OR of their events.

    The actions are in `integers` or in `turns`, and the other is None. Numba drops the branches for an argument that is
    None, so only the kind of action in use is compiled.
    """
    seen, shared, room, out = 0, by_reference(setup), by_reference(work), by_reference(step.out)
    for at in range(start, stop):
        s = by_reference(game_at(games, at))
        events = step.events[at] = _step(s, shared, room, step.commands[at], integers, turns, at, step.rewards[at])
        if not events & NEEDS_ORACLE:
            _observe(s, out, integers, at)
        seen |= events
    return seen


@compiled
def _step(
    s: GameState, setup: Setup, work: Workspace, command: int, integers: Array, turns: Array, at: int, rewards: Array
) -> int:
    game, rules, events = s.game, setup.rules[at], 0
    if command == KEEP:
        return events
    if command == PLAY:
        if turns is not None:
            play_turn(s, turns[at])
        if integers is not None:
            if not is_legal(s, integers[at]):
                forfeit(s)
                events = ILLEGAL
            elif not take_action(s, integers[at]):
                return events
        finish_turn(s, rules.max_sweeps)

    if command in (PLAY, RESUME) and (rules.dense or game.phase == OVER):
        if game.unsolved and not solve(s, rules.max_nodes):
            return events | NEEDS_ORACLE
        game.unsolved = False
        write_rewards(s, rules, rewards)
        if game.phase == OVER:
            write_result(s, rules, setup.results[at])
            if not setup.same_step:
                return events | ENDED
            _observe(s, by_reference(setup.final), integers, at)
            command, events = DRAW, events | ENDED

    if command in (DRAW, START):
        _restart(s, setup, work, command == DRAW, at)
    select_agent(s, setup.rules[at].max_sweeps)
    if integers is not None:
        begin_draft(s)
    return events


@compiled
def _restart(s: GameState, setup: Setup, work: Workspace, draw: bool, at: int) -> None:
    if draw and len(setup.pool.counts):
        draw_from_pool(s, setup.pool)
    elif draw:
        generate(s, by_reference(setup.family), work)
    setup.rules[at] = setup.rules[len(setup.rules) - 1]
    begin_scoring(s)
    begin_game(s)


@compiled
def _observe(s: GameState, out: Output, integers: Array, at: int) -> None:
    """Write the acting seat's observation and info, and with integer actions its mask."""
    game, seat = s.game, s.seats[s.game.agent]
    copy_into(s.features[game.agent], out.observations[at])
    if integers is not None:
        write_mask(s, out.masks[at])
    out.infos[0, at], out.infos[1, at] = game.agent, game.round
    out.infos[2, at], out.infos[3, at] = seat.paid, seat.illegal


@entry_point
def first_outside(actions: Array, nvec: Array) -> int:
    """The first game whose action has an entry outside the range of its `nvec`, or `NONE`."""
    for at in range(len(actions)):
        signs = 0  # With no branch in it, the next loop is vectorised.
        for entry in range(len(nvec)):
            signs |= actions[at, entry] | (nvec[entry] - 1 - actions[at, entry])
        if signs < 0:
            return at
    return NONE
