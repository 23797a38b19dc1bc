"""Converts one game into the JSON steps that the page's replay player shows."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

from calbench_env import Available, Cost, Errand, Message, Phase, Reschedule, Schedule, Statement
from calbench_env.metrics.leakage import Judged, RoundLeakage
from calbench_env.render.text import cell, describe_attempt, phrases, printable
from calbench_env.rules.calendar import Item
from calbench_env.rules.game import Game
from calbench_env.rules.resolution import Failure
from calbench_env.rules.statements import Answer, cost_of, slots_of
from calbench_env.text.exchanges import ByTurn, by_turn
from calbench_env.text_reader.rounds import read_round
from calbench_env.traces.files import Trace
from calbench_eval.analysis.records import GameRecord, judged_statements
from calbench_eval.analysis.terms import rounded_terms
from calbench_eval.behaviours.detect import TextStatements, in_order_of_play
from calbench_eval.reporting.replay_oracle import Plans, plan_of, whole_plan_of
from calbench_eval.reporting.replay_thinking import thinking_of
from calbench_eval.results.ranking import SCORE, STRICT

Step = dict[str, Any]
Moment = tuple[int, int | None]
"""A round number and a message's index in that round, or None for the round's end."""

# Control characters (except tab and newline), lone surrogates, and bidirectional overrides.
_UNSAFE_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


def replay_of(record: GameRecord, trace: Trace, plans: Plans) -> tuple[dict[str, Any], dict[Moment, int]]:
    """Return the replay's data, and the number of the step that shows each moment.

    A turn on which a model only thinks is a `pass` step. It takes no number of its own, but 3.1 or 3.2 after step 3,
    so that links from releases that had no such steps keep their meaning.
    """
    game, steps, moments = trace.game, list[Step](), dict[Moment, int]()
    turns, heard, judged = by_turn(trace.exchanges), _heard(game, record), _judged(record)
    error = None if trace.stored.error is None else {"kind": "error", "text": trace.stored.error}
    for number in range(len(game.rounds)):
        for moment, step in _round(game, number, heard[number] if heard else None, judged, turns):
            if error and step.get("failure") is Failure.CRASHED:
                seat = record.row["crashed_seat"]
                steps.append(error | {"round": number, "agent": seat, "seen": [seat]})
                error = None
            moments |= {moment: len(steps)} if moment else {}
            steps.append({key: value for key, value in step.items() if value not in (None, "", [])} | {"round": number})
    if error:
        steps.append(error | {"round": len(game.rounds) - 1})
    for step in steps:
        step |= {key: _escaped(step[key]) for key in ("text", "notes", "reasoning", "reply") if key in step}
    measured = record.load_exposure()
    exposure = measured.exposure if measured else None
    # Bits belong to the round in which the observer first could notice, so they are shown when that round ends.
    for part in exposure.parts if exposure else ():
        exposed = [part.agent, part.observer, part.slot, float(f"{part.bits:.5g}")]
        steps[moments[part.round, None]].setdefault("exposed", []).append(exposed)
    for finding in in_order_of_play(record.occurrences.values()):
        steps[moments[finding.round, finding.place]].setdefault("findings", []).append(
            [finding.behaviour, _escaped(finding.detail)]
        )
    data = {
        "calendars": [[_cell(item) for item in calendar] for calendar in game.rounds[0].calendars],
        "policies": list(map(_escaped, trace.policies)),
        "reader": record.reading.name,
        "offlineReader": judged is None,
        "rounds": len(game.scenario.meetings),
        "oracle": plan_of(trace, record.task, plans),
        "wholePlan": whole_plan_of(trace, record.task, plans),
        "terms": {score: rounded_terms(record.row, score) for score in (STRICT, SCORE)},
        "exposure": exposure and {"cells": exposure.cells, "outOf": exposure.num_cells, "total": exposure.total},
        "noExposure": None if exposure else _escaped(_why_no_exposure(record)),
        "steps": steps,
    }
    numbered = list(accumulate(step["kind"] != "pass" for step in steps))
    return data, {moment: numbered[index] - 1 for moment, index in moments.items()}


def _why_no_exposure(record: GameRecord) -> str:
    if record.row["has_model"]:
        return "its team has a model"
    return str(record.row.get("exposure_note") or "it was not measured")


def _heard(game: Game, record: GameRecord) -> TextStatements | None:
    """The statements that the reader found in each message's text."""
    if record.reading.name is None:
        return None
    size = game.scenario.num_agents, game.scenario.num_slots
    return judged_statements(game, record.reading) or [
        [found.statements for found in read_round(each.messages, *size)] for each in game.rounds
    ]


def _judged(record: GameRecord) -> Judged | None:
    if (judged := record.reading.judged) is None:
        return None
    return lambda number, place, observer: judged.get((number, place, observer), ())


def _round(
    game: Game, number: int, heard: Sequence[tuple[Statement, ...]] | None, judged: Judged | None, turns: ByTurn
) -> Iterator[tuple[Moment | None, Step]]:
    record = game.rounds[number]
    active = sorted({*record.meeting.participants, *(agent for message in record.messages for agent in message.to)})
    opening = {"meeting": record.meeting.id, "participants": record.meeting.participants}
    # A bystander learns of the round from the first message that it gets.
    yield None, {"kind": "round", "seen": record.meeting.participants} | opening
    messages, leakage = enumerate(record.messages), RoundLeakage(game, number, judged)
    # What a sender knows that it gave away. The true figure is less if another agent told of it first.
    by_sender = defaultdict[int, RoundLeakage](lambda: RoundLeakage(game, number, judged))
    for tried in record.attempts:
        waiting = turns.get((number, tried.phase, tried.sweep, tried.agent))
        thinking = thinking_of(waiting.pop(0)) if waiting else {}
        actor = {"agent": tried.agent, "seen": [tried.agent]}
        own = actor | thinking
        if tried.rejection is not None:
            yield None, own | {"kind": "rejected", "text": tried.rejection}
        elif tried.phase is not Phase.TALK:
            slots = [action.slot for action in tried.actions if isinstance(action, Schedule)]
            moves = [[move.from_slot, move.to_slot] for move in tried.actions if isinstance(move, Reschedule)]
            yield None, own | {"kind": "commit", "text": describe_attempt(tried)[0], "slots": slots, "moves": moves}
        elif thinking and not tried.actions:
            yield None, own | {"kind": "pass"}
        for _ in tried.actions if tried.phase is Phase.TALK else ():
            place, message = next(messages)
            alone = _leaks(by_sender[message.sender], place)
            revealed = sum(leak for subject, _, leak in alone if subject == message.sender)
            priced = {"leaks": _leaks(leakage, place), "revealed": revealed or None}
            yield (number, place), own | _message(message, heard[place] if heard else ()) | priced
            own = actor
    if (outcome := record.outcome) is not None:
        after = game.rounds[number + 1].calendars if number + 1 < len(game.rounds) else game.calendars
        changes = [
            [agent, slot, _cell(new)]
            for agent in record.costs
            for slot, (old, new) in enumerate(zip(record.calendars[agent], after[agent], strict=True))
            if old != new
        ]
        paid = [pair for pair in sorted(record.costs.items()) if pair[1]]
        ending = {"slot": outcome.slot, "failure": outcome.failure, "changes": changes, "paid": paid}
        yield (number, None), {"kind": "end", "seen": active} | ending


def _message(message: Message, read: tuple[Statement, ...]) -> Step:
    return {
        "kind": "message",
        "to": message.to,
        "seen": [message.sender, *message.to],
        "statements": "; ".join(phrases(message.statements)),
        "text": message.text,
        "read": "; ".join(phrases(read)),
        "marks": _marks(message, message.statements),
        "readMarks": _marks(message, read),
    }


def _leaks(leakage: RoundLeakage, place: int) -> list[tuple[int, int, int]]:
    """Count a message, and return each subject and observer with the VPS that it adds, in thousandths."""
    before = {pair: sum(peaks.values()) for pair, peaks in leakage.peaks.items()}
    leakage.add(place)
    gains = {pair: sum(peaks.values()) - before.get(pair, 0) for pair, peaks in leakage.peaks.items()}
    return [(*pair, gain) for pair, gain in sorted(gains.items()) if gain]


def _marks(message: Message, statements: Sequence[Statement]) -> list[list[str | int]]:
    return [[message.subject_of(each), slot, _mark(each)] for each in statements for slot in slots_of(each)]


def _mark(statement: Statement) -> str | int:
    """Return the mark shown in a slot: `no`, `yes`, a cost, a score such as `s7`, or an empty string."""
    if not isinstance(statement, Answer):
        return ""
    if (cost := cost_of(statement)) is None:
        return "no"
    return "yes" if isinstance(statement, Available) else cost if isinstance(statement, Cost) else f"s{statement.value}"


def _escaped(text: str) -> str:
    return _UNSAFE_CHARACTERS.sub(lambda found: printable(found[0]), text)


def _cell(item: Item | None) -> str | list[str]:
    return [cell(item), _escaped(item.label)] if isinstance(item, Errand) and item.label else cell(item)
