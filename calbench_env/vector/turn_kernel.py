"""`step_turns`, which is `step_games` for whole turns. It is separate, so that only the one in use is compiled."""

from collections.abc import Callable

from calbench_env.vector.arrays import NONE, OVER, Array, Games, GameState, game_at
from calbench_env.vector.generator import Workspace
from calbench_env.vector.kernel import KEEP, NEEDS_ORACLE, Output, Setup, observe, settle
from calbench_env.vector.numba_adapter import by_reference, compiled, entry_point, source_digest
from calbench_env.vector.rounds import finish_turn, select_agent
from calbench_env.vector.turn_features import write_sweep
from calbench_env.vector.turns import play_turn

PLAY = 0
"""The command to play the game's action. The other commands are those of `kernel.py`."""


@compiled
def _step(s: GameState, setup: Setup, work: Workspace, command: int, action: Array, at: int, rewards: Array) -> int:
    if command == KEEP:
        return 0
    if command == PLAY:
        play_turn(s, action)
        finish_turn(s, setup.rules[at].max_sweeps)
    events = settle(s, setup, work, command, at, rewards)
    if events != NEEDS_ORACLE and s.game.phase != OVER:
        select_agent(s, setup.rules[at].max_sweeps)
        write_sweep(s, s.features[s.game.agent])
    return events


@entry_point
def first_outside(actions: Array, nvec: Array) -> int:
    """The first game whose action is not in the space, or `NONE`."""
    for at in range(len(actions)):
        signs = 0
        for entry in range(len(nvec)):
            signs |= actions[at, entry] | (nvec[entry] - 1 - actions[at, entry])
        if signs < 0:
            return at
    return NONE


def _build(digest: str) -> Callable[..., int]:
    def step_turns(
        actions: Array,
        games: Games,
        setup: Setup,
        commands: Array,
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
            events[at] = _step(s, shared, room, commands[at], actions[at], at, rewards[at])
            if not events[at] & NEEDS_ORACLE:
                observe(s, output, at)
            seen |= events[at]
        return seen

    return entry_point(step_turns)


step_turns = _build(source_digest())
