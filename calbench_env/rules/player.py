"""What the game asks of a policy."""

from typing import Protocol

from calbench_env.errors import InputError, brief
from calbench_env.rules.actions import Turn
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
