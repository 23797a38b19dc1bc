"""Plays whole games for imitation and evaluation, with the learner in every seat or in one seat among teammates."""

import hashlib
from collections.abc import Callable, Sequence
from random import Random

from calbench_agents.loading.teammates import policy_makers
from calbench_env.aec import CalBenchEnv
from calbench_env.rules.game import Player, play_to_end
from calbench_env.single import PolicyMaker


def stream_seed(*name: object) -> int:
    """Derive the seed of a named random stream, so that training, evaluation and resumed runs get different games."""
    return int.from_bytes(hashlib.sha256(repr(name).encode()).digest()[:7])


def teammate_makers(spec: str | None, shape: tuple[int, int], field: str = "teammates") -> list[PolicyMaker] | None:
    return None if spec is None else policy_makers(field, spec, shape[0] - 1, shape)


def play_game(
    env: CalBenchEnv, learner: Callable[[int], Player], teammates: Sequence[PolicyMaker] | None, rng: Random
) -> int | None:
    """Play a new game, and return the learner's seat, or None in self-play. `learner` makes its policy for a seat."""
    env.reset(seed=rng.getrandbits(63))
    scenario, seat = env.game.scenario, None
    if teammates is None:
        policies = [learner(seat) for seat in range(scenario.num_agents)]
    else:
        seat = rng.choice(scenario.attendees)
        policies = [make() for make in teammates]
        policies.insert(seat, learner(seat))
    for policy in policies:
        seed = rng.getrandbits(32)
        if hasattr(policy, "reset"):
            policy.reset(seed)
    play_to_end(env.game, policies)
    return seat
