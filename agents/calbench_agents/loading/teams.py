"""From teams' SPECs to a policy in each seat. Runs, workers, audits and training all load their policies here."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path
from typing import Any

from calbench_agents.llm import Llm
from calbench_agents.loading import specs
from calbench_agents.loading.specs import Member, ResolvedSpec, is_instance, name_of, resolve, resolve_member
from calbench_agents.policy import Policy
from calbench_env import Scenario
from calbench_env.errors import FieldError, brief, errors_in, errors_of
from calbench_env.io.files import digest

GivenTeam = Member | Sequence[Member]
"""A SPEC, a policy, a class or a function that makes a policy, or a list with one of those for each seat."""
GivenTeams = Member | Mapping[str, GivenTeam] | Iterable[GivenTeam | Mapping[str, GivenTeam]]
"""One team or several. A dict names its teams."""


@dataclass(frozen=True)
class Team:
    """A parsed team SPEC: one policy for every seat, or one for each seat, joined by commas."""

    spec: str
    names: tuple[str, ...] = field(default=(), compare=False)
    """The SPECs of its policies, or the names of those that are objects. By default, the parts of `spec`."""

    def __post_init__(self) -> None:
        if not isinstance(self.spec, str):
            raise FieldError("team", f"should be a SPEC, such as 'imap' or 'imap,sieve,imap', got {brief(self.spec)}")
        object.__setattr__(self, "names", self.names or tuple(name.strip() for name in self.spec.split(",")))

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

    def __init__(self, given: GivenTeams, scenarios: Collection[Scenario] = ()) -> None:
        self.teams, objects = _teams_of(given)
        self.specs: dict[str, ResolvedSpec] = {}
        self.samples: dict[str, Policy] = {}
        """One instance of each policy, to inspect. Seats with an `Llm` play copies of it."""
        self.users: set[str] = set()
        """The policies that a user's code plays or makes."""
        self._inputs: dict[str, list[str]] = {}
        for team in self.teams:
            for scenario in scenarios:
                team.seats(scenario)
        resolve.cache_clear()  # A policy's file may have been edited since this process last ran it.
        with errors_of("team"):
            for name in dict.fromkeys(name for team in self.teams for name in team.names):
                self.add(resolve_member(objects.get(name, name), name))
                for task in scenarios:
                    label = f"task {task.task_id!r}: {name}"
                    check_game_size(self.samples[name], label, task.num_agents, task.num_slots)

    def add(self, spec: ResolvedSpec) -> None:
        argument = spec.argument if spec.argument and not specs.is_built_in(spec.maker) else ""
        before = specs.named_files(argument)
        self.samples[spec.spec] = policy = spec.make()
        self.specs[spec.spec] = spec
        # A file that making the policy writes to is its output.
        after = specs.named_files(argument)
        self._inputs[spec.spec] = [file for file, time in after.items() if before.get(file) == time]
        if not specs.is_built_in(type(policy)) or not (spec.is_object or specs.is_built_in(spec.maker)):
            self.users.add(spec.spec)

    def make(self, name: str) -> Policy:
        """A new policy for one seat of one game. An `Llm` is copied, so its files are read only once a run."""
        sample = self.samples[name]
        return deepcopy(sample) if isinstance(sample, Llm) else self.specs[name].make()

    def code_digests(self) -> dict[str, str]:
        """The digest of each policy that has one, and of each team whose name does not say who plays."""
        every = {name: specs.policy_digest(spec, self.samples[name]) for name, spec in self.specs.items()}
        found = {name: code for name, code in every.items() if code}
        for team in self.teams:
            if team.names != Team(team.spec).names:
                found[team.spec] = digest([ascii([(name, found.get(name)) for name in team.names]).encode()])
        return found

    def module_digests(self, name: str) -> dict[str, str]:
        modules = sorted(specs.project_modules(self.specs[name], self.samples[name]).items())
        # The module of a SPEC's file is named after its whole path, which changes if the project moves.
        return {f"module {Path(key).name}": digest([specs.source_of(module)]) for key, module in modules}

    def file_digests(self) -> dict[str, dict[str, str]]:
        """For each policy, the digests of its project's loaded modules and of the files that its SPEC names."""
        found = {
            name: self.module_digests(name) | {file: specs.file_digest(Path(file).expanduser()) for file in files}
            for name, files in self._inputs.items()
        }
        return {name: own for name, own in found.items() if own}

    def calls_model(self, team: Team) -> bool:
        return any(getattr(self.samples[name], "calls_model", False) for name in team.names)

    def has_users_code(self, team: Team) -> bool:
        return not self.users.isdisjoint(team.names)


def changed_files(then: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """Only files that both have are compared. One that came later is the policy's output, or is not imported yet."""
    return [name for name, stored in then.items() if now.get(name, stored) != stored]


def _teams_of(given: Any) -> tuple[list[Team], dict[str, Member]]:
    """The teams, and by name their members that are objects. Different objects never share a name."""
    alone = isinstance(given, str | Mapping) or is_instance(given) or not isinstance(given, Iterable)
    entries = [
        (label, team, _members(team))
        for entry in ([given] if alone else given)
        for label, team in (entry.items() if isinstance(entry, Mapping) else [(None, entry)])
    ]
    given_specs = {member for *_, members in entries for member in members if isinstance(member, str)}
    taken = given_specs | {label for label, *_ in entries}
    teams, objects, known = list[Team](), dict[str, Member](), dict[int, str]()

    def name(member: Member) -> str:
        if not isinstance(member, str) and id(member) not in known:
            own = name_of(member)
            choices = chain([own], (f"{own}#{number}" for number in count(2)))
            known[id(member)] = free = next(each for each in choices if each not in taken and each not in objects)
            objects[free] = member
        return member if isinstance(member, str) else known[id(member)]

    for label, team, members in entries:
        if label is None:
            teams.append(Team(team if isinstance(team, str) else ",".join(map(name, members))))
        elif not isinstance(label, str) or not label or "," in label or label != label.strip():
            raise FieldError("team", f"a name should be text with no comma and no outer space, got {brief(label)}")
        elif label in given_specs and members != [label]:
            raise FieldError("team", f"{label!r} is both a team's name and a policy's SPEC")
        elif len(members) == 1 and not isinstance(members[0], str):
            objects[label] = members[0]
            teams.append(Team(label))
        else:
            teams.append(Team(label, tuple(map(name, members))))
    return teams, objects


def _members(team: Any) -> list[Member]:
    if isinstance(team, str):
        return list(Team(team).names)
    members = list(team) if isinstance(team, Sequence) and not is_instance(team) else [team]
    if not members or not all(isinstance(each, str) or is_instance(each) or callable(each) for each in members):
        problem = "should be a SPEC, such as 'imap' or 'imap,sieve,imap', a policy, or a list with one for each seat"
        raise FieldError("team", f"{problem}, got {brief(team)}")
    return [name for each in members for name in (Team(each).names if isinstance(each, str) else [each])]


def check_game_size(policy: object, name: str, num_agents: int, num_slots: int) -> None:
    with errors_in(name):
        getattr(policy, "check_game_size", lambda *_: None)(num_agents, num_slots)  # Anything with `act` is a policy.
