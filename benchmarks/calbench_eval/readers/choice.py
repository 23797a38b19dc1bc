"""The reader that a run or a report was asked for."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from calbench_agents.llm.errors import CallError, FatalCallError
from calbench_agents.llm.model import Model
from calbench_agents.llm.seats_file import read_seats, seats_file
from calbench_agents.llm.servers import merge_settings
from calbench_agents.llm.settings import OPENAI_URL, TRANSPORT, ModelSettings
from calbench_env import InputError, Statement
from calbench_env.errors import FieldError, brief, suggest
from calbench_env.io.hashing import digest
from calbench_env.io.json_files import to_line
from calbench_env.io.toml_files import TomlFile
from calbench_env.labels.leaks import with_judged_leaks
from calbench_env.metrics.strict_words import strict_words
from calbench_env.metrics.text_leakage import leakage_by_observer, leakage_from_statements, text_leakage
from calbench_env.rules.game import Game
from calbench_env.text.exchanges import Chat, Completion
from calbench_env.text.settings import TextSettings
from calbench_env.text_reader.versions import LATEST, VERSIONS, using_reader
from calbench_eval.llm_calls.journal import Entry, read_journal
from calbench_eval.llm_calls.usage import JournalledCalls, UsageTracker
from calbench_eval.readers.judge import Caller, judge_game
from calbench_eval.readers.round_judge import Verdict, judge_rounds
from calbench_eval.results.folder import judge_journal_path, judge_journals
from calbench_eval.results.rows import ReaderResult

DEFAULT_READER = "rules"
_BY_MESSAGE, _BY_ROUND = "llm", "llm-rounds"
SHARED_SETTINGS = frozenset({"base_url", "query", "headers", *TRANSPORT})
"""The model settings of a run that a judge uses too. The rest, such as a temperature, are only for players."""


@dataclass(frozen=True)
class Reader:
    name: str | None
    """None if text is to be left unread."""
    judge: Model | None = None
    whole_rounds: bool = False
    """Whether the judge reads a round at a time for each observer, and not a message at a time."""
    moved_from: Sequence[str] = ()
    """Earlier addresses of the judge's server. What it answered there is not asked again."""
    reread: bool = False
    """Whether to ask what a judge of this name has answered at another address, or with other settings."""

    def read(self, game: Game, root: Path, trace: str, tracker: UsageTracker) -> ReaderResult:
        """`trace` is the game's path in the run's folder, `root`. A judge's calls go in a journal of their own."""
        if self.name is None:
            return ReaderResult()
        if (model := self.judge) is None:
            with using_reader(self.name):
                return ReaderResult(text_leakage(game))
        journal, *earlier = (root / judge_journal_path(trace, name) for name in self._digests(model))
        calls = JournalledCalls(tracker, journal, earlier=earlier)
        read = _read_rounds if self.whole_rounds else _read_messages
        known = self.reread or any(path.exists() for path in (journal, *earlier))
        answered = set() if known else _answered_by(model, judge_journals(root, trace))

        def call(agent: int, chat: Chat) -> Completion:
            if answered and Entry.of(agent, chat).request in answered:
                raise FatalCallError(
                    f"the judge {model.settings.model} has read these games at another address or with other settings. "
                    "If its server has only moved, add --moved-from OLD_URL; to pay for a new reading, add --reread"
                )
            return calls.complete(agent, model, chat, 0)

        try:
            return read(game, self.name, call)
        except CallError as error:
            return ReaderResult(None, f"{self.name}: {error}", labels_unread=self.whole_rounds)

    def _digests(self, judge: Model) -> list[str]:
        """The digests that name the judge's journals: at its address, and then at each earlier one."""
        # OpenAI's address is in an identity only if it was given.
        urls = [judge.settings.base_url, *self.moved_from, *[None] * (OPENAI_URL in self.moved_from)]
        identities = (judge.with_request(base_url=url).identity() for url in urls)
        return [digest([to_line([_BY_ROUND, each] if self.whole_rounds else each)]) for each in identities]


def _answered_by(judge: Model, journals: Iterable[Path]) -> set[str]:
    """The requests that a model of the judge's name has answered. Release 0.1 kept only the server's name for it."""
    entries = (entry for path in journals for entry in read_journal(path) if entry.failure is None)
    name = judge.settings.model
    return {
        entry.request
        for entry in entries
        if entry.reply and (entry.model == name if entry.model else (entry.reply.model or name).startswith(name))
    }


def _read_messages(game: Game, name: str, call: Caller) -> ReaderResult:
    heard = judge_game(game, call)
    words = strict_words(game, lambda at, place, _: heard[at][place])
    return ReaderResult(leakage_from_statements(game, heard, name), words=words)


def _read_rounds(game: Game, name: str, call: Caller) -> ReaderResult:
    verdicts = judge_rounds(game, call)

    def statements(number: int, place: int, observer: int) -> tuple[Statement, ...]:
        return verdicts.get((number, place, observer), Verdict()).statements

    def labels(number: int, place: int, observer: int) -> tuple[str, ...]:
        return verdicts.get((number, place, observer), Verdict()).labels

    leakage, words = leakage_by_observer(game, statements, name), strict_words(game, statements)
    return ReaderResult(leakage, words=words, leaks=tuple(with_judged_leaks(game, labels)))


def needs_no_judge(spec: str) -> bool:
    return spec in (DEFAULT_READER, *VERSIONS, "none")


def choose_reader(
    spec: str, settings: Mapping[str, Any], rules: str = LATEST, moved_from: Sequence[str] = (), reread: bool = False
) -> Reader:
    """`spec` is the value of `--reader`, and `settings` are the run's model settings.

    The spec `rules` means the version `rules` of the offline reader.
    """
    if needs_no_judge(spec):
        return Reader(None if spec == "none" else rules if spec == DEFAULT_READER else spec)
    kind, _, argument = str(spec).partition(":")
    if kind not in (_BY_MESSAGE, _BY_ROUND) or not argument:
        known = [DEFAULT_READER, *VERSIONS, "none", f"{_BY_MESSAGE}:MODEL", f"{_BY_ROUND}:MODEL"]
        raise FieldError("reader", f"unknown reader {brief(spec)}; {suggest(kind, known)}")
    try:
        own = {"model": argument} if (file := seats_file(argument)) is None else _judge_settings(file)
        shared = {name: value for name, value in settings.items() if name in SHARED_SETTINGS}
        model = Model(merge_settings(shared, own))
    except InputError as error:
        raise FieldError("reader", str(error)) from None
    return Reader(f"{kind}:{model.settings.model}", model, kind == _BY_ROUND, moved_from, reread)


def _judge_settings(file: TomlFile) -> dict[str, Any]:
    with file.locating_errors():
        own, seats = read_seats(file)
        if unfit := own.keys() & {*TextSettings.model_fields, "json_schema", "tools"} or ({"seats"} if seats else ()):
            raise FieldError(min(unfit), "is for players, and not for a judge")
        ModelSettings(**own)
    return own
