"""`export`: writes a run's games as JSON Lines of chat messages."""

import json
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StrictBool, StrictStr

from calbench_env import InputError, load_trace, with_labels
from calbench_env.errors import FieldError, require_known, suggest
from calbench_env.io.files import StrPath, write_atomically
from calbench_env.io.json_files import read_records
from calbench_env.io.validation import Natural, Settings
from calbench_env.metrics.score import Scorer
from calbench_env.metrics.strict_score import strict_score
from calbench_env.text.prompts import Prompts
from calbench_env.text.settings import TextSettings
from calbench_env.text.template_check import load_prompts
from calbench_env.traces.files import Trace
from calbench_eval.analysis.runs import natural_key
from calbench_eval.analysis.source_runs import SourceRun, open_sources
from calbench_eval.exporting.chats import chats_of
from calbench_eval.results.attachments import EXPOSURE
from calbench_eval.results.folder import traces_of
from calbench_eval.results.trace_checks import check_trace

_TOO_LOW = "score too low"
_ONE_OR_MORE = BeforeValidator(lambda value: [value] if isinstance(value, str | int) else value)


class ExportOptions(Settings):
    team: Annotated[tuple[StrictStr, ...], _ONE_OR_MORE] = ()
    seat: Annotated[tuple[Natural, ...], _ONE_OR_MORE] = ()
    min_score: Annotated[float, Field(le=0, strict=True)] | None = None
    min_strict_score: Annotated[float, Field(le=0, strict=True)] | None = None
    labels: StrictBool | None = None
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
    A model's seat keeps each setting of its prompts that is not given.
    """
    require_known(settings, [*ExportOptions.model_fields, *TextSettings.model_fields])
    text = {name: settings.pop(name) for name in TextSettings.model_fields if name in settings}
    writer = _Writer(options := ExportOptions(**settings), text)
    if (file := Path(out)).is_dir():
        raise FieldError("out", f"{file} is a folder, not a file")
    if file.exists() and not options.force:
        raise FieldError("out", f"{file} exists; use force to replace it")
    games = _chosen_games(open_sources(folders), options.team)
    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, writer.lines(games))
    for problem, own in writer.left_out.items():
        if problem != _TOO_LOW:
            warnings.warn(f"{len(own):,} game(s) {problem}, and are left out. The first: {own[0]}", stacklevel=2)
    return Export(file, writer.games, writer.chats, len(writer.left_out[_TOO_LOW]))


def _chosen_games(sources: Sequence[SourceRun], patterns: Sequence[str]) -> list[tuple[SourceRun, str]]:
    """A pattern matches a team's SPEC, or the name under which a report shows it."""
    shown = {name for source in sources for name in source.names.values()}
    known, chosen = shown.union(*(source.names for source in sources)), set()
    for pattern in patterns or ["*"]:
        if not (matches := {name for name in known if name == pattern or fnmatchcase(name, pattern)}):
            raise FieldError("team", f"no team matches {pattern!r}; {suggest(pattern, shown)}")
        chosen |= matches
    return [
        (source, trace)
        for source in sources
        for spec, name in source.names.items()
        if spec in chosen or name in chosen
        for trace in sorted(traces_of(source.folder, spec), key=lambda path: natural_key(path.removesuffix(".jsonl")))
    ]


class _Writer:
    def __init__(self, options: ExportOptions, text: Mapping[str, Any]) -> None:
        load_prompts(TextSettings(**text))  # A mistake in the given settings is an error, not a game left out.
        self.games = self.chats = 0
        self.left_out = defaultdict[str, list[str]](list)
        self._options, self._text, self._load_prompts = options, text, cache(load_prompts)

    def lines(self, games: Iterable[tuple[SourceRun, str]]) -> Iterator[bytes]:
        """It raises if there is no line, so that no empty file takes the place of an earlier one."""
        for source, path in games:
            if chats := self._chats(source, path):
                self.games, self.chats = self.games + 1, self.chats + len(chats)
                # ASCII, since some readers take other line separators in a text for the end of the record.
                yield from (json.dumps(chat).encode() + b"\n" for chat in chats)
        if not self.chats:
            reasons = [f"{len(own):,} game(s) {problem} ({own[0]})" for problem, own in self.left_out.items()]
            raise InputError(f"nothing to export: {'; '.join(reasons) or 'no chosen seat had a turn in any game'}")

    def _chats(self, source: SourceRun, path: str) -> list[dict[str, Any]]:
        options, file = self._options, source.folder / path
        try:
            trace = load_trace(file)
            metrics = check_trace(source.manifest.model_dump(), source.folder, path).result.metrics
        except InputError as error:
            return self._leave_out("cannot be read", error)
        if metrics is None or trace.stored.error is not None:
            return self._leave_out("did not end", file)
        scenario = trace.game.scenario
        measured, scorer = EXPOSURE.load(source.folder, path), Scorer(scenario, trace.settings.weights)
        strict = strict_score(metrics, measured.exposure, scorer) if measured and measured.exposure else None
        for score, least in ((strict, options.min_strict_score), (metrics.score, options.min_score)):
            if least is not None and (score is None or score < least):
                return self._leave_out("have no exposure, so no strict score" if score is None else _TOO_LOW, file)
        labels = not trace.models if options.labels is None else options.labels
        try:
            chats = chats_of(trace, with_labels(scenario) if labels else scenario, self._prompts(trace, file))
        except InputError as error:
            return self._leave_out("cannot be written as such replies", f"{file}: {error}")
        lines = []
        for seat, messages in chats.items():
            if not options.seat or seat in options.seat:
                about = {"team": trace.team, "task_id": scenario.task_id, "repeat": trace.repeat, "agent": seat}
                about |= {"policy": trace.policies[seat], "score": metrics.score, "score_strict": strict}
                lines.append({"messages": messages} | (about if options.metadata else {}))
        return lines

    def _prompts(self, trace: Trace, file: Path) -> list[Prompts]:
        """A model's seat has the settings that it played with, and a scripted teammate the same version of prompts."""
        models, prompts = next(read_records(file))[1].get("models", {}), []
        for seat in range(trace.game.scenario.num_agents):
            model = models.get(str(seat), {})
            own = {name: model[name] for name in TextSettings.model_fields if name in model}
            if versions := trace.prompt_versions:
                own["prompt_version"] = versions.get(seat, versions[min(versions)])
            prompts.append(self._load_prompts(TextSettings(**{**own, **self._text}), trace.settings.weights))
        return prompts

    def _leave_out(self, problem: str, detail: object) -> list[dict[str, Any]]:
        self.left_out[problem].append(str(detail))
        return []
