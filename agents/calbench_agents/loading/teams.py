"""From teams' SPECs to a policy in each seat. Runs, workers, audits and training all load their policies here."""

from collections.abc import Collection, Iterable
from copy import deepcopy
from dataclasses import dataclass, field

from calbench_agents.llm import Llm
from calbench_agents.loading.source_digests import helpers_digest, policy_digest
from calbench_agents.loading.specs import resolve
from calbench_agents.policy import Policy
from calbench_env import InputError, Scenario
from calbench_env.errors import FieldError, brief


@dataclass(frozen=True)
class Team:
    """A parsed team SPEC: one policy for every seat, or one for each seat, joined by commas."""

    spec: str
    names: tuple[str, ...] = field(init=False, compare=False)
    """The SPECs of its policies."""

    def __post_init__(self) -> None:
        if not isinstance(self.spec, str):
            raise FieldError("team", f"should be a SPEC, such as 'imap' or 'imap,sieve,imap', got {brief(self.spec)}")
        object.__setattr__(self, "names", tuple(name.strip() for name in self.spec.split(",")))

    def seats(self, scenario: Scenario) -> list[str]:
        """The SPEC of the policy in each seat."""
        if not all(self.names):
            raise FieldError("team", f"{self.spec!r} leaves a seat empty")
        if len(self.names) not in (1, scenario.num_agents):
            problem = f"names {len(self.names)} seats, but task {scenario.task_id!r} has {scenario.num_agents}"
            raise FieldError("team", f"{self.spec} {problem}")
        return list(self.names) * (scenario.num_agents // len(self.names))


class Roster:
    """Some teams, with each of their policies imported and made once.

    It raises a `FieldError` if a policy cannot be made, or if a team cannot play one of the `scenarios`.
    """

    def __init__(self, specs: Iterable[str], scenarios: Collection[Scenario] = ()) -> None:
        self.teams = [Team(spec) for spec in specs]
        for team in self.teams:
            for scenario in scenarios:
                team.seats(scenario)
        resolve.cache_clear()  # A policy's file may have been edited since this process last ran it.
        try:
            self.specs = {name: resolve(name) for team in self.teams for name in team.names}
            self.samples = {name: spec.make() for name, spec in self.specs.items()}
            """One instance of each policy, to inspect. Seats with an `Llm` play copies of it."""
        except InputError as error:
            raise FieldError("team", str(error)) from None
        for name, policy in self.samples.items():
            for scenario in scenarios:
                try:
                    check_game_size(policy, name, scenario.num_agents, scenario.num_slots)
                except InputError as error:
                    raise FieldError("team", f"task {scenario.task_id!r}: {error}") from None

    def make(self, name: str) -> Policy:
        """A new policy for one seat of one game. An `Llm` is copied, so its files are read only once a run."""
        sample = self.samples[name]
        return deepcopy(sample) if isinstance(sample, Llm) else self.specs[name].make()

    def digests(self) -> dict[str, dict[str, str]]:
        """Digests of users' policies and of the modules that they import, which must match for a run to resume."""
        return {
            key: {name: code for name, policy in self.samples.items() if (code := digest(self.specs[name], policy))}
            for key, digest in (("policy_code", policy_digest), ("policy_helpers", helpers_digest))
        }


def check_game_size(policy: object, name: str, num_agents: int, num_slots: int) -> None:
    try:
        getattr(policy, "check_game_size", lambda *_: None)(num_agents, num_slots)  # Anything with `act` is a policy.
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
