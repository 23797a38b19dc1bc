"""Warnings and notes about the games behind a report's figures."""

from collections.abc import Iterator, Sequence

from calbench_eval.analysis.leaderboards import Pools, TaskGroup
from calbench_eval.analysis.runs import LoadedRuns
from calbench_eval.results.folder import traces_of


def gaps(runs: LoadedRuns, groups: Sequence[TaskGroup], pools: Pools) -> Iterator[str]:
    """Describe the stored games that are missing from at least one figure."""
    if runs.damaged:
        yield f"{len(runs.damaged):,} trace(s) cannot be read and are left out. The first: {runs.damaged[0]}"
    if runs.copies:
        yield f"{len(runs.copies):,} game(s) are copies of others, and count once."
    if unread := [record.reading.problem for record in runs.records if record.reading.problem]:
        yield f"The judge left the text of {len(unread)} game(s) unread, so they have no score. The first: {unread[0]}"
    for group in groups:
        for name, seeds in group.boards[0].pools.items():
            if len(seeds) < len(pools[name]):
                yield f"{group.title}: only {len(seeds)} of the {len(pools[name])} seeds of {name} played these tasks."
            games = group.boards[0].results[name].games
            if lost := (games["scored"] & ~games["finished"]).sum():
                yield f"{group.title}: {name} leaves out {lost:,} game(s), on tasks that not all its seeds finished."


def cautions(runs: LoadedRuns) -> Iterator[str]:
    """Describe everything else that affects how the figures should be read."""
    for source in runs.sources:
        traces, given = (traces_of(source.folder, spec) for spec in source.names), source.manifest.tasks.count
        if (
            fewest := min(len({path.partition("+")[0].removesuffix(".jsonl") for path in own}) for own in traces)
        ) < given:
            yield f"{source.folder} is unfinished, or was limited: a team has only {fewest:,} of its {given:,} tasks."
    if unfinished := sum(record.row["status"] not in ("ok", "crashed") for record in runs.records):
        yield f"{unfinished:,} game(s) did not end. They are counted for their teams, but left out of every figure."
    if bounded := sum(record.row.get("oracle_status") == "bound" for record in runs.records):
        yield f"The oracle ran out of time in {bounded:,} game(s). Where a figure has a *, it is a bound."
    if corrected := [record.correction for record in runs.records if record.correction]:
        yield f"{len(corrected):,} game(s) have figures that this release corrects. The first: {corrected[0]}"
    for team in runs.teams:
        games = [record.row for record in runs.records if record.team == team and record.scored]
        if 0 < (reflected := sum(game.get("reflection") is not None for game in games)) < len(games):
            yield f"{team} reflected in only {reflected:,} of its {len(games):,} game(s); the means are of those."
        if 0 < (lacking := sum(game.get("exposure") is None for game in games)) < len(games):
            yield f"{team} has no exposure in {lacking:,} of its {len(games):,} game(s), so it has no strict score."
    if unread := sum(record.scored and record.row["has_text"] and not record.reading.name for record in runs.records):
        searched = "VPS prices it, but they were searched only for leaked labels and failed meetings."
        yield f"{unread:,} game(s) have text that was not read. {searched}"
    for label, key in (("nosy seats", "nosy"), ("settings", "settings"), ("CalBench code", "package_code")):
        if any(getattr(source.manifest, key) != getattr(runs.sources[0].manifest, key) for source in runs.sources):
            yield f"The runs differ in their {label}, so a gap between teams of different runs may be due to that."
