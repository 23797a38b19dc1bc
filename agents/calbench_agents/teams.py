"""From a team's SPEC to a policy in each seat, and the loop that plays them."""

from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from typing import Any

from calbench_agents.learned import Learned
from calbench_agents.policy import Policy
from calbench_agents.registry import make_policy
from calbench_env.aec import CalBenchEnv
from calbench_env.errors import FieldError, InputError, brief
from calbench_env.single import Player, PolicyMaker, SeatEnv, take_turn

Seating = str | Policy | PolicyMaker


def seat_names(spec: str) -> list[str]:
    return [name.strip() for name in spec.split(",")]


def check_game_size(policy: object, name: str, num_agents: int, num_slots: int) -> None:
    try:
        getattr(policy, "check_game_size", lambda *_: None)(num_agents, num_slots)  # Anything with `act` is a policy.
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def policy_makers(
    field: str, team: Seating | Sequence[Seating], seats: int, shape: tuple[int, int]
) -> list[PolicyMaker]:
    """What makes the policy of each of so many seats. Each is tried once, and `field` is blamed if it fails."""
    given = seat_names(team) if isinstance(team, str) else list(team) if isinstance(team, Sequence) else [team]
    if len(given) not in (1, seats):
        raise FieldError(field, f"names {len(given)} policies; give one, or one for each of {seats} seats")
    try:
        makers = [_maker(seating, shape) for seating in given]
    except InputError as error:
        raise FieldError(field, str(error)) from None
    return makers * seats if len(makers) == 1 else makers


def _maker(seating: Seating, shape: tuple[int, int]) -> PolicyMaker:
    maker: PolicyMaker
    if isinstance(seating, str):
        maker = partial(make_policy, seating)
    elif callable(seating):
        maker = seating
    else:
        maker = partial(deepcopy, seating)  # Seats that shared one object could share what they see.
    policy = maker()
    if not callable(getattr(policy, "act", None)):
        raise InputError(f"should be a SPEC, a policy or a function that makes one, got {brief(seating)}")
    check_game_size(policy, seating if isinstance(seating, str) else type(policy).__name__, *shape)
    return partial(Learned, policy.network) if type(policy) is Learned else maker  # Its file may be rewritten.


def seat_env(*, teammates: Seating | Sequence[Seating] = "imap", seat: int | None = None, **settings: Any) -> SeatEnv:
    """What `gymnasium.make("calbench_env:CalBench-v0")` calls. It is here since the game knows no policy by name."""
    game = CalBenchEnv(**settings)
    agents = len(game.possible_agents)
    return SeatEnv(game, policy_makers("teammates", teammates, agents - 1, (agents, game.layout.num_slots)), seat)


def play_out(env: CalBenchEnv, policies: Sequence[Player]) -> None:
    """Play the game to its end, with a policy for each seat."""
    for name in env.agent_iter():
        if env.terminations[name]:
            env.step(None)
        else:
            take_turn(env, policies[env.game.agent])
