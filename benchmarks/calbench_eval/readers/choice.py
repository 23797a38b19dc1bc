"""The reader that a run or a report was asked for."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from calbench_agents import Llm
from calbench_agents.llm.address import merge_settings
from calbench_agents.llm.errors import CallError, FatalCallError
from calbench_agents.llm.model import Model
from calbench_agents.llm.settings import OPENAI_URL, TRANSPORT
from calbench_env import InputError
from calbench_env.errors import FieldError, brief, errors_in
from calbench_env.io.hashing import digest
from calbench_env.io.json_files import to_line
from calbench_env.labels.leaks import FoundLeak, with_judged_leaks
from calbench_env.text.exchanges import Chat, Completion
from calbench_env.text.settings import TextSettings
from calbench_env.traces.files import Trace
from calbench_eval.llm_calls.calls import Calls
from calbench_eval.llm_calls.journal import Entry, journal_path, read_journal, replies_in
from calbench_eval.readers.round_judge import Verdict, Verdicts, judge_rounds
from calbench_eval.readers.stored_readings import stored_verdicts
from calbench_eval.results.rows import ReaderResult

DEFAULT_READER = "rules"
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

    def read(self, trace: Trace, root: Path, path: str, tracker: Any) -> ReaderResult:
        tracker.root = root
        return self.reading(trace, path, tracker)

    def reading(self, trace: Trace, path: str, calls: Calls | None) -> ReaderResult:
        """`path` is the trace's within the run's folder. Only a judge needs `calls`."""
        if (judge := self.judge) is None:
            return ReaderResult(self.name)
        assert calls is not None
        identities = self._identities(judge)
        journals = [_journal(calls.root, path, ["llm-rounds", identity]) for identity in identities]
        read_elsewhere = set[str]()
        if not (self.reread or any(map(Path.exists, journals))):
            by_message = replies_in(_journal(calls.root, path, identity) for identity in identities)
            if verdicts := stored_verdicts(trace.game, by_message):
                return _result(trace, f"{self.name} (by message)", verdicts, leaks=None)
            any_judge = journal_path(calls.root, path, ".judge~*")
            read_elsewhere = _answered_by(judge, any_judge.parent.glob(any_judge.name))
        ask = calls.journalled(*journals)

        def call(observer: int, chat: Chat) -> Completion:
            if Entry.of(observer, chat).request in read_elsewhere:
                raise FatalCallError(
                    f"the judge {judge.settings.model} has read these games at another address or with other settings. "
                    "If its server has only moved, add --moved-from OLD_URL; to pay for a new reading, add --reread"
                )
            return ask(observer, judge, chat, 0)

        try:
            verdicts = judge_rounds(trace.game, call)
        except CallError as error:
            return ReaderResult(problem=f"{self.name}: {error}")
        leaks = with_judged_leaks(trace.game, lambda *key: verdicts.get(key, Verdict()).labels)
        return _result(trace, self.name, verdicts, tuple(leaks))

    def _identities(self, judge: Model) -> list[dict[str, Any]]:
        """The judge's identity at its address and at each earlier one. It uses none of the game's prompts."""
        # OpenAI's address is in an identity only if it was given.
        urls = [judge.settings.base_url, *self.moved_from, *([None] if OPENAI_URL in self.moved_from else [])]
        identities = [judge.with_request(base_url=url).identity() for url in urls]
        return [{name: value for name, value in each.items() if name != "prompt_version"} for each in identities]


def _journal(root: Path, trace: str, key: object) -> Path:
    return journal_path(root, trace, f".judge~{digest([to_line(key)])[:10]}")


def _answered_by(judge: Model, journals: Iterable[Path]) -> set[str]:
    """The requests that a model of the judge's name has answered. Release 0.1 kept only the server's name for it."""
    entries = (entry for path in journals for entry in read_journal(path) if entry.failure is None)
    name = judge.settings.model
    return {
        entry.request
        for entry in entries
        if entry.reply and (entry.model == name if entry.model else (entry.reply.model or name).startswith(name))
    }


def _result(trace: Trace, name: str | None, verdicts: Verdicts, leaks: tuple[FoundLeak, ...] | None) -> ReaderResult:
    judged = {key: verdict.statements for key, verdict in verdicts.items()}
    return ReaderResult(name, metrics=trace.rescore(lambda *key: judged.get(key, ())), judged=judged, leaks=leaks)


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
        llm = Llm.from_spec(argument)
        own = llm.own_settings(0)
        with errors_in(argument):
            if unfit := {"seats"} if llm.seats else own.keys() & {*TextSettings.model_fields, "json_schema", "tools"}:
                raise FieldError(min(unfit), "is for players, and not for a judge")
            shared = {name: value for name, value in settings.items() if name in SHARED_SETTINGS}
            model = Model(merge_settings(shared, own))
    except InputError as error:
        raise FieldError("reader", str(error)) from None
    return Reader(f"{kind}:{model.settings.model}", model, moved_from, reread)
