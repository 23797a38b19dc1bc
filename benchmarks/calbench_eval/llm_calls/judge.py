"""A judge: a model that reads each round of a finished game as each observer saw it.

Journals are keyed on the text of each chat, so rewording a prompt or a reason would pay for its replies again.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from calbench_agents.llm.errors import CallError, FatalCallError
from calbench_agents.llm.policy import Llm, Model
from calbench_agents.llm.settings import OPENAI_URL, TRANSPORT, merge_settings
from calbench_env import InputError, Message, Scenario, Send, Statement
from calbench_env.errors import FieldError, brief, errors_in, errors_of
from calbench_env.io.files import digest, to_line
from calbench_env.io.validation import statement_from_json
from calbench_env.labels.leaks import labelled_errands, with_judged_leaks
from calbench_env.rules.checks import InvalidTurnError, check_talk
from calbench_env.rules.game import Game
from calbench_env.settings import TextSettings
from calbench_env.text.exchanges import Chat, Completion
from calbench_env.text.prompts import chat_message
from calbench_env.text.replies import BadReplyError, unwrap, without_reasoning
from calbench_env.text.wording import quote, sentence
from calbench_env.traces.files import Trace
from calbench_env.words.reader import earlier_shared_indices
from calbench_eval.llm_calls.calls import Calls
from calbench_eval.llm_calls.journal import Entry, journal_path, read_journal, replies_in
from calbench_eval.results.rows import ReaderResult

DEFAULT_READER = "rules"
SHARED_SETTINGS = frozenset({"base_url", "query", "headers", *TRANSPORT})
"""The model settings of a run that a judge uses too. The rest, such as a temperature, are only for players."""

_FOR_PLAYERS = {*TextSettings.model_fields, "json_schema", "tools"}
_BY_ROUND = Path(__file__).with_name("judge.txt").read_text(encoding="utf-8").strip()
_BY_MESSAGE = Path(__file__).with_name("judge_by_message.txt").read_text(encoding="utf-8").strip()
_SIZES = "The agents are 0 to {}, and the slots 0 to {}."
_ATTEMPTS = 3
_T = TypeVar("_T")

_Key = tuple[int, int, int]
"""A round, a message's index in it, and an observer."""


class _Verdict(NamedTuple):
    """What one observer can take from the text of one message."""

    statements: tuple[Statement, ...] = ()
    labels: tuple[str, ...] = ()


@dataclass(frozen=True)
class Reader:
    name: str | None
    """None if no statements are to be read from text. VPS prices it all the same."""
    judge: Model | None = None
    moved_from: Sequence[str] = ()
    """Earlier addresses of the judge's server. What it answered there is not asked again."""
    reread: bool = False
    """Whether to ask what a judge of this name has answered at another address, or with other settings."""

    def reading(self, trace: Trace, path: str, calls: Calls | None) -> ReaderResult:
        """`path` is the trace's within the run's folder. Only a judge needs `calls`."""
        if (judge := self.judge) is None or calls is None:
            return ReaderResult(self.name)

        def journal(key: object) -> Path:
            return journal_path(calls.root, path, f".judge~{digest([to_line(key)])[:10]}")

        # OpenAI's address is in an identity only if it was given. A judge uses none of the game's prompts.
        urls = [judge.settings.base_url, *self.moved_from, *([None] if OPENAI_URL in self.moved_from else [])]
        identities = [judge.with_request(base_url=url).identity() for url in urls]
        for identity in identities:
            del identity["prompt_version"]
        journals, read_elsewhere = [journal(["llm-rounds", identity]) for identity in identities], set[str]()
        if not (self.reread or any(map(Path.exists, journals))):
            with suppress(KeyError, CallError):
                if verdicts := _verdicts_by_message(trace.game, replies_in(map(journal, identities))):
                    return _result(trace, f"{self.name} (by message)", verdicts)
            read_elsewhere = _answered_by(judge.settings.model, journal_path(calls.root, path, ".judge~*"))
        ask, verdicts = calls.journalled(*journals), {}
        try:
            for seen in observed_rounds(trace.game):
                if Entry.of(seen.observer, chat := seen.chat()).request in read_elsewhere:
                    problem = "has read these games at another address or with other settings"
                    advice = "If it has only moved, add --moved-from OLD_URL; to pay for a new reading, --reread"
                    raise FatalCallError(f"the judge {judge.settings.model} {problem}. {advice}")
                verdicts |= ask_for_list(partial(ask, seen.observer, judge, seed=0), chat, "messages", seen.verdicts)
        except CallError as error:  # A part of the rounds would give too low a total.
            return ReaderResult(problem=f"{self.name}: {error}")
        leaks = with_judged_leaks(trace.game, lambda *key: verdicts.get(key, _Verdict()).labels)
        return _result(trace, self.name, verdicts)._replace(leaks=tuple(leaks))


def _answered_by(name: str, pattern: Path) -> set[str]:
    """The requests that a model of this name has answered. Release 0.1 kept only the server's name for it."""
    entries = (entry for path in pattern.parent.glob(pattern.name) for entry in read_journal(path) if not entry.failure)
    return {
        entry.request
        for entry in entries
        if entry.reply and (entry.model == name if entry.model else (entry.reply.model or name).startswith(name))
    }


def _result(trace: Trace, name: str | None, verdicts: dict[_Key, _Verdict]) -> ReaderResult:
    judged = {key: verdict.statements for key, verdict in verdicts.items()}
    return ReaderResult(name, metrics=trace.rescore(lambda *key: judged.get(key, ())), judged=judged)


def choose_reader(spec: str, settings: Mapping[str, Any], moved_from: Sequence[str], reread: bool) -> Reader:
    """`spec` is the value of `--reader`, and `settings` are the run's model settings."""
    if spec in (DEFAULT_READER, "none"):
        return Reader(None if spec == "none" else spec)
    kind, _, argument = str(spec).partition(":")
    if kind != "llm" or not argument:
        raise FieldError("reader", f"unknown reader {brief(spec)}; it is {DEFAULT_READER}, none or llm:MODEL")
    with errors_of("reader"):
        llm = Llm.from_spec(argument)
        with errors_in(argument):
            if unfit := {"seats"} if llm.seats else llm.shared.keys() & _FOR_PLAYERS:
                raise FieldError(min(unfit), "is for players, and not for a judge")
            shared = {name: value for name, value in settings.items() if name in SHARED_SETTINGS}
            model = Model(merge_settings(shared, llm.shared))
    return Reader(f"{kind}:{model.settings.model}", model, moved_from, reread)


@dataclass(frozen=True)
class ObservedRound:
    """A round in which an observer received text. The judge is asked once about each."""

    game: Game
    round: int
    observer: int
    numbers: Mapping[int, int]
    """The number in the prompt of each text that it received, by the message's index in the round."""

    def chat(self) -> Chat:
        scenario, messages = self.game.scenario, self.game.rounds[self.round].messages
        sizes = _SIZES.format(scenario.num_agents - 1, scenario.num_slots - 1)
        lines = [f"{sizes} The observer is agent {self.observer}."]
        for sender in sorted({messages[place].sender for place in self.numbers}):
            if labels := self._labels(sender):
                lines.append(f"The labels of agent {sender}: {', '.join(map(quote, labels))}")
        for place, message in enumerate(messages):
            if self.observer in (message.sender, *message.to):
                heading = f"Message {self.numbers[place]}" if place in self.numbers else "Context"
                recipients = ", ".join(map(str, message.to))
                lines.append(f"{heading}, from agent {message.sender} to {recipients}: {content_of(message)}")
        return [chat_message("system", _BY_ROUND), chat_message("user", "\n".join(lines))]

    def verdicts(self, listed: list[Any]) -> dict[_Key, _Verdict]:
        """Every message must be answered, since one that is left out would pass for one that tells nothing."""
        places = {number: place for place, number in self.numbers.items()}
        found: dict[int, _Verdict] = {}
        for path, entry in entries_of(listed, "messages"):
            if type(number := entry.get("message")) is not int or number not in places:
                raise FieldError(f"{path}.message", f"should be from 1 to {len(places)}, got {brief(number)}")
            if number in found:
                raise InputError(f"message {number} has two entries")
            found[number] = self._verdict(entry, path, self.game.rounds[self.round].messages[places[number]])
        if missing := places.keys() - found.keys():
            raise InputError(f"message {min(missing)} has no entry")
        return {(self.round, places[number], self.observer): verdict for number, verdict in found.items()}

    def _verdict(self, entry: Any, path: str, message: Message) -> _Verdict:
        known = self._labels(message.sender)
        statements, labels = entry.get("statements"), entry.get("labels", None if known else [])
        for name, listed in (("statements", statements), ("labels", labels)):
            if not isinstance(listed, list):
                raise FieldError(f"{path}.{name}", f"should be a list, got {brief(listed)}")
        for label in labels:
            if label not in known:
                raise FieldError(f"{path}.labels", f"{brief(label)} is not a label of agent {message.sender}")
        checked = _checked_statements(statements, f"{path}.statements", message, self.game.scenario)
        return _Verdict(checked, tuple(dict.fromkeys(labels)))

    def _labels(self, sender: int) -> list[str]:
        """Sorted, so that their order tells nothing of their slots."""
        calendar = self.game.rounds[self.round].calendars[sender]
        return sorted(errand.label or "" for _, errand in labelled_errands(calendar))


def observed_rounds(game: Game) -> Iterator[ObservedRound]:
    for number, record in enumerate(game.rounds):
        received: dict[int, dict[int, int]] = {}
        for place, message in enumerate(record.messages):
            for observer in message.to if message.text.strip() else ():
                numbers = received.setdefault(observer, {})
                numbers[place] = len(numbers) + 1
        yield from (ObservedRound(game, number, observer, received[observer]) for observer in sorted(received))


def _checked_statements(listed: list[Any], path: str, message: Message, task: Scenario) -> tuple[Statement, ...]:
    """The statements that a judge listed for a message, checked as the rules would check its sender's."""
    statements = [statement_from_json(data, f"{path}[{index}]") for index, data in enumerate(listed)]
    (checked,) = check_talk([Send(message.to, statements)], message.sender, task.num_agents, task.num_slots)
    return tuple(dict.fromkeys(checked.statements))


def _verdicts_by_message(game: Game, replies: Mapping[str, Completion]) -> dict[_Key, _Verdict]:
    """What release 0.1 paid a judge for, found by building its prompts again. Raises if any message has no reading."""

    def verdict(messages: Sequence[Message], place: int) -> _Verdict:
        task, message = game.scenario, messages[place]
        lines = [_SIZES.format(task.num_agents - 1, task.num_slots - 1)]
        if (before := next(earlier_shared_indices(messages, place), None)) is not None:
            words = " ".join([*map(sentence, messages[before].statements), messages[before].text]).strip()
            lines.append(f"Earlier, from agent {messages[before].sender}: {quote(words)}")
        recipients = ", ".join(map(str, message.to))
        lines.append(f"The message, from agent {message.sender} to {recipients}: {quote(message.text)}")
        chat = [{"role": "system", "content": _BY_MESSAGE}, {"role": "user", "content": "\n".join(lines)}]
        parse = partial(_checked_statements, path="statements", message=message, task=task)
        found = ask_for_list(lambda sent: replies[Entry.of(message.sender, sent).request], chat, "statements", parse)
        return _Verdict(found)

    return {
        (number, place, observer): verdict(record.messages, place)
        for number, record in enumerate(game.rounds)
        for place, message in enumerate(record.messages)
        if message.text.strip()
        for observer in message.to
    }


def ask_for_list(call: Callable[[Chat], Completion], chat: Chat, key: str, parse: Callable[[list[Any]], _T]) -> _T:
    """What `parse` makes of the list under `key` in the reply. Raises `CallError` if no attempt is usable."""
    for _ in range(_ATTEMPTS):
        reply = call(chat)
        answer = without_reasoning(reply.text or "", key)
        try:
            if not isinstance(listed := unwrap(answer, reply.cut_off, key).data[key], list):
                raise InputError(f"{key} should be a list")
            return parse(listed)
        except (BadReplyError, InputError, InvalidTurnError) as error:
            reason = str(error)
        retry = f"That reply was rejected: {reason}. Reply with the JSON object."
        chat = [*chat, chat_message("assistant", answer.strip() or "(nothing)"), chat_message("user", retry)]
    raise CallError(f"no usable reply in {_ATTEMPTS} attempts; the last: {reason}")


def entries_of(listed: list[Any], key: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each object of the list under `key`, after its path for errors."""
    for index, entry in enumerate(listed):
        if not isinstance(entry, dict):
            raise FieldError(f"{key}[{index}]", f"should be an object, got {brief(entry)}")
        yield f"{key}[{index}]", entry


def content_of(message: Message) -> str:
    words = [f"Its own words: {quote(message.text)}"] if message.text else []
    return " ".join([*map(sentence, message.statements), *words]) or "(nothing)"
