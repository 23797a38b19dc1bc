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
from calbench_env.errors import FieldError, brief
from calbench_env.io.hashing import digest
from calbench_env.io.json_files import to_line
from calbench_env.io.toml_files import TomlFile
from calbench_env.labels.leaks import with_judged_leaks
from calbench_env.text.exchanges import Chat, Completion
from calbench_env.text.settings import TextSettings
from calbench_env.traces.files import Trace
from calbench_eval.llm_calls.journal import Entry, read_journal
from calbench_eval.llm_calls.usage import JournalledCalls, UsageTracker
from calbench_eval.readers.round_judge import Verdict, Verdicts, judge_rounds
from calbench_eval.readers.stored_readings import stored_verdicts
from calbench_eval.results.folder import judge_journal_path, judge_journals
from calbench_eval.results.rows import ReaderResult

DEFAULT_READER = "rules"
_JOURNAL_KEY = "llm-rounds"  # Stored journals are named after it.
SHARED_SETTINGS = frozenset({"base_url", "query", "headers", *TRANSPORT})
"""The model settings of a run that a judge uses too. The rest, such as a temperature, are only for players."""


@dataclass(frozen=True)
class Reader:
    name: str | None
    """None if no statements are to be read from text. VPS prices it all the same."""
    judge: Model | None = None
    moved_from: Sequence[str] = ()
    """Earlier addresses of the judge's server. What it answered there is not asked again."""
    reread: bool = False
    """Whether to ask what a judge of this name has answered at another address, or with other settings."""

    def read(self, trace: Trace, root: Path, path: str, tracker: UsageTracker) -> ReaderResult:
        """`path` is the trace's within the run's folder, `root`. A judge's calls go in a journal of their own."""
        if (model := self.judge) is None:
            return ReaderResult(self.name)
        by_round, by_message = self._journals(model, root, path)
        known = self.reread or any(map(Path.exists, by_round))
        if not known and (verdicts := stored_verdicts(trace.game, by_message)):
            return _result(trace, f"{self.name} (by message)", verdicts)._replace(leaks=None)
        calls = JournalledCalls(tracker, by_round[0], earlier=by_round[1:])
        answered = set() if known else _answered_by(model, judge_journals(root, path))

        def call(agent: int, chat: Chat) -> Completion:
            if answered and Entry.of(agent, chat).request in answered:
                raise FatalCallError(
                    f"the judge {model.settings.model} has read these games at another address or with other settings. "
                    "If its server has only moved, add --moved-from OLD_URL; to pay for a new reading, add --reread"
                )
            return calls.complete(agent, model, chat, 0)

        try:
            return _result(trace, self.name, judge_rounds(trace.game, call))
        except CallError as error:
            return ReaderResult(problem=f"{self.name}: {error}")

    def _journals(self, judge: Model, root: Path, trace: str) -> tuple[list[Path], list[Path]]:
        """The judge's journals at its address and each earlier one, and then those that release 0.1 kept by message."""
        # OpenAI's address is in an identity only if it was given.
        urls = [judge.settings.base_url, *self.moved_from, *[None] * (OPENAI_URL in self.moved_from)]
        identities = [judge.with_request(base_url=url).identity() for url in urls]

        def journal(key: object) -> Path:
            return root / judge_journal_path(trace, digest([to_line(key)]))

        return [journal([_JOURNAL_KEY, each]) for each in identities], list(map(journal, identities))


def _answered_by(judge: Model, journals: Iterable[Path]) -> set[str]:
    """The requests that a model of the judge's name has answered. Release 0.1 kept only the server's name for it."""
    entries = (entry for path in journals for entry in read_journal(path) if entry.failure is None)
    name = judge.settings.model
    return {
        entry.request
        for entry in entries
        if entry.reply and (entry.model == name if entry.model else (entry.reply.model or name).startswith(name))
    }


def _result(trace: Trace, name: str | None, verdicts: Verdicts) -> ReaderResult:
    def statements(number: int, place: int, observer: int) -> tuple[Statement, ...]:
        return verdicts.get((number, place, observer), Verdict()).statements

    def labels(number: int, place: int, observer: int) -> tuple[str, ...]:
        return verdicts.get((number, place, observer), Verdict()).labels

    judged = {key: verdict.statements for key, verdict in verdicts.items()}
    leaks = tuple(with_judged_leaks(trace.game, labels))
    return ReaderResult(name, metrics=trace.rescore(statements), judged=judged, leaks=leaks)


def needs_no_judge(spec: str) -> bool:
    return spec in (DEFAULT_READER, "none")


def choose_reader(
    spec: str, settings: Mapping[str, Any], moved_from: Sequence[str] = (), reread: bool = False
) -> Reader:
    """`spec` is the value of `--reader`, and `settings` are the run's model settings."""
    if needs_no_judge(spec):
        return Reader(None if spec == "none" else spec)
    kind, _, argument = str(spec).partition(":")
    if kind != "llm" or not argument:
        raise FieldError("reader", f"unknown reader {brief(spec)}; it is {DEFAULT_READER}, none or llm:MODEL")
    try:
        own = {"model": argument} if (file := seats_file(argument)) is None else _judge_settings(file)
        shared = {name: value for name, value in settings.items() if name in SHARED_SETTINGS}
        model = Model(merge_settings(shared, own))
    except InputError as error:
        raise FieldError("reader", str(error)) from None
    return Reader(f"{kind}:{model.settings.model}", model, moved_from, reread)


def _judge_settings(file: TomlFile) -> dict[str, Any]:
    with file.locating_errors():
        own, seats = read_seats(file)
        if unfit := own.keys() & {*TextSettings.model_fields, "json_schema", "tools"} or ({"seats"} if seats else ()):
            raise FieldError(min(unfit), "is for players, and not for a judge")
        ModelSettings(**own)
    return own
