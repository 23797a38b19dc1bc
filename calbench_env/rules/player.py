"""What the game asks of a policy, and the loop that plays a game."""

from collections.abc import Callable, Sequence
from typing import Protocol

from calbench_env.errors import InputError, brief
from calbench_env.rules.actions import Turn
from calbench_env.rules.game import Attempt, Game
from calbench_env.rules.view import View


class Player(Protocol):
    def act(self, view: View) -> Turn: ...


def turn_of(policy: Player, view: View) -> Turn:
    """Ask a policy for its turn. Only its type is checked here; the rules check its actions."""
    turn = policy.act(view)
    if not isinstance(turn, (list, tuple)):
        source = f"{type(policy).__name__}, as agent_{view.agent}"
        raise InputError(f"act must return a list of actions ([] to pass), got {brief(turn)} from {source}")
    return turn


def play_to_end(game: Game, policies: Sequence[Player | None], play: Callable[[Turn], object] | None = None) -> None:
    """Play a game with a policy for each seat. If a policy raises, `game.agent` is its seat.

    It pauses at a seat whose policy is None. `play` takes each turn in place of `game.play`, which it must call.
    """
    play = play or game.play
    while not game.over and (policy := policies[game.agent]) is not None:
        play(turn_of(policy, game.view(game.agent)))


def repeat_attempt(game: Game, attempt: Attempt) -> None:
    """Play a recorded attempt again."""
    if attempt.rejection is None:
        game.play(attempt.actions)
    else:
        game.reject(attempt.rejection)
