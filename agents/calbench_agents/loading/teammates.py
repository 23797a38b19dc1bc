"""Teammates for a learner's seat, given as SPECs, policies or functions that make them."""

from collections.abc import Sequence
from copy import copy
from functools import partial
from typing import Any

from calbench_agents.learned.policy import Emergent, Learned
from calbench_agents.loading.specs import Member, make_policy, name_of, resolve_member
from calbench_agents.loading.teams import Team, check_game_size
from calbench_agents.nosy import make_nosy
from calbench_env import text_env
from calbench_env.aec import CalBenchEnv
from calbench_env.errors import FieldError, errors_of
from calbench_env.single import PolicyMaker, SeatEnv
from calbench_env.text.seat import TextSeatEnv

Teammates = Member | Sequence[Member]


def seat_env(*, teammates: Teammates = "imap", seat: int | None = None, **settings: Any) -> SeatEnv:
    """What `gymnasium.make("calbench_env:CalBench-v0")` calls. It is here since the game knows no policy by name."""
    game = CalBenchEnv(**settings)
    load = partial(_load_teammates, game.source.shape)
    return SeatEnv(game, teammates, seat, load)


def text_seat_env(*, teammates: Teammates = "imap", seat: int | None = None, **settings: Any) -> TextSeatEnv:
    """Create a Gymnasium environment for one seat in words, among `teammates`.

    `teammates` is a SPEC, a policy or a function that makes one, or a list with one of those for each other seat.
    With no `seat`, each game draws one. `settings` are those of `text_env`.
    """
    game = text_env(**settings)
    load = partial(_load_teammates, game.env.source.shape)
    return TextSeatEnv(game, teammates, seat, load, make_nosy)


def _load_teammates(shape: tuple[int, int], team: Teammates) -> tuple[list[PolicyMaker], list[str]]:
    """For each seat but the learner's, a function that makes its policy, and the policy's name."""
    makers = policy_makers("teammates", team, shape[0] - 1, shape)
    names = [name_of(each) for each in listed(team)]
    return makers, names * len(makers) if len(names) == 1 else names


def policy_makers(field: str, team: Teammates, seats: int, shape: tuple[int, int]) -> list[PolicyMaker]:
    """For each of `seats` seats, a function that makes its policy. Each is tried once; errors name `field`."""
    given = listed(team)
    if len(given) not in (1, seats):
        raise FieldError(field, f"names {len(given)} policies; give one, or one for each of {seats} seats")
    with errors_of(field):
        makers = [_maker(teammate, shape) for teammate in given]
    return makers * seats if len(makers) == 1 else makers


def listed(team: Teammates) -> Sequence[Member]:
    return Team(team).names if isinstance(team, str) else team if isinstance(team, Sequence) else [team]


def _maker(teammate: Member, shape: tuple[int, int]) -> PolicyMaker:
    spec = resolve_member(teammate)
    check_game_size(policy := spec.make(), spec.spec, *shape)
    if type(policy) in (Learned, Emergent):  # Copies share the weights, since training may be rewriting their file.
        return partial(copy, policy)
    return partial(make_policy, teammate) if isinstance(teammate, str) else spec.make  # A SPEC can go to any process.
