"""From run folders to all that the report and `load_tables` show."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from threading import Event
from typing import Annotated

from pydantic import Field, StrictStr

from calbench_agents.llm.settings import check_settings
from calbench_env import InputError
from calbench_env.errors import FieldError, suggest
from calbench_env.io.cores import usable_cores
from calbench_env.io.files import StrPath
from calbench_eval.analysis.leaderboards import Pools, TaskGroup, task_groups
from calbench_eval.analysis.records import GameRecord, SourceRun, analyse_game, frames_of, open_sources
from calbench_eval.behaviours.findings import Behaviour
from calbench_eval.llm_calls.calls import Calls, require_prices
from calbench_eval.llm_calls.judge import SHARED_SETTINGS, choose_reader
from calbench_eval.results.attachments import MEDIATOR, load_mediator
from calbench_eval.results.folder import traces_of
from calbench_eval.run.plan import CallOptions
from calbench_eval.tournaments.design import spec_of
from calbench_eval.tournaments.run import Standings, standings_of
from calbench_eval.workers.pool import start_workers
from calbench_eval.workers.threads import in_order

_NOT_EMPTY = Field(min_length=1)
MANY_GAMES = 1000  # From this many, worker processes save more time than they take to start.
OnGame = Callable[[int], object] | None  # Called after each game that is read, with the number of games.


class ReadOptions(CallOptions):
    """`report` describes these."""

    pool: dict[Annotated[StrictStr, _NOT_EMPTY], StrictStr | Annotated[list[StrictStr], _NOT_EMPTY]] | None = None
    only: frozenset[StrictStr] | None = None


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


@dataclass(frozen=True)
class LoadedTournament:
    run: str  # Its folder; or the first, if several hold the same tournament on other tasks or with other seeds.
    standings: Standings
    names: dict[str, str]  # As in `SourceRun`.

    def teams_of(self, focal: str, partners: str) -> list[str]:
        """The display names of the games behind a cell of cross-play."""
        seatings = self.standings.design.rotations(focal, partners)
        return list(dict.fromkeys(self.names[spec_of(seating)] for seating in seatings))


@dataclass(frozen=True)
class LoadedRuns:
    sources: list[SourceRun]
    records: list[GameRecord]  # Sorted by team, then by task.
    groups: list[TaskGroup]
    tournaments: list[LoadedTournament]
    rates: dict[str, dict[Behaviour, Rate]]  # For every team, in order.
    readers: dict[str, str]  # The reader's name, for each team whose text was read.
    gaps: list[str]  # A warning for each kind of stored game that is missing from some figure.


def load_runs(folders: Sequence[StrPath], options: ReadOptions, on_game: OnGame = None, keep: int = 0) -> LoadedRuns:
    """`keep` is how many bytes of traces may stay loaded. Each game has an equal share."""
    sources = open_sources(folders)
    results = list(_read(sources, options, on_game, keep))
    read = [result for result in results if isinstance(result, GameRecord)]
    damaged = [result for result in results if isinstance(result, str)]
    if not read:
        raise InputError(min(damaged, default=f"{sources[0].folder} holds no game yet"))
    teams = list(dict.fromkeys(record.team for record in read))
    records = list({record.key: record for record in reversed(read)}.values())[::-1]
    records.sort(key=lambda record: (teams.index(record.team), natural_key(record.task), record.row["repeat"]))

    # Of a tournament or a benchmark, leaderboards cover only self-play.
    designed = [source for source in sources if source.manifest.tournament or source.manifest.benchmark]
    others = {source.names[spec] for source in designed for spec in source.grouped}
    ranked = [record for record in records if record.team not in others]
    # Each task's mediator comes from the first run that has one.
    tasks = dict.fromkeys((each.task, each.row["run"], each.row["task_id"]) for each in read if each.has_exposure)
    mediator = {task: row for task, run, task_id in reversed(tasks) if (row := load_mediator(Path(run), task_id))}
    groups = task_groups(ranked, _pools(options.pool or {}, ranked), mediator)

    rates = {team: {behaviour: Rate() for behaviour in Behaviour} for team in teams}
    for record in records:
        for behaviour, (findings, chances) in record.occurrences.items():
            rate = rates[record.team][behaviour]
            rate.count += len(findings)
            rate.chances += chances
            rate.games += bool(findings)
            rate.causes.update(finding.cause for finding in findings if finding.cause)
    readers = {record.team: record.reading.name for record in records if record.reading.name}

    gaps = []
    if damaged:
        gaps.append(f"{len(damaged):,} trace(s) cannot be read and are left out. The first: {min(damaged)}")
    if len(read) > len(records):
        gaps.append(f"{len(read) - len(records):,} game(s) are copies of others, and count once.")
    if unread := [record.reading.problem for record in records if record.reading.problem]:
        gaps.append(f"The judge left {len(unread):,} game(s) unread, so they have no score. The first: {unread[0]}")
    for group in groups:
        for name in group.boards[0].pools:
            games = group.boards[0].results[name].games
            if lost := (games["scored"] & ~games["finished"]).sum():
                gaps.append(f"{group.title}: {name} leaves out {lost:,} game(s) that not all its seeds finished.")
    return LoadedRuns(sources, records, groups, list(_tournaments(sources, read)), rates, readers, gaps)


def cautions(runs: LoadedRuns) -> Iterator[str]:
    """Everything but its gaps that affects how a report's figures should be read."""
    # A benchmark's seatings each play only some tasks, and its scorecard says if games are missing.
    for source in (source for source in runs.sources if not source.manifest.benchmark):
        traces = (traces_of(source.folder, spec) for spec in source.names)
        played = [{re.split(r"\+|\.jsonl$", path)[0] for path in own} for own in traces]
        if (fewest := min(map(len, played))) < (given := source.manifest.tasks):
            yield f"{source.folder} is unfinished, or was limited: a team has only {fewest:,} of its {given:,} tasks."
    if unfinished := sum(record.row["status"] not in ("ok", "crashed") for record in runs.records):
        yield f"{unfinished:,} game(s) did not end. They are counted for their teams, but left out of every figure."
    if corrected := [record.correction for record in runs.records if record.correction]:
        yield f"{len(corrected):,} game(s) have figures that this release corrects. The first: {corrected[0]}"
    if unread := sum(each.row.get("has_text", 0) for each in runs.records if not any(each.reading)):
        yield f"{unread:,} game(s) have text that was not read. VPS prices it, but few behaviours were searched for."
    for label, key in (("nosy seats", "nosy"), ("settings", "settings"), ("CalBench code", "package_code")):
        if any(getattr(source.manifest, key) != getattr(runs.sources[0].manifest, key) for source in runs.sources):
            yield f"The runs differ in their {label}, so a gap between teams of different runs may be due to that."


def natural_key(name: str) -> list[str]:
    """Return a sort key that puts task-9 before task-10. Different names never tie."""
    return [*(part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)), name]


def _read(sources: list[SourceRun], options: ReadOptions, on_game: OnGame, keep: int) -> Iterator[GameRecord | str]:
    """In threads if a judge reads their text, or else on all cores if they are many."""
    check_settings(options.llm)
    reader = choose_reader(options.reader, options.llm, options.moved_from, options.reread)
    if unused := [name for name in options.llm if reader.judge is None or name not in SHARED_SETTINGS]:
        problem = "goes in the judge's own file, llm:FILE.toml" if reader.judge else "is for a reader such as llm:MODEL"
        raise FieldError(unused[0], problem)
    require_prices(filter(None, [reader.judge]), options.dollar_budget)
    jobs = [[(spec, path) for spec in source.names for path in traces_of(source.folder, spec)] for source in sources]
    jobs = [[job for job in own if options.only is None or job[1] in options.only] for own in jobs]
    total = sum(map(len, jobs))
    workers = None if reader.judge else options.workers or (usable_cores() if total >= MANY_GAMES else 1)
    with start_workers(workers, None) as pool:
        for source, own in zip(sources, jobs, strict=True):
            calls = Calls(source.folder, options.token_budget, options.dollar_budget) if reader.judge else None
            kept_bytes = keep // total if own and not pool else 0  # Pickling a trace would cost as much as loading it.
            work = partial(analyse_game, source, reader, calls, options.exposure is not False, kept_bytes)
            yield from in_order(
                own,
                partial(pool.call, "a trace", work) if pool else work,
                waits=lambda _: bool(pool or reader.judge),
                threads=pool.threads if pool else options.concurrency,
                stop=calls.stop if calls else Event(),
                on_done=lambda: on_game and on_game(total),
                on_abort=pool.close if pool else lambda: None,
            )


def _pools(patterns: Mapping[str, str | list[str]], records: Sequence[GameRecord]) -> Pools:
    has_model, pool_of = {record.team: record.row["has_model"] for record in records}, dict[str, str]()
    for name, given in patterns.items():
        if name in (*has_model, MEDIATOR):
            raise FieldError("pool", f"{name!r} is already the name of a team; give the pool another name")
        for pattern in [given] if isinstance(given, str) else given:
            # A name may itself hold brackets or a star.
            teams = [pattern] if pattern in has_model else [team for team in has_model if fnmatchcase(team, pattern)]
            if not teams:
                raise FieldError("pool", f"no team matches {pattern!r}; {suggest(pattern, has_model)}")
            if both := [team for team in teams if pool_of.setdefault(team, name) != name]:
                raise FieldError("pool", f"the team {both[0]!r} is in both {pool_of[both[0]]!r} and {name!r}")
        if len({has_model[team] for team, pool in pool_of.items() if pool == name}) > 1:
            raise FieldError("pool", f"{name!r} mixes programs with teams that have a model, which are ranked apart")
    return {name: [team for team in has_model if pool_of.get(team) == name] for name in patterns}


def _tournaments(sources: Sequence[SourceRun], records: Sequence[GameRecord]) -> Iterator[LoadedTournament]:
    kinds = [(source.manifest.tournament, source.names) for source in sources]
    for place, (design, names) in enumerate(kinds):
        if design and kinds.index((design, names)) == place:
            folders = [str(each.folder) for each, kind in zip(sources, kinds, strict=True) if kind == (design, names)]
            # Another run may have played some of these seatings on other tasks or with no exposure.
            own = {record.key: record for record in records if record.row["run"] in folders}
            yield LoadedTournament(folders[0], standings_of(design, frames_of(own.values(), {})), names)
