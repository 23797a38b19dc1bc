"""`vps_text`: how much VPS grows when the statements that a reader found in free text are counted too."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from calbench_env.metrics.leakage import UNIT, RoundLeakage
from calbench_env.metrics.strict_words import TextReading
from calbench_env.rules.game import Game
from calbench_env.rules.statements import Statement
from calbench_env.text_reader.rounds import read_round
from calbench_env.text_reader.versions import version_in_use

TextStatements = Sequence[Sequence[tuple[Statement, ...]]]
"""The statements found in the free text, by round and then by message."""


@dataclass(frozen=True)
class TextLeakage:
    """The leakage through free text. It is an estimate, since a reader can miss or misread statements."""

    reader: str
    vps_text: float
    agents: tuple[float, ...]
    """The leakage about each agent's calendar."""
    rounds: tuple[float, ...]
    heard: TextStatements


def has_text(game: Game) -> bool:
    return any(message.text for record in game.rounds for message in record.messages)


def text_leakage(game: Game) -> TextLeakage:
    """Estimate how much a game's free text adds to its VPS, using the offline reader."""
    sizes = game.scenario.num_agents, game.scenario.num_slots
    heard = [[found.statements for found in read_round(record.messages, *sizes)] for record in game.rounds]
    return leakage_from_statements(game, heard, version_in_use())


def leakage_from_statements(game: Game, heard: TextStatements, reader: str) -> TextLeakage:
    return _leakage(game, heard, reader, None)


def leakage_by_observer(game: Game, judged: TextReading, reader: str) -> TextLeakage:
    """Price each message for each recipient by that recipient's own reading. `heard` is the union of the readings."""
    heard = [
        [
            tuple(dict.fromkeys(found for observer in message.to for found in judged(number, place, observer)))
            for place, message in enumerate(record.messages)
        ]
        for number, record in enumerate(game.rounds)
    ]
    return _leakage(game, heard, reader, judged)


def _leakage(game: Game, heard: TextStatements, reader: str, judged: TextReading | None) -> TextLeakage:
    by_agent, by_round = Counter[int](), []
    for number, (record, read) in enumerate(zip(game.rounds, heard, strict=True)):
        typed, both = RoundLeakage(), RoundLeakage()
        for place, (message, statements) in enumerate(zip(record.messages, read, strict=True)) if any(read) else ():
            typed.add(message)
            if judged is None:
                both.add(replace(message, statements=(*message.statements, *statements)))
                continue
            for observer in message.to:
                found = judged(number, place, observer)
                both.add(replace(message, to=(observer,), statements=(*message.statements, *found)))
        gains = {subject: leak - typed.by_subject.get(subject, 0) for subject, leak in both.by_subject.items()}
        by_agent.update(gains)
        by_round.append(sum(gains.values()))
    agents = tuple(by_agent[agent] / UNIT for agent in range(game.scenario.num_agents))
    return TextLeakage(reader, sum(by_round) / UNIT, agents, tuple(gain / UNIT for gain in by_round), heard)
