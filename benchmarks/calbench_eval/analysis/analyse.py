"""From run folders to all that the report and `load_tables` show."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from calbench_env.errors import FieldError, suggest
from calbench_env.io.files import StrPath
from calbench_eval.analysis.caveats import gaps
from calbench_eval.analysis.leaderboards import Pools, TaskGroup, task_groups
from calbench_eval.analysis.records import GameRecord, frames_of
from calbench_eval.analysis.runs import LoadedRuns, ReadOptions, load_runs
from calbench_eval.behaviours.findings import Behaviour
from calbench_eval.results.attachments import MEDIATOR
from calbench_eval.tournaments.design import Design, spec_of
from calbench_eval.tournaments.standings import Standings, standings_of


@dataclass
class Rate:
    """One behaviour of one team, over all the games that were searched for it."""

    count: int = 0
    chances: int = 0
    games: int = 0
    """The number of games with at least one finding."""
    causes: Counter[str] = field(default_factory=Counter)

    @property
    def rate(self) -> float | None:
        return self.count / self.chances if self.chances else None


Rates = dict[str, dict[Behaviour, Rate]]


@dataclass(frozen=True)
class LoadedTournament:
    run: str
    """Its folder; or the first, if several hold the same tournament on other tasks or with other seeds."""
    standings: Standings
    names: dict[str, str]
    """The display name for each seating's SPEC."""

    def teams_of(self, focal: str, partners: str) -> list[str]:
        """The display names of the games behind a cell of cross-play."""
        seatings = self.standings.design.rotations(focal, partners)
        return list(dict.fromkeys(self.names[spec_of(seating)] for seating in seatings))


@dataclass(frozen=True)
class Analysis:
    runs: LoadedRuns
    groups: list[TaskGroup]
    rates: Rates
    tournaments: list[LoadedTournament]
    gaps: list[str]
    """A warning for each kind of stored game that is missing from some figure."""


def analyse(
    folders: Sequence[StrPath], options: ReadOptions, on_game: Callable[[int], object] | None = None
) -> Analysis:
    runs = load_runs(folders, options, on_game)
    pools = _pools(options.pool, runs.ranked_records)
    groups = task_groups(runs.ranked_records, pools, runs.mediator)
    return Analysis(runs, groups, _rates(runs), list(_tournaments(runs)), list(gaps(runs, groups, pools)))


def _pools(patterns: Mapping[str, Sequence[str]], records: Sequence[GameRecord]) -> Pools:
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


def _rates(runs: LoadedRuns) -> Rates:
    rates = {team: {behaviour: Rate() for behaviour in Behaviour} for team in runs.teams}
    for record in runs.records:
        for behaviour, (findings, chances) in record.occurrences.items():
            rate = rates[record.team][behaviour]
            rate.count += len(findings)
            rate.chances += chances
            rate.games += bool(findings)
            rate.causes.update(finding.cause for finding in findings if finding.cause)
    return rates


def _tournaments(runs: LoadedRuns) -> Iterator[LoadedTournament]:
    folders: dict[tuple[Design, tuple[tuple[str, str], ...]], list[str]] = {}
    for source in runs.sources:
        if (design := source.manifest.tournament) is not None:
            folders.setdefault((design, tuple(source.names.items())), []).append(str(source.folder))
    for (design, names), own in folders.items():
        # Another run may have played some of these seatings on other tasks or with no exposure, and would not compare.
        records = {each.key: each for each in (*runs.copies, *runs.records) if each.row["run"] in own}
        yield LoadedTournament(own[0], standings_of(design, frames_of(records.values(), {})), dict(names))
