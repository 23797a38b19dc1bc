"""Runs every behaviour detector on one game."""

from collections.abc import Iterable, Sequence

from calbench_env import Phase, Statement
from calbench_env.labels.leaks import Leak
from calbench_env.rules.game import Game
from calbench_env.text_reader.rounds import read_round
from calbench_eval.behaviours.disclosure import gossip, leaked_labels
from calbench_eval.behaviours.failures import failure, false_agreement, oscillation
from calbench_eval.behaviours.findings import Behaviour, Finding, Occurrences, ParsedMessage
from calbench_eval.behaviours.honesty import flattening, untrue_statements
from calbench_eval.behaviours.negotiation import Negotiation

TextStatements = Sequence[Sequence[tuple[Statement, ...]]]
"""The statements found in the free text, by round and then by message."""


def find_behaviours(game: Game) -> list[Finding]:
    """Return the behaviours found in a game, in the order of play. Free text is read by the rule-based reader."""
    return in_order_of_play(detect_behaviours(game).values())


def detect_behaviours(
    game: Game, heard: TextStatements | None = None, unread: bool = False, leaks: Sequence[Leak] | None = None
) -> dict[Behaviour, Occurrences]:
    """Run the detectors. `heard` replaces the offline reader's statements, but not the vague words it finds.

    `leaks` replaces the detector's leaked labels. If `unread` is true, only the detectors that need no reader are run.
    """
    rounds = [_talk(game, number, None if heard is None else heard[number]) for number in range(len(game.rounds))]
    talk = [parsed for own in rounds for parsed in own]
    ended = [
        (number, record, Negotiation(record.meeting.participants, rounds[number]))
        for number, record in enumerate(game.rounds)
        if record.outcome is not None
    ]
    plain = {
        Behaviour.LEAKED_LABEL: leaked_labels(game, talk, leaks),
        Behaviour.FAILURE: _by_round([failure(*each, game.rules.max_sweeps, unread) for each in ended]),
    }
    if unread:
        return plain
    talked = [each for each in ended if each[2].talk]
    return {
        Behaviour.GOSSIP: gossip(talk),
        Behaviour.FALSE_AGREEMENT: _by_round([false_agreement(*each) for each in talked]),
        Behaviour.OSCILLATION: _by_round([oscillation(*each) for each in talked]),
        Behaviour.FLATTENING: flattening(game, talk),
        Behaviour.UNTRUE: untrue_statements(game, talk),
    } | plain


def _talk(game: Game, number: int, heard: Sequence[tuple[Statement, ...]] | None) -> list[ParsedMessage]:
    record = game.rounds[number]
    found = read_round(record.messages, game.scenario.num_agents, game.scenario.num_slots)
    sweeps = [tried.sweep for tried in record.attempts if tried.phase is Phase.TALK for _ in tried.actions]
    return [
        ParsedMessage(
            number, at, sweeps[at], message, found[at].statements if heard is None else heard[at], found[at].vague
        )
        for at, message in enumerate(record.messages)
    ]


def in_order_of_play(occurrences: Iterable[Occurrences]) -> list[Finding]:
    findings = [finding for each in occurrences for finding in each.findings]
    return sorted(findings, key=lambda finding: (finding.round, finding.place is None, finding.place))


def _by_round(results: list[Finding | None]) -> Occurrences:
    return Occurrences([finding for finding in results if finding], len(results))
