"""`export`: plays a run's games again in words, and writes each seat's chat as a line of JSON."""

import json
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StrictBool, StrictStr

from calbench_env import Cost, InputError, Score, Send, Turn, View, load_trace, with_labels
from calbench_env.errors import FieldError, require_known, suggest
from calbench_env.io.files import StrPath, read_records, write_atomically
from calbench_env.io.validation import Natural, Settings
from calbench_env.metrics.score import Scorer, Weights, strict_score
from calbench_env.rules.game import Game, play_to_end
from calbench_env.settings import TextSettings
from calbench_env.text.exchanges import Completion, by_turn
from calbench_env.text.prompts import Conversation, Prompts, load_prompts
from calbench_env.text.replies import parse_reply, write_reply
from calbench_env.traces.files import Trace
from calbench_eval.analysis.records import SourceRun, open_sources
from calbench_eval.analysis.runs import natural_key
from calbench_eval.results.attachments import EXPOSURE
from calbench_eval.results.folder import check_trace, traces_of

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
    options, file = ExportOptions(**settings), Path(out)
    if file.is_dir():
        raise FieldError("out", f"{file} is a folder, not a file")
    if file.exists() and not options.force:
        raise FieldError("out", f"{file} exists; use force to replace it")
    prompts_for = cache(lambda own, weights: load_prompts(TextSettings(**own.model_dump() | text), weights))
    prompts_for(TextSettings(), Weights())  # A mistake in the given settings is an error, not a game left out.
    games = _chosen_games(open_sources(folders), options.team)
    written, left_out = list[int](), defaultdict[str, list[str]](list)

    def lines() -> Iterator[bytes]:
        for source, path in games:
            try:
                chats = _chats(source, path, options, prompts_for)
            except _LeftOutError as error:
                problem, detail = error.args
                left_out[problem].append(str(detail))
                continue
            written.append(len(chats))
            # ASCII, since some readers take other line separators in a text for the end of the record.
            yield from (json.dumps(chat).encode() + b"\n" for chat in chats)
        if not any(written):  # Raising here keeps an empty file from taking the place of an earlier one.
            reasons = [f"{len(own):,} game(s) {problem} ({own[0]})" for problem, own in left_out.items()]
            raise InputError(f"nothing to export: {'; '.join(reasons) or 'no chosen seat had a turn in any game'}")

    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, lines())
    below_score = len(left_out.pop(_TOO_LOW, ()))
    for problem, own in left_out.items():
        warnings.warn(f"{len(own):,} game(s) {problem}, and are left out. The first: {own[0]}", stacklevel=2)
    return Export(file, sum(map(bool, written)), sum(written), below_score)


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


class _LeftOutError(Exception):
    """Its arguments are why a game is left out, and which game it is."""


def _chats(
    source: SourceRun, path: str, options: ExportOptions, prompts_for: Callable[[TextSettings, Weights], Prompts]
) -> list[dict[str, Any]]:
    file = source.folder / path
    try:
        trace = load_trace(file)
        metrics = check_trace(source.manifest.model_dump(), source.folder, path).result.metrics
    except InputError as error:
        raise _LeftOutError("cannot be read", error) from None
    if metrics is None or trace.stored.error is not None:
        raise _LeftOutError("did not end", file)
    scenario, weights = trace.game.scenario, trace.settings.weights
    measured, scorer = EXPOSURE.load(source.folder, path), Scorer(scenario, weights)
    strict = strict_score(metrics, measured.exposure, scorer) if measured and measured.exposure else None
    for score, least in ((strict, options.min_strict_score), (metrics.score, options.min_score)):
        if least is not None and (score is None or score < least):
            raise _LeftOutError("have no exposure, so no strict score" if score is None else _TOO_LOW, file)

    labels = not trace.models if options.labels is None else options.labels
    game = Game(with_labels(scenario) if labels else scenario, trace.settings.rules)
    try:
        seats = [_Seat(trace, seat, prompts_for(own, weights)) for seat, own in enumerate(_settings(trace, file))]
        play_to_end(game, seats)
        if rejections := [each.rejection for record in game.rounds for each in record.attempts if each.rejection]:
            raise InputError(f"a turn would be rejected: {rejections[0]}")
    except InputError as error:
        raise _LeftOutError("cannot be written as such replies", f"{file}: {error}") from None
    lines = []
    for seat, conversation in enumerate(seats):
        if conversation.exchanges and (not options.seat or seat in options.seat):
            about = {"team": trace.team, "task_id": scenario.task_id, "repeat": trace.repeat, "agent": seat}
            about |= {"policy": trace.policies[seat], "score": metrics.score, "score_strict": strict}
            lines.append({"messages": conversation.history()} | (about if options.metadata else {}))
    return lines


def _settings(trace: Trace, file: Path) -> Iterator[TextSettings]:
    """A model's seat has the settings that it played with, and a scripted teammate the same version of prompts."""
    models = next(read_records(file))[1].get("models", {})
    for seat in range(trace.game.scenario.num_agents):
        own = {name: value for name, value in models.get(str(seat), {}).items() if name in TextSettings.model_fields}
        if versions := trace.prompt_versions:
            own["prompt_version"] = versions.get(seat, versions[min(versions)])
        yield TextSettings(**own)


class _Seat(Conversation):
    """Plays a seat's stored turns as replies. Rejected attempts are left out, and a forfeited turn is a pass."""

    def __init__(self, trace: Trace, seat: int, prompts: Prompts) -> None:
        super().__init__(prompts, seat == trace.nosy)
        self._rounds, self._stored = trace.game.rounds, by_turn(trace.exchanges)

    def act(self, view: View) -> Turn:
        """A model's own reply is kept, with its notes, if it was well formed and these settings read it alike."""
        when, settings = (view.phase, view.sweep, view.agent), self.prompts.settings
        turns = {(each.phase, each.sweep, each.agent): each.actions for each in self._rounds[view.round].attempts}
        turn = turns.get(when, ())
        said = (statement for action in turn if isinstance(action, Send) for statement in action.statements)
        if not settings.share_costs and any(isinstance(statement, Cost | Score) for statement in said):
            # The rules do not police words, but the chat would teach a model to disobey its prompt.
            raise InputError(f"agent {view.agent} states a cost or score in round {view.round}, against share_costs")
        attempts = self._stored.get((view.round, *when))
        if attempts and not attempts[-1].flaws and (text := attempts[-1].reply.text):
            read = parse_reply(text, view, settings).turn
            if [Send(tuple(a.to), tuple(a.statements), a.text) if type(a) is Send else a for a in read] == list(turn):
                return self.read(view, Completion(text))
        return self.read(view, Completion(write_reply(turn, view, settings)))
