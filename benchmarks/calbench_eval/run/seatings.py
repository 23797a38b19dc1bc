"""Which seatings a run plays, and under which names their games are summed up."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from calbench_agents import Llm
from calbench_agents.loading.teams import Roster, Team
from calbench_env import Scenario
from calbench_env.errors import FieldError


class Seatings(NamedTuple):
    groups: dict[str, list[Team]]
    """By name, the teams whose games on one task count as one observation. No team is in two groups."""
    tournament: dict[str, Any] | None = None
    """A tournament's design, as run.json stores it."""

    @property
    def teams(self) -> list[Team]:
        return [team for own in self.groups.values() for team in own]

    def identity(self) -> dict[str, Any]:
        """Each entry is None when unused, which matches a manifest that lacks the key."""
        groups = {name: [team.spec for team in own] for name, own in self.groups.items()}
        is_plain = all(own == [name] for name, own in groups.items())
        return {"groups": None if is_plain else groups, "tournament": self.tournament}


Arrange = Callable[[Roster, Sequence[Scenario]], Seatings]


def as_given(roster: Roster, tasks: Sequence[Scenario]) -> Seatings:
    return Seatings({team.spec: [team] for team in roster.teams})


def rotated(roster: Roster, tasks: Sequence[Scenario]) -> Seatings:
    """Turn each mixed team through all seats."""
    groups, owners = dict[str, list[Team]](), dict[Team, str]()
    for team in roster.teams:
        require_movable(roster, team.names, "rotate")
        turns = list(dict.fromkeys(team.names[-shift:] + team.names[:-shift] for shift in range(len(team.names))))
        if len(turns) == 1:
            name, own = team.spec, [team]
        elif team.names == Team(team.spec).names:
            name, own = f"{team.spec} (rotated)", [Team(",".join(names)) for names in turns]
        else:  # The team has a name of its own.
            name, own = f"{team.spec} (rotated)", [Team(f"{team.spec}+{n}", names) for n, names in enumerate(turns)]
        for each in own:
            if owners.setdefault(each, team.spec) != team.spec:
                raise FieldError("rotate", f"{owners[each]} and {team.spec} are rotations of each other; give one")
        groups[name] = own
    return Seatings(groups)


def require_movable(roster: Roster, names: Sequence[str], field: str) -> None:
    for name in names:
        if isinstance(policy := roster.samples[name], Llm) and policy.seats:
            problem = "has settings for particular seats, which cannot move; give each model a file of its own"
            raise FieldError(field, f"{name} {problem}")
