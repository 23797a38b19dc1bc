"""Loads and analyses every game in one or more run folders."""

import re
from collections.abc import Callable, Collection, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from calbench_agents.llm.settings import check_settings
from calbench_env import InputError
from calbench_env.errors import FieldError
from calbench_env.io.cores import usable_cores
from calbench_env.io.files import StrPath
from calbench_eval.analysis.records import GameRecord, StoredGame, analyse_game
from calbench_eval.analysis.source_runs import SourceRun, open_sources
from calbench_eval.llm_calls.journal import journals
from calbench_eval.llm_calls.usage import UsageTracker, require_prices
from calbench_eval.readers.choice import SHARED_SETTINGS, Reader, choose_reader
from calbench_eval.results.attachments import load_mediator
from calbench_eval.results.folder import traces_of
from calbench_eval.results.rows import Row
from calbench_eval.run.plan import CallOptions
from calbench_eval.workers.ordered import in_order
from calbench_eval.workers.start import start_workers

MANY_GAMES = 1000
"""From this many games, worker processes save more time than they take to start."""


@dataclass(frozen=True)
class LoadedRuns:
    sources: list[SourceRun]
    teams: list[str]
    records: list[GameRecord]
    """Sorted by team, then by task."""
    damaged: list[str]
    """An error message for each trace that could not be read."""
    copies: list[GameRecord]
    """The games skipped as byte-for-byte duplicates of others."""
    mediator: dict[str, Row]
    """The mediator's figures, by `GameRecord.task`."""

    @property
    def ranked_records(self) -> list[GameRecord]:
        """The games that leaderboards cover. Of a tournament, only self-play: the rest has its own tables."""
        others = {each.names[spec] for each in self.sources if each.manifest.tournament for spec in each.grouped}
        return [record for record in self.records if record.team not in others]

    @property
    def readers(self) -> list[str]:
        """The names of the readers that read any text."""
        return sorted({record.reading.name for record in self.records if record.reading.name})


def load_runs(
    folders: Sequence[StrPath],
    options: CallOptions,
    on_game: Callable[[int], object] = lambda games: None,
    only: Collection[str] | None = None,
) -> LoadedRuns:
    """`on_game` is called after each game with the number of games. `only` has the paths of the traces to read."""
    sources, reader, results = open_sources(folders), _reader(options), list[GameRecord | str]()
    jobs = [_stored_games(source, options.exposure is not False, only) for source in sources]
    for own in filter(None, jobs):
        with closing(_analyse_run(own, reader, options, partial(on_game, sum(map(len, jobs))))) as analysed:
            results += analysed
    read = [result for result in results if isinstance(result, GameRecord)]
    firsts = {record.key: record for record in reversed(read)}
    records = list(firsts.values())[::-1]
    damaged = sorted(result for result in results if isinstance(result, str))
    if not records:
        raise InputError(damaged[0] if damaged else f"{sources[0].folder} holds no game yet")
    played = {record.team for record in records}
    teams = list(dict.fromkeys(name for source in sources for name in source.names.values() if name in played))
    places = {team: place for place, team in enumerate(teams)}
    records.sort(key=lambda record: (places[record.team], natural_key(record.task), record.row["repeat"]))
    copies = [each for each in read if firsts[each.key] is not each]
    mediator = {} if options.exposure is False else _mediator(read)
    return LoadedRuns(sources, teams, records, damaged, copies, mediator)


def natural_key(name: str) -> list[str]:
    """Return a sort key that puts task-9 before task-10. Different names never tie."""
    return [*(part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)), name]


def _mediator(records: Sequence[GameRecord]) -> dict[str, Row]:
    """Each task's row comes from the first run that has one."""
    places = dict.fromkeys((each.task, each.row["run"], each.row["task_id"]) for each in records)
    return {task: row for task, run, task_id in reversed(places) if (row := load_mediator(Path(run), task_id))}


def _stored_games(source: SourceRun, with_exposure: bool, only: Collection[str] | None) -> list[StoredGame]:
    root, grouped, games = source.folder.absolute(), source.grouped, list[StoredGame]()
    shared = source.manifest.model_dump(include={"seed", "settings", "nosy", "labels"})
    for spec, name in source.names.items():
        manifest = shared | {"teams": [spec], "models": {spec: (source.manifest.models or {}).get(spec, {})}}
        origin = manifest, source.folder, root, spec, name, spec in grouped, with_exposure
        games += (
            StoredGame(*origin, trace) for trace in traces_of(source.folder, spec) if only is None or trace in only
        )
    return games


def _reader(options: CallOptions) -> Reader:
    check_settings(options.llm)
    reader = choose_reader(options.reader, options.llm, options.moved_from, options.reread)
    if unused := [name for name in options.llm if reader.judge is None or name not in SHARED_SETTINGS]:
        problem = "goes in the judge's own file, llm:FILE.toml" if reader.judge else "is for a reader such as llm:MODEL"
        raise FieldError(unused[0], problem)
    require_prices(filter(None, [reader.judge]), options.dollar_budget)
    return reader


def _analyse_run(
    jobs: Sequence[StoredGame], reader: Reader, options: CallOptions, on_done: Callable[[], object]
) -> Generator[GameRecord | str, None, None]:
    """Analyse one run's games: in threads if an LLM judge reads them, or else on all cores if the run is large."""
    earlier = journals(jobs[0].root) if reader.judge else ()
    tracker = UsageTracker(earlier, options.token_budget, dollar_budget=options.dollar_budget)
    workers = options.workers or (usable_cores() if len(jobs) >= MANY_GAMES else 1)
    with start_workers(None if reader.judge else workers, None) as pool:
        yield from in_order(
            jobs,
            partial(pool.call, "a trace", _analyse_in_worker, reader)
            if pool
            else partial(analyse_game, reader, tracker),
            waits=lambda _: pool is not None or reader.judge is not None,
            threads=pool.threads if pool else options.concurrency,
            stop=tracker.stop,
            on_done=on_done,
            on_abort=pool.close if pool else lambda: None,
        )


def _analyse_in_worker(reader: Reader, job: StoredGame) -> GameRecord | str:
    return analyse_game(reader, UsageTracker((), None), job)
