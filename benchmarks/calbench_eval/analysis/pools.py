"""Pools: several teams, such as the training seeds of one method, that share a row of the leaderboards."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from calbench_env.errors import FieldError, brief, suggest
from calbench_eval.analysis.records import GameRecord
from calbench_eval.results.attachments import MEDIATOR

PoolPatterns = Mapping[str, str | Sequence[str]]
"""For each pool's name, one or more patterns over the names of teams."""
Pools = Mapping[str, Sequence[str]]
"""For each pool's name, the names of its teams."""


def checked_patterns(pool: PoolPatterns | None) -> dict[str, list[str]]:
    """Check what can be checked before any game is read."""
    if not isinstance(pool, Mapping | None):
        raise FieldError("pool", f"should map each name to a pattern or a list of them, got {brief(pool)}")
    checked = {}
    for name, given in (pool or {}).items():
        if not isinstance(name, str) or not name.strip():
            raise FieldError("pool", f"a pool needs a name, got {brief(name)}")
        patterns = [given] if isinstance(given, str) else given
        if not (isinstance(patterns, Sequence) and patterns and all(isinstance(each, str) for each in patterns)):
            raise FieldError("pool", f"{name!r} should have a pattern or a list of them, got {brief(given)}")
        checked[name] = list(patterns)
    return checked


def match_pools(patterns: Mapping[str, Sequence[str]], records: Sequence[GameRecord]) -> dict[str, list[str]]:
    teams = list(dict.fromkeys(record.team for record in records))
    with_model = {record.team for record in records if record.row["has_model"]}
    pools: dict[str, list[str]] = {}
    for name, own in patterns.items():
        if name in (*teams, MEDIATOR):
            raise FieldError("pool", f"{name!r} is already the name of a team; give the pool another name")
        matched = {team for pattern in own for team in _matches(pattern, teams)}
        members = [team for team in teams if team in matched]
        if len(members) == 1:
            raise FieldError("pool", f"{name!r} has only the team {members[0]!r}, and a pool needs at least two")
        if matched & with_model and matched - with_model:
            mix = f"{min(matched & with_model)!r}, which has a model, with the program {min(matched - with_model)!r}"
            raise FieldError("pool", f"{name!r} mixes {mix}; they are ranked on different scores")
        for other, theirs in pools.items():
            if both := [team for team in members if team in theirs]:
                raise FieldError("pool", f"the team {both[0]!r} is in both {other!r} and {name!r}")
        pools[name] = members
    return pools


def _matches(pattern: str, teams: Sequence[str]) -> list[str]:
    # A name may itself hold brackets or a star.
    if found := [pattern] if pattern in teams else [team for team in teams if fnmatchcase(team, pattern)]:
        return found
    raise FieldError("pool", f"no team matches {pattern!r}; {suggest(pattern, teams)}")
