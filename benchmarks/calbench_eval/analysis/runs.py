"""Loads and analyses every game in one or more run folders."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Event
from typing import Annotated

from pydantic import Field, StrictStr, field_validator

from calbench_agents.llm.settings import check_settings
from calbench_env import InputError
from calbench_env.errors import FieldError
from calbench_env.io.cores import usable_cores
from calbench_env.io.files import StrPath
from calbench_eval.analysis.records import GameRecord, StoredGame, analyse_game
from calbench_eval.analysis.source_runs import SourceRun, open_sources
from calbench_eval.llm_calls.calls import Calls, require_prices
from calbench_eval.readers.choice import SHARED_SETTINGS, Reader, choose_reader
from calbench_eval.results.attachments import load_mediator
from calbench_eval.results.folder import traces_of
from calbench_eval.results.rows import Row
from calbench_eval.run.plan import CallOptions
from calbench_eval.workers.ordered import in_order
from calbench_eval.workers.start import start_workers

_Name = Annotated[StrictStr, Field(pattern=r"\S")]
_Patterns = Annotated[list[StrictStr], Field(min_length=1)]
MANY_GAMES = 1000
"""From this many games, worker processes save more time than they take to start."""


class ReadOptions(CallOptions):
    pool: dict[_Name, _Patterns] = Field(default_factory=dict)
    """For each pool's name, one or more patterns over the names of teams."""
    only: frozenset[StrictStr] | None = None
    """The games to read, by the paths of their traces within a folder. None stands for all."""

    @field_validator("pool", mode="before")
    @classmethod
    def _as_lists(cls, pool: object) -> object:
        if isinstance(pool, Mapping):
            return {name: [given] if isinstance(given, str) else given for name, given in pool.items()}
        return {} if pool is None else pool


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
    folders: Sequence[StrPath], options: ReadOptions, on_game: Callable[[int], object] | None = None
) -> LoadedRuns:
    """`on_game` is called after each game with the total number of games."""
    sources, reader, results = open_sources(folders), _reader(options), list[GameRecord | str]()
    jobs = [list(_stored_games(source, options)) for source in sources]
    for own in filter(None, jobs):
        results += _analyse_run(own, reader, options, lambda: on_game and on_game(sum(map(len, jobs))))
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
    # Each task's mediator comes from the first run that has one.
    tasks = dict.fromkeys(
        (each.task, each.row["run"], each.row["task_id"]) for each in read if options.exposure is not False
    )
    mediator = {task: row for task, run, task_id in reversed(tasks) if (row := load_mediator(Path(run), task_id))}
    return LoadedRuns(sources, teams, records, damaged, copies, mediator)


def natural_key(name: str) -> list[str]:
    """Return a sort key that puts task-9 before task-10. Different names never tie."""
    return [*(part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)), name]


def _stored_games(source: SourceRun, options: ReadOptions) -> Iterator[StoredGame]:
    root, grouped = source.folder.absolute(), source.grouped
    shared = source.manifest.model_dump(include={"seed", "settings", "nosy", "labels"})
    for spec, name in source.names.items():
        manifest = shared | {"teams": [spec], "models": {spec: (source.manifest.models or {}).get(spec, {})}}
        origin = manifest, source.folder, root, spec, name, spec in grouped, options.exposure is not False
        for trace in traces_of(source.folder, spec):
            if options.only is None or trace in options.only:
                yield StoredGame(*origin, trace)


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
) -> list[GameRecord | str]:
    """Analyse one run's games: in threads if an LLM judge reads them, or else on all cores if the run is large."""
    calls = Calls(jobs[0].root, options.token_budget, options.dollar_budget) if reader.judge else None
    workers = options.workers or (usable_cores() if len(jobs) >= MANY_GAMES else 1)
    with start_workers(None if calls else workers, None) as pool:
        work = partial(analyse_game, reader, calls)
        analysed = in_order(
            jobs,
            partial(pool.call, "a trace", work) if pool else work,
            waits=lambda _: bool(pool or calls),
            threads=pool.threads if pool else options.concurrency,
            stop=calls.stop if calls else Event(),
            on_done=on_done,
            on_abort=pool.close if pool else lambda: None,
        )
        return list(analysed)
