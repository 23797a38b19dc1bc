"""From teammates as users give them to rows of parameters."""

from inspect import getattr_static
from math import lcm
from typing import Any, NamedTuple, get_args

import numpy as np

from calbench_agents.baselines import Dsm, DsmPrivate, DsmWelfare, Imap, SdMap
from calbench_agents.compiled import messages, play
from calbench_agents.loading.specs import Member, name_of, resolve_member
from calbench_agents.loading.teammates import Teammates, listed
from calbench_agents.partners.habits import Habits, Partner
from calbench_agents.partners.populations import Population
from calbench_env.errors import errors_of
from calbench_env.vector.arrays import Array, record
from calbench_env.vector.engine import CompiledTeammates

_ROW = record(protocol="i8", **dict.fromkeys(Habits.model_fields, "i8"), lmax="i8", beta="f8", theta="f8", w="f8")
# Each baseline's protocol, and the habits with which a partner would answer and order its slots as it does.
_BASELINES: dict[type, tuple[int, Habits]] = {
    Imap: (messages.IMAP, Habits(order="earliest")),
    SdMap: (messages.SD_MAP, Habits(order="earliest", says="available")),
    DsmWelfare: (messages.DSM, Habits(says="score")),
    DsmPrivate: (messages.DSM, Habits(says="score")),
}


class Team(NamedTuple):
    rows: Array

    act = staticmethod(play.act)  # type: ignore[misc]


def compile_teammates(teammates: Teammates) -> CompiledTeammates | str:
    """Return the compiled teammates, or else the name of the first that has no compiled twin."""
    ids, rows, ranges = list[str](), [], []
    for teammate in listed(teammates):
        with errors_of("teammates"):
            members = _members(teammate)
        start = len(ids)
        for name, policy in members:
            if (row := _row(policy)) is None:
                return name
            ids.append(name)
            rows.append(row)
        ranges.append((start, len(ids)))
    return CompiledTeammates(Team(np.array(rows, _ROW)), ids, ranges)  # type: ignore[call-arg]


def _members(teammate: Member) -> list[tuple[str, object]]:
    """Compiled code draws evenly from these, so a population that draws or plays in its own way is not unpacked."""
    policy = resolve_member(teammate).make()
    methods = (getattr_static(policy, name, None) is vars(Population)[name] for name in ("draw", "reset", "act"))
    if not (isinstance(policy, Population) and all(methods)):
        return [(name_of(teammate), policy)]
    groups = [_members(name) for name in policy.members]
    size = lcm(*map(len, groups))  # A member that is a population counts as one, whatever its size.
    return [each for group in groups for each in group * (size // len(group))]


def _row(policy: Any) -> tuple[float, ...] | None:
    """A subclass has no row, since it may play otherwise. A habit that is a word becomes its index."""
    if type(policy) is not Partner and type(policy) not in _BASELINES:
        return None
    protocol, habits = _BASELINES.get(type(policy)) or (messages.HABITS, policy.habits)
    words = {name: get_args(field.annotation) for name, field in Habits.model_fields.items()}
    numbers = [words[name].index(value) if isinstance(value, str) else value for name, value in habits]
    dsm = policy.settings if isinstance(policy, Dsm) else DsmWelfare.defaults
    return protocol, *numbers, min(dsm.lmax, np.iinfo(np.int32).max), dsm.beta, dsm.theta, dsm.w
