"""The cross-play and ratings of the tournaments among a report's runs, computed from their traces."""

from typing import NamedTuple

from calbench_eval.analysis.runs import LoadedRuns
from calbench_eval.analysis.source_runs import SourceRun
from calbench_eval.tournaments.design import Design, spec_of
from calbench_eval.tournaments.standings import Standings, StandingsBuilder


class LoadedTournament(NamedTuple):
    run: str
    """Its folder; or the first, if several hold the same tournament on other tasks or with other seeds."""
    standings: Standings
    names: dict[str, str]
    """The display name for each seating's SPEC."""

    def teams_of(self, focal: str, partners: str) -> list[str]:
        """The display names of the games behind a cell of cross-play."""
        return list(
            dict.fromkeys(self.names[spec_of(each)] for each in self.standings.design.rotations(focal, partners))
        )


def tournaments_of(runs: LoadedRuns) -> list[LoadedTournament]:
    sources: dict[tuple[Design, tuple[str, ...]], list[SourceRun]] = {}
    for source in runs.sources:
        if (design := source.manifest.tournament) is not None:
            sources.setdefault((design, tuple(source.names.values())), []).append(source)
    found = []
    for (design, _), own in sources.items():
        # Another run may have played some of these seatings on other tasks or with no exposure, and would not compare.
        folders, seen = {str(source.folder) for source in own}, set[str]()
        builder = StandingsBuilder(design)
        for record in (*runs.records, *runs.copies):
            if record.row["run"] in folders and record.key not in seen:
                seen.add(record.key)
                builder.add(record.spec, record.task, record.row, record.rows["agents.csv"])
        found.append(LoadedTournament(str(own[0].folder), builder.standings(), own[0].names))
    return found
