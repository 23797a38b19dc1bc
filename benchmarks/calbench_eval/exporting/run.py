"""`export`: writes a run's games as JSON Lines of chat messages."""

import json
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from math import inf
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StrictBool, StrictStr

from calbench_env import InputError, load_trace, with_labels
from calbench_env.errors import FieldError, require_known, suggest
from calbench_env.io.files import StrPath, write_atomically
from calbench_env.io.validation import Natural, Settings
from calbench_env.metrics.score import Scorer
from calbench_env.metrics.strict_score import strict_score
from calbench_env.text.settings import TextSettings
from calbench_env.text.template_check import load_prompts
from calbench_env.traces.files import Trace
from calbench_eval.analysis.runs import natural_key
from calbench_eval.analysis.source_runs import SourceRun, open_sources
from calbench_eval.exporting.chats import chats_of
from calbench_eval.results.attachments import EXPOSURE
from calbench_eval.results.folder import traces_of
from calbench_eval.results.trace_checks import check_trace

_ONE_OR_MORE = BeforeValidator(lambda value: [value] if isinstance(value, str | int) else value)


class ExportOptions(Settings):
    team: Annotated[tuple[StrictStr, ...], _ONE_OR_MORE] = ()
    seat: Annotated[tuple[Natural, ...], _ONE_OR_MORE] = ()
    min_score: Annotated[float, Field(le=0, strict=True)] | None = None
    min_strict_score: Annotated[float, Field(le=0, strict=True)] | None = None
    labels: StrictBool = True
    metadata: StrictBool = False
    force: StrictBool = False


@dataclass(frozen=True)
class Export:
    """What `export` wrote."""

    file: Path
    games: int
    chats: int
    below_score: int
    """Games that were left out for their score."""


def export(*folders: StrPath, out: StrPath, **settings: Any) -> Export:
    """Write the games of one or more runs as chats, one line for each seat that had a turn, as `calbench export` does.

    `settings` are `team` (a name or a pattern, or a list of them), `seat`, `min_score`, `min_strict_score`, `labels`,
    `metadata` and `force`; and those of the prompts, such as `prompt_version`, and `statements=False` for plain words.
    """
    require_known(settings, [*ExportOptions.model_fields, *TextSettings.model_fields])
    options = ExportOptions(**{name: settings[name] for name in ExportOptions.model_fields if name in settings})
    text = TextSettings(**{name: settings[name] for name in TextSettings.model_fields if name in settings})
    if (file := Path(out)).is_dir():
        raise FieldError("out", f"{file} is a folder, not a file")
    if file.exists() and not options.force:
        raise FieldError("out", f"{file} exists; use force to replace it")
    sources = open_sources(folders)
    writer = _Writer(options, text, sources)
    games = _chosen_games(sources, options.team)
    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, writer.lines(games))
    for problem, own in writer.problems.items():
        warnings.warn(f"{len(own):,} game(s) {problem}, and are left out. The first: {own[0]}", stacklevel=2)
    return Export(file, writer.counts["games"], writer.counts["chats"], writer.counts["below"])


def _chosen_games(sources: Sequence[SourceRun], patterns: Sequence[str]) -> list[tuple[SourceRun, str]]:
    """A pattern matches a team's SPEC, or the name under which a report shows it."""
    teams = [(source, spec, name) for source in sources for spec, name in source.names.items()]

    def matches(pattern: str, *names: str) -> bool:
        return any(name == pattern or fnmatchcase(name, pattern) for name in names)

    for pattern in patterns:
        if not any(matches(pattern, spec, name) for _, spec, name in teams):
            known = dict.fromkeys(name for *_, name in teams)
            raise FieldError("team", f"no team matches {pattern!r}; {suggest(pattern, known)}")
    return [
        (source, trace)
        for source, spec, name in teams
        if not patterns or any(matches(pattern, spec, name) for pattern in patterns)
        for trace in sorted(traces_of(source.folder, spec), key=lambda path: natural_key(path.removesuffix(".jsonl")))
    ]


class _Writer:
    def __init__(self, options: ExportOptions, text: TextSettings, sources: Sequence[SourceRun]) -> None:
        self.counts = Counter[str]()
        self.problems: dict[str, list[str]] = {}
        self._options = options
        self._prompts = load_prompts(text, sources[0].manifest.settings.weights)
        self._manifests = {source.folder: source.manifest.model_dump() for source in sources}

    def lines(self, games: Iterable[tuple[SourceRun, str]]) -> Iterator[bytes]:
        """It raises if there is no line, so that no empty file takes the place of an earlier one."""
        for source, path in games:
            chats = list(self._chats(source.folder, path))
            self.counts.update(games=int(bool(chats)), chats=len(chats))
            # ASCII, since some readers take other line separators in a text for the end of the record.
            yield from (json.dumps(chat).encode() + b"\n" for chat in chats)
        if not self.counts["chats"]:
            reasons = [f"{len(own):,} game(s) {problem} ({own[0]})" for problem, own in self.problems.items()]
            reasons += [f"{self.counts['below']:,} game(s) score too low"] * bool(self.counts["below"])
            raise InputError(f"nothing to export: {'; '.join(reasons) or 'no chosen seat had a turn in any game'}")

    def _chats(self, folder: Path, path: str) -> Iterator[dict[str, Any]]:
        options = self._options
        try:
            trace = load_trace(folder / path)
            metrics = check_trace(self._manifests[folder], folder, path).result.metrics
        except InputError as error:
            self.problems.setdefault("cannot be read", []).append(str(error))
            return
        if metrics is None or trace.stored.error is not None:
            self.problems.setdefault("did not end", []).append(str(folder / path))
            return
        scenario = trace.game.scenario
        measured, scorer = EXPOSURE.load(folder, path), Scorer(scenario, trace.settings.weights)
        strict = strict_score(metrics, measured.exposure, scorer) if measured and measured.exposure else None
        if strict is None and options.min_strict_score is not None:
            self.problems.setdefault("have no exposure, so no strict score", []).append(str(folder / path))
            return
        if metrics.score < _least(options.min_score) or (strict or 0) < _least(options.min_strict_score):
            self.counts["below"] += 1
            return
        try:
            chats = chats_of(trace, with_labels(scenario) if options.labels else scenario, self._prompts)
        except InputError as error:
            self.problems.setdefault("cannot be written as such replies", []).append(f"{folder / path}: {error}")
            return
        for seat, messages in chats.items():
            if not options.seat or seat in options.seat:
                about = _origin(trace, seat) | {"score": metrics.score, "score_strict": strict}
                yield {"messages": messages} | (about if options.metadata else {})


def _least(bound: float | None) -> float:
    return -inf if bound is None else bound


def _origin(trace: Trace, seat: int) -> dict[str, Any]:
    game = {"team": trace.team, "task_id": trace.game.scenario.task_id, "repeat": trace.repeat}
    return game | {"agent": seat, "policy": trace.policies[seat]}
