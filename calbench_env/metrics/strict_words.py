"""`vps_words`: VPS that also charges for free text, and for statements that claim to be about the listener."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from calbench_env.metrics.leakage import FULL_LEAK, PROPOSAL_LEAK, UNIT
from calbench_env.rules.game import Game
from calbench_env.rules.statements import Propose, Statement, slots_of
from calbench_env.rules.view import Message

TextReading = Callable[[int, int, int], Sequence[Statement]]
"""Given a round, a message's index in it and an observer, the statements that a judge found in the message's text."""


@dataclass(frozen=True)
class StrictWords:
    """A game's `vps_words`, and three ways to split it."""

    total: float
    by_subject: tuple[float, ...]
    by_sender: tuple[float, ...]
    by_round: tuple[float, ...]


def strict_words(game: Game, judged: TextReading | None = None) -> StrictWords:
    """Text pays for each slot that it names or, if it is `judged`, for the statements that the judge found."""
    return WordsCounter(game, judged).figures()


def differs_from_vps(game: Game) -> bool:
    """Whether `vps_words` can differ from `vps`. In most games it cannot, and need not be counted."""
    for record in game.rounds:
        for message in record.messages:
            if message.text:
                return True
            for statement in message.statements:
                if statement.about is not None:
                    return True
    return False


class WordsCounter:
    """Follows a game. Each call reads only the messages that were sent since the last."""

    def __init__(self, game: Game, judged: TextReading | None = None) -> None:
        self._game, self._judged = game, judged
        self._by_subject, self._by_sender, self._by_round = Counter[int](), Counter[int](), Counter[int]()
        self._round = self._place = 0
        self._peaks: dict[tuple[int, int, int], int] = {}  # By subject, observer and slot, in this round.
        self._said: dict[int, set[Statement]] = {}  # By sender, in this round.

    def figures(self) -> StrictWords:
        rounds, agents = self._game.rounds, range(self._game.scenario.num_agents)
        for number in range(self._round, len(rounds)):
            if number != self._round:
                self._round, self._place, self._peaks, self._said = number, 0, {}, {}
            for message in rounds[number].messages[self._place :]:
                self._add(message)
                self._place += 1
        return StrictWords(
            self._by_round.total() / UNIT,
            tuple([self._by_subject[agent] / UNIT for agent in agents]),
            tuple([self._by_sender[agent] / UNIT for agent in agents]),
            tuple([self._by_round[number] / UNIT for number in range(len(rounds))]),
        )

    def _add(self, message: Message) -> None:
        said = self._said.setdefault(message.sender, set())
        for observer in message.to:
            found = self._judged(self._round, self._place, observer) if self._judged and message.text else ()
            statements = (*message.statements, *found)
            for subject, slot, leak in self._leaks(message, statements, observer):
                key = (message.sender if subject == observer else subject, observer, slot)
                if (gain := leak - self._peaks.get(key, 0)) > 0:
                    self._peaks[key] = leak
                    self._by_subject[key[0]] += gain
                    self._by_sender[message.sender] += gain
                    self._by_round[self._round] += gain
            said.update(statements)

    def _leaks(
        self, message: Message, statements: Sequence[Statement], observer: int
    ) -> Iterator[tuple[int, int, int]]:
        """The subject, slot and leak of each thing that a message tells one observer."""
        for statement in statements:
            subject = message.subject_of(statement)
            if subject == observer and replace(statement, about=None) in self._said.get(observer, ()):
                continue  # It only repeats what the listener said.
            for slot in slots_of(statement):
                yield subject, slot, PROPOSAL_LEAK if type(statement) is Propose else FULL_LEAK
        if message.text and self._judged is None:
            from calbench_env.text_pricing.pricer import price_text  # Its patterns are slow to compile.

            sizes = self._game.scenario.num_agents, self._game.scenario.num_slots
            for (subject, slot), leak in price_text(message.text, message.sender, *sizes).items():
                yield subject, slot, leak
