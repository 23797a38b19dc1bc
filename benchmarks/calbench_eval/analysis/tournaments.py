"""The cross-play and ratings of the tournaments among a report's runs, computed from their traces."""

from typing import NamedTuple

from calbench_eval.analysis.runs import LoadedRuns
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
    found: dict[tuple[Design, tuple[str, ...]], LoadedTournament] = {}
    for source in runs.sources:
        design, names = source.manifest.tournament, source.names
        if design is None or (key := (design, tuple(names.values()))) in found:
            continue
        records = [record for record in runs.records if names.get(record.spec) == record.team]
        # Another run may have played one of these policies alone on other tasks, which would not compare.
        grouped, folder = source.grouped, str(source.folder)
        tasks = {record.task for record in records if record.spec in grouped or record.row["run"] == folder}
        builder = StandingsBuilder(design)
        for record in records:
            if record.task in tasks:
                builder.add(record.spec, record.task, record.row, record.rows["agents.csv"])
        found[key] = LoadedTournament(folder, builder.standings(), names)
    return list(found.values())
