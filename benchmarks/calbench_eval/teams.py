"""A team: the policy in each seat."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product

from calbench_agents import Policy, make_policy
from calbench_agents.registry import find_maker
from calbench_agents.teams import check_game_size, seat_names
from calbench_env import InputError, Scenario
from calbench_env.errors import FieldError, brief
from calbench_eval.tasks import Tasks

BASELINES = ("imap", "sd-map", "dsm-welfare", "dsm-private")
SCRIPTED_TEAMS = (*BASELINES, "sieve")
DEFAULT_TEAMS = (*SCRIPTED_TEAMS, "learned")


@dataclass(frozen=True)
class Team:
    """`spec` names one policy for every seat, or one for each seat, joined by commas."""

    spec: str

    def __post_init__(self) -> None:
        if not isinstance(self.spec, str):
            raise FieldError("team", f"should be a SPEC, such as 'imap' or 'imap,sieve,imap', got {brief(self.spec)}")

    @property
    def names(self) -> list[str]:
        return seat_names(self.spec)

    def seats(self, scenario: Scenario) -> list[str]:
        names = self.names
        if not all(names):
            raise FieldError("team", f"{self.spec!r} leaves a seat empty")
        if len(names) not in (1, scenario.num_agents):
            problem = f"names {len(names)} seats, but task {scenario.task_id!r} has {scenario.num_agents}"
            raise FieldError("team", f"{self.spec} {problem}")
        return names * scenario.num_agents if len(names) == 1 else names


def try_policies(teams: Iterable[Team]) -> dict[str, Policy]:
    """Makes each policy once, with the team blamed if it cannot be made."""
    find_maker.cache_clear()  # A policy's file may have been edited since this process last ran it.
    try:
        return {name: make_policy(name) for name in dict.fromkeys(name for team in teams for name in team.names)}
    except InputError as error:
        raise FieldError("team", str(error)) from None


def try_policies_on(teams: Sequence[Team], tasks: Tasks) -> dict[str, Policy]:
    """Also refuses a team that has the wrong number of seats, and a policy that cannot play games of a task's size."""
    for team, scenario in product(teams, tasks.samples.values()):
        team.seats(scenario)
    policies = try_policies(teams)
    for name, policy in policies.items():
        for shape, scenario in tasks.samples.items():
            try:
                check_game_size(policy, name, *shape)
            except InputError as error:
                raise FieldError("team", f"task {scenario.task_id!r}: {error}") from None
    return policies


def seat_seed(seed: int, scenario: Scenario, seat: int, repeat: int = 0) -> int:
    """A seat's seed. It depends on neither the order of the games nor the rest of the team."""
    digest = hashlib.sha256(json.dumps([seed, scenario.task_id, seat, *[repeat] * bool(repeat)]).encode()).digest()
    return int.from_bytes(digest[:4], "big")
