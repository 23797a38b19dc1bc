"""The compact letter display: two teams share a letter exactly if no test told them apart."""

from collections.abc import Iterable, Sequence
from string import ascii_lowercase


def letters_of(teams: Sequence[str], different: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Each team's letters. `teams` are in order of rank, so the best has `a`. After `z` come `a2`, `b2` and so on."""
    alike = {team: set(teams) for team in teams}
    for team, other in different:
        alike[team].discard(other)
        alike[other].discard(team)
    unjoined = {team: set(others) for team, others in alike.items()}
    letters, groups = dict.fromkeys(teams, ""), 0
    for team in teams:
        while unjoined[team]:
            group, candidates = {team}, set(alike[team])
            # Teams that it has yet to share a letter with go first, so that each group covers something new.
            for other in sorted(teams, key=lambda other: other not in unjoined[team]):
                if other in candidates:
                    group.add(other)
                    candidates &= alike[other]
            cycle, place = divmod(groups, len(ascii_lowercase))
            groups += 1
            for member in group:
                letters[member] += ascii_lowercase[place] + (str(cycle + 1) if cycle else "")
                unjoined[member] -= group
    return letters
