"""A team: the policy in each seat."""

import hashlib
import json
from dataclasses import dataclass

from calbench_agents import Policy, make_policy
from calbench_env import InputError, Scenario
from calbench_env.errors import FieldError

BASELINES = ("imap", "sd-map", "dsm-welfare", "dsm-private")
DEFAULT_TEAMS = (*BASELINES, "sieve")


@dataclass(frozen=True)
class Team:
    """`spec` names one policy for every seat, or one for each seat, joined by commas."""

    spec: str

    @property
    def names(self) -> list[str]:
        return [name.strip() for name in self.spec.split(",")]

    def seats(self, scenario: Scenario) -> list[str]:
        names = self.names
        if not all(names):
            raise FieldError("team", f"{self.spec!r} leaves a seat empty")
        if len(names) not in (1, scenario.num_agents):
            problem = f"names {len(names)} seats, but task {scenario.task_id!r} has {scenario.num_agents}"
            raise FieldError("team", f"{self.spec} {problem}")
        return names * scenario.num_agents if len(names) == 1 else names


def try_policy(spec: str) -> Policy:
    """One seat's policy, with the team blamed if it cannot be made."""
    try:
        return make_policy(spec)
    except InputError as error:
        raise FieldError("team", str(error)) from None


def seat_seed(seed: int, scenario: Scenario, seat: int) -> int:
    """A seat's seed. It depends on neither the order of the games nor the rest of the team."""
    digest = hashlib.sha256(json.dumps([seed, scenario.task_id, seat]).encode()).digest()
    return int.from_bytes(digest[:4], "big")
