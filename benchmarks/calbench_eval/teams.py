"""A team: the policy in each seat."""

import hashlib
import json
import sys
from dataclasses import dataclass
from pathlib import Path

from calbench_agents import make_policy
from calbench_env import InputError, Scenario
from calbench_env.errors import FieldError

DEFAULT_TEAMS = ("imap", "sd-map", "dsm-welfare", "dsm-private")


@dataclass(frozen=True)
class Team:
    """`spec` names one policy for every seat, or one for each seat, joined by commas."""

    spec: str

    @property
    def names(self) -> list[str]:
        return [name.strip() for name in self.spec.split(",")]

    def seats(self, scenario: Scenario) -> list[str]:
        names = self.names
        if len(names) not in (1, scenario.num_agents):
            problem = f"names {len(names)} seats, but task {scenario.task_id!r} has {scenario.num_agents}"
            raise FieldError("team", f"{self.spec} {problem}")
        return names * scenario.num_agents if len(names) == 1 else names

    def fingerprint(self) -> dict[str, str]:
        """Try out each policy, and give a digest of the source file of each that is not built in.

        Without it, a run that resumed after an edit would pass the old code's games off as the new code's.
        """
        digests = {}
        for name in dict.fromkeys(self.names):
            if not name:
                raise FieldError("team", f"{self.spec!r} leaves a seat empty")
            try:
                kind = type(make_policy(name))
            except InputError as error:
                raise FieldError("team", str(error)) from None
            source = getattr(sys.modules.get(kind.__module__), "__file__", None)
            if source and Path(source).is_file() and not kind.__module__.startswith("calbench_agents."):
                digests[name] = hashlib.sha256(Path(source).read_bytes()).hexdigest()
        return digests


def seat_seed(seed: int, scenario: Scenario, seat: int) -> int:
    """A seat's seed. It depends on neither the order of the games nor the rest of the team."""
    digest = hashlib.sha256(json.dumps([seed, scenario.task_id, seat]).encode()).digest()
    return int.from_bytes(digest[:4], "big")
