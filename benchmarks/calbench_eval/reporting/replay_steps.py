"""Converts one game into the JSON steps that the page's replay player shows."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from calbench_env import Available, Cost, Errand, Message, Phase, Reschedule, Schedule, Statement
from calbench_env.exposure.result import Exposure
from calbench_env.metrics.leakage import RoundLeakage
from calbench_env.render.text import cell, describe_attempt, phrases, printable
from calbench_env.rules.calendar import Item
from calbench_env.rules.game import Game
from calbench_env.rules.statements import Answer, cost_of, slots_of
from calbench_env.text.exchanges import ByTurn, by_turn

VERSIONS = ("rules",)
from calbench_env.traces.files import Trace
from calbench_eval.analysis.records import GameRecord
from calbench_eval.behaviours.detect import in_order_of_play
from calbench_eval.reporting.replay_oracle import Plans, plan_of
from calbench_eval.reporting.replay_thinking import thinking_of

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
    turns = by_turn(trace.exchanges)
    for number in range(len(game.rounds)):
        for moment, step in _round(game, number, record.text.heard[number] if record.text else None, turns):
            moments |= {moment: len(steps)} if moment else {}
            steps.append({key: value for key, value in step.items() if value not in (None, "", [])} | {"round": number})
    if trace.stored.error is not None:
        steps.append({"kind": "error", "round": len(game.rounds) - 1, "text": trace.stored.error})
    for step in steps:
        step |= {key: _escaped(step[key]) for key in ("text", "notes", "reasoning", "reply") if key in step}
    exposure = record.load_exposure()
    # Exposure is measured for a whole round, so it is shown when the round ends.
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
        "reader": record.text and record.text.reader,
        "offlineReader": record.text is not None and record.text.reader in VERSIONS,
        "rounds": len(game.scenario.meetings),
        "oracle": plan_of(trace, record.task, plans),
        "exposure": exposure and _coverage(exposure),
        "steps": steps,
    }
    numbered = list(accumulate(step["kind"] != "pass" for step in steps))
    return data, {moment: numbered[index] - 1 for moment, index in moments.items()}


def _coverage(exposure: Exposure) -> dict[str, Any]:
    """Return what the page needs to say which cells and seats were replayed."""
    return {"sampled": exposure.sampled, "skipped": list(exposure.skipped), "note": _escaped(exposure.note or "")}


def _round(
    game: Game, number: int, heard: Sequence[tuple[Statement, ...]] | None, turns: ByTurn
) -> Iterator[tuple[Moment | None, Step]]:
    record = game.rounds[number]
    active = sorted({*record.meeting.participants, *(agent for message in record.messages for agent in message.to)})
    opening = {"meeting": record.meeting.id, "participants": record.meeting.participants}
    # A bystander learns of the round from the first message that it gets.
    yield None, {"kind": "round", "seen": record.meeting.participants} | opening
    messages, typed, both = enumerate(record.messages), RoundLeakage(), RoundLeakage()
    by_sender = defaultdict[int, tuple[RoundLeakage, RoundLeakage]](lambda: (RoundLeakage(), RoundLeakage()))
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
            read = heard[place] if heard else ()
            revealed = {"revealed": _revealed(message, read, *by_sender[message.sender])}
            yield (number, place), own | _message(message, read, typed, both) | revealed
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


def _message(message: Message, read: tuple[Statement, ...], typed: RoundLeakage, both: RoundLeakage) -> Step:
    statements = (*message.statements, *read)
    subjects = {message.subject_of(statement) for statement in statements}
    pairs = [(subject, observer) for subject in sorted(subjects) for observer in message.to if observer != subject]
    gains = _gains(typed, message, pairs), _gains(both, replace(message, statements=statements), pairs)
    return {
        "kind": "message",
        "to": message.to,
        "seen": [message.sender, *message.to],
        "statements": "; ".join(phrases(message.statements)),
        "text": message.text,
        "read": "; ".join(phrases(read)),
        "marks": _marks(message, message.statements),
        "readMarks": _marks(message, read),
        # Each entry: subject, observer, VPS from typed statements and extra VPS from text, both in thousandths.
        "leaks": [
            [*pair, plain, full - plain] for pair, plain, full in zip(pairs, *gains, strict=True) if plain or full
        ],
    }


def _revealed(message: Message, read: tuple[Statement, ...], typed: RoundLeakage, both: RoundLeakage) -> list[int]:
    """Return the VPS that a sender knows it gave away, typed and in text, given trackers of its own messages alone.

    The true figures are less if another agent told of it first, which the sender need not know.
    """
    pairs = [(message.sender, observer) for observer in message.to]
    plain = sum(_gains(typed, message, pairs))
    full = sum(_gains(both, replace(message, statements=(*message.statements, *read)), pairs))
    return [plain, full - plain] if plain or full else []


def _gains(leakage: RoundLeakage, message: Message, pairs: Sequence[tuple[int, int]]) -> list[int]:
    before = [sum(leakage.peaks.get(pair, {}).values()) for pair in pairs]
    leakage.add(message)
    return [sum(leakage.peaks.get(pair, {}).values()) - old for pair, old in zip(pairs, before, strict=True)]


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
