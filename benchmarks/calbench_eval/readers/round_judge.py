"""A language model reads each round as each observer saw it. It gets the senders' labels, and never a calendar."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from calbench_env import Message, Scenario, Send, Statement
from calbench_env.errors import FieldError, InputError, brief
from calbench_env.io.action_json import statement_from_json
from calbench_env.labels.leaks import labelled_errands
from calbench_env.rules.checks import check_talk
from calbench_env.rules.game import Game
from calbench_env.text.exchanges import Chat, Completion
from calbench_env.text.wording import quote
from calbench_eval.llm_calls.retries import ask_for_list, chat_message, content_of, entries_of

_KEY = "messages"
_INSTRUCTIONS = Path(__file__).with_suffix(".txt").read_text(encoding="utf-8").strip()


class Verdict(NamedTuple):
    """What one observer can take from the text of one message."""

    statements: tuple[Statement, ...] = ()
    labels: tuple[str, ...] = ()


Verdicts = dict[tuple[int, int, int], Verdict]
"""By round, the message's index in it, and observer."""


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
        lines = [
            f"The agents are 0 to {scenario.num_agents - 1}, and the slots 0 to {scenario.num_slots - 1}. "
            f"The observer is agent {self.observer}."
        ]
        for sender in sorted({messages[place].sender for place in self.numbers}):
            if labels := self._labels(sender):
                lines.append(f"The labels of agent {sender}: {', '.join(map(quote, labels))}")
        for place, message in enumerate(messages):
            if self.observer in (message.sender, *message.to):
                heading = f"Message {self.numbers[place]}" if place in self.numbers else "Context"
                recipients = ", ".join(map(str, message.to))
                lines.append(f"{heading}, from agent {message.sender} to {recipients}: {content_of(message)}")
        return [chat_message("system", _INSTRUCTIONS), chat_message("user", "\n".join(lines))]

    def verdicts(self, listed: list[Any]) -> Verdicts:
        """Every message must be answered, since one that is left out would pass for one that tells nothing."""
        places = {number: place for place, number in self.numbers.items()}
        found: dict[int, Verdict] = {}
        for path, entry in entries_of(listed, _KEY):
            if type(number := entry.get("message")) is not int or number not in places:
                raise FieldError(f"{path}.message", f"should be from 1 to {len(places)}, got {brief(number)}")
            if number in found:
                raise InputError(f"message {number} has two entries")
            found[number] = self._verdict(entry, path, self.game.rounds[self.round].messages[places[number]])
        if missing := places.keys() - found.keys():
            raise InputError(f"message {min(missing)} has no entry")
        return {(self.round, places[number], self.observer): verdict for number, verdict in found.items()}

    def _verdict(self, entry: dict[str, Any], path: str, message: Message) -> Verdict:
        known = self._labels(message.sender)
        statements, labels = entry.get("statements"), entry.get("labels", None if known else [])
        if not isinstance(statements, list):
            raise FieldError(f"{path}.statements", f"should be a list, got {brief(statements)}")
        if not isinstance(labels, list):
            raise FieldError(f"{path}.labels", f"should be a list, got {brief(labels)}")
        for label in labels:
            if label not in known:
                raise FieldError(f"{path}.labels", f"{brief(label)} is not a label of agent {message.sender}")
        checked = checked_statements(statements, f"{path}.statements", message, self.game.scenario)
        return Verdict(checked, tuple(dict.fromkeys(labels)))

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


def judge_rounds(game: Game, call: Callable[[int, Chat], Completion]) -> Verdicts:
    """`call` takes an observer and a chat. Raises `CallError` if a round stays unread, as the total would be low."""
    verdicts: Verdicts = {}
    for seen in observed_rounds(game):
        verdicts |= ask_for_list(partial(call, seen.observer), seen.chat(), _KEY, seen.verdicts)
    return verdicts


def checked_statements(listed: list[Any], path: str, message: Message, task: Scenario) -> tuple[Statement, ...]:
    """The statements that a judge listed for a message, checked as the rules would check its sender's."""
    statements = [statement_from_json(data, f"{path}[{index}]") for index, data in enumerate(listed)]
    (checked,) = check_talk([Send(message.to, statements)], message.sender, task.num_agents, task.num_slots)
    return tuple(dict.fromkeys(checked.statements))
