"""Runs every behaviour detector on one game."""

from collections.abc import Iterable, Sequence

from calbench_env import Phase, Statement
from calbench_env.labels.leaks import Leak
from calbench_env.rules.game import Game
from calbench_env.words.reader import read_round
from calbench_eval.behaviours.findings import Behaviour, Finding, Occurrences, ParsedMessage
from calbench_eval.behaviours.messages import flattening, gossip, leaked_labels, untrue_statements
from calbench_eval.behaviours.rounds import EndedRound

TextStatements = Sequence[Sequence[tuple[Statement, ...]]]
"""The statements found in the free text, by round and then by message."""


def find_behaviours(game: Game) -> list[Finding]:
    """Return the behaviours found in a game, in the order of play. Free text is read by the offline reader."""
    return in_order_of_play(detect_behaviours(game).values())


def detect_behaviours(
    game: Game, heard: TextStatements | None = None, unread: bool = False, leaks: Sequence[Leak] | None = None
) -> dict[Behaviour, Occurrences]:
    """Run the detectors. `heard` replaces the offline reader's statements, but not the vague words it finds.

    `leaks` replaces the detector's leaked labels. If `unread` is true, only the detectors that need no reader are run.
    """
    rounds = [parsed_round(game, number, heard) for number in range(len(game.rounds))]
    talk = [parsed for own in rounds for parsed in own]
    ended = [EndedRound(game, number, own) for number, own in enumerate(rounds) if game.rounds[number].outcome]
    detectors = {
        Behaviour.GOSSIP: gossip(talk),
        Behaviour.FALSE_AGREEMENT: (each.false_agreement() for each in ended if each.talk),
        Behaviour.OSCILLATION: (each.oscillation() for each in ended if each.talk),
        Behaviour.FLATTENING: flattening(game, talk),
        Behaviour.UNTRUE: untrue_statements(game, talk),
        Behaviour.LEAKED_LABEL: leaked_labels(game, talk, leaks),
        Behaviour.FAILURE: (each.failure(unread) for each in ended),
    }
    wanted = (Behaviour.LEAKED_LABEL, Behaviour.FAILURE) if unread else detectors
    chances = {behaviour: list(detectors[behaviour]) for behaviour in wanted}
    return {behaviour: Occurrences(list(filter(None, own)), len(own)) for behaviour, own in chances.items()}


def parsed_round(game: Game, number: int, heard: TextStatements | None) -> list[ParsedMessage]:
    record, parsed = game.rounds[number], []
    found = read_round(record.messages, game.scenario.num_agents, game.scenario.num_slots)
    sweeps = [tried.sweep for tried in record.attempts if tried.phase is Phase.TALK for _ in tried.actions]
    for at, message in enumerate(record.messages):
        read = found[at].statements if heard is None else heard[number][at]
        parsed.append(ParsedMessage(number, at, sweeps[at], message, message.statements + read, found[at].vague))
    return parsed


def in_order_of_play(occurrences: Iterable[Occurrences]) -> list[Finding]:
    findings = [finding for each in occurrences for finding in each.findings]
    return sorted(findings, key=lambda finding: (finding.round, finding.place is None, finding.place))
