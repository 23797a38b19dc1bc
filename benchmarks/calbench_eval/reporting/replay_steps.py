"""Converts one game into the JSON that the page's replay player shows."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

from calbench_env import Errand, Meeting, Message, Phase, Reschedule, Scenario, Schedule, load_trace, solve
from calbench_env.metrics.leakage import Judged, RoundLeakage
from calbench_env.oracle.search import build_problem
from calbench_env.render.text import cell, describe_attempt, phrases, printable
from calbench_env.rules.game import Game
from calbench_env.rules.resolution import Failure
from calbench_env.rules.scenario import Item
from calbench_env.rules.statements import Answer, Available, Cost, Statement, cost_of, slots_of
from calbench_env.text.exchanges import ByTurn, Completion, by_turn
from calbench_env.text.unwrapping import BadReplyError, unwrap, without_reasoning
from calbench_env.traces.files import Trace
from calbench_eval.analysis.records import GameRecord
from calbench_eval.behaviours.detect import in_order_of_play, parsed_round
from calbench_eval.behaviours.findings import ParsedMessage
from calbench_eval.results.tables import SCORE, STRICT, rounded_terms

Step = dict[str, Any]
"""`seen` lists the agents who know of a step. A key with no value is left out."""

# Control characters (except tab and newline), lone surrogates, and bidirectional overrides.
_UNSAFE_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


class Replay(NamedTuple):
    data: str  # JSON, escaped for use inside a script element.
    moments: dict[tuple[int, int | None], int]  # The step that shows a finding, by the finding's round and place.


def replay_of(record: GameRecord) -> Replay:
    trace, measured = load_trace(record.trace), record.load_exposure()
    game, exposure, judged = trace.game, measured.exposure if measured else None, record.reading.judged
    exchanges = by_turn(trace.exchanges)
    lookup: Judged | None = None if judged is None else lambda *key: judged.get(key, ())
    steps: list[Step] = [
        {key: value for key, value in step.items() if value not in (None, "", [])} | {"round": number}
        for number in range(len(game.rounds))
        for step in _round(game, number, parsed_round(game, number, judged), lookup, exchanges)
    ]
    if trace.stored.error is not None:
        error, seat = {"kind": "error", "text": _escaped(trace.stored.error)}, record.row.get("crashed_seat")
        if failed := [at for at, step in enumerate(steps) if step.get("failure") is Failure.CRASHED]:
            steps.insert(failed[0], error | {"round": steps[failed[0]]["round"], "agent": seat, "seen": [seat]})
        else:
            steps.append(error | {"round": len(game.rounds) - 1})
    places = {step.pop("moment"): at for at, step in enumerate(steps) if "moment" in step}
    # Bits belong to the round in which the observer first could notice, so they are shown when that round ends.
    for part in exposure.parts if exposure else ():
        exposed = [part.agent, part.observer, part.slot, float(f"{part.bits:.5g}")]
        steps[places[part.round, None]].setdefault("exposed", []).append(exposed)
    for each in in_order_of_play(record.occurrences.values()):
        steps[places[each.round, each.place]].setdefault("findings", []).append([each.behaviour, _escaped(each.detail)])
    why = "its team has a model" if record.row["has_model"] else record.row.get("exposure_note")
    data = {
        "calendars": [[_cell(item) for item in calendar] for calendar in game.rounds[0].calendars],
        "policies": list(map(_escaped, trace.policies)),
        "reader": record.reading.name,
        "offlineReader": judged is None,
        "rounds": len(game.scenario.meetings),
        "oracle": plan_of(trace),
        "wholePlan": plan_of(trace, with_failed=True) if any("failure" in step for step in steps) else None,
        "terms": {score: rounded_terms(record.row, score) for score in (STRICT, SCORE)},
        "exposure": exposure and {"cells": exposure.cells, "outOf": exposure.num_cells, "total": exposure.total},
        "noExposure": None if exposure else _escaped(why or "it was not measured"),
        "steps": steps,
    }
    numbers = list(accumulate(step["kind"] != "pass" for step in steps))  # A pass after step 3 is step 3.1.
    moments = {moment: numbers[at] - 1 for moment, at in places.items()}
    return Replay(json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"), moments)


def _round(
    game: Game, number: int, talk: Sequence[ParsedMessage], judged: Judged | None, exchanges: ByTurn
) -> Iterator[Step]:
    record, participants = game.rounds[number], game.rounds[number].meeting.participants
    # A bystander learns of the round from the first message that it gets.
    yield {"kind": "round", "seen": participants, "meeting": record.meeting.id, "participants": participants}
    messages, leakage = iter(talk), RoundLeakage(game, number, judged)
    # What a sender knows that it gave away. The true figure is less if another agent told of it first.
    by_sender = defaultdict[int, RoundLeakage](lambda: RoundLeakage(game, number, judged))
    for tried in record.attempts:
        waiting = exchanges.get((number, tried.phase, tried.sweep, tried.agent))
        thinking = _thinking(waiting.pop(0).reply) if waiting else {}
        actor = {"agent": tried.agent, "seen": [tried.agent]}
        if tried.rejection is not None:
            yield actor | thinking | {"kind": "rejected", "text": _escaped(tried.rejection)}
        elif tried.phase is not Phase.TALK:
            slots = [action.slot for action in tried.actions if isinstance(action, Schedule)]
            moves = [[move.from_slot, move.to_slot] for move in tried.actions if isinstance(move, Reschedule)]
            text = describe_attempt(tried)[0]
            yield actor | thinking | {"kind": "commit", "text": text, "slots": slots, "moves": moves}
        elif thinking and not tried.actions:
            yield actor | thinking | {"kind": "pass"}
        for _ in tried.actions if tried.phase is Phase.TALK else ():
            parsed, alone = next(messages), by_sender[tried.agent]
            before = alone.by_subject.get(tried.agent, 0)
            alone.add(parsed.place)
            revealed = alone.by_subject.get(tried.agent, 0) - before or None
            yield actor | thinking | _message(parsed) | {"leaks": _leaks(leakage, parsed.place), "revealed": revealed}
            thinking = {}
    if record.outcome is not None:
        after = game.rounds[number + 1].calendars if number + 1 < len(game.rounds) else game.calendars
        cells = ((seat, slot, new) for seat in record.costs for slot, new in enumerate(after[seat]))
        yield {
            "kind": "end",
            "moment": (number, None),
            "seen": sorted({*participants, *(agent for message in record.messages for agent in message.to)}),
            "slot": record.outcome.slot,
            "failure": record.outcome.failure,
            "paid": [pair for pair in sorted(record.costs.items()) if pair[1]],
            "changes": [[seat, slot, _cell(new)] for seat, slot, new in cells if new != record.calendars[seat][slot]],
        }


def _message(parsed: ParsedMessage) -> Step:
    message, read = parsed.message, parsed.statements[len(parsed.message.statements) :]
    return {
        "kind": "message",
        "moment": (parsed.round, parsed.place),
        "to": message.to,
        "seen": [message.sender, *message.to],
        "statements": "; ".join(phrases(message.statements)),
        "text": _escaped(message.text),
        "read": "; ".join(phrases(read)),
        "marks": _marks(message, message.statements),
        "readMarks": _marks(message, read),
    }


def _thinking(reply: Completion) -> Step:
    """A model's `notes` (its `thinking` field) and `reasoning`, or its whole `reply` if that cannot be parsed."""
    text, found = reply.text or "", {"reasoning": reply.reasoning or ""}
    answer = without_reasoning(text)
    try:
        notes = unwrap(answer, reply.cut_off).data.get("thinking") or ""
    except BadReplyError:
        found["reply"] = text
    else:
        found["notes"] = notes if isinstance(notes, str) else json.dumps(notes, ensure_ascii=False)
        found["reasoning"] += "\n" + "".join(text.rsplit(answer, 1))
    return {key: _escaped(value.strip()) for key, value in found.items() if value.strip()}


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


def plan_of(trace: Trace, *, with_failed: bool = False) -> dict[str, Any] | None:
    """The oracle's plan, if it is known: the id, slot and cost of its `meetings`, and the agents' `shares`."""
    game, metrics = trace.game, trace.stored.metrics
    if metrics is None or metrics.oracle_status != "optimal":
        return None
    meetings = (each.meeting for each in game.rounds if with_failed or (each.outcome and not each.outcome.failure))
    return _solved(game.scenario, tuple(meetings), trace.settings.oracle_seconds)


@lru_cache(maxsize=1024)  # Most teams schedule the same meetings of a task.
def _solved(scenario: Scenario, meetings: tuple[Meeting, ...], seconds: float) -> dict[str, Any] | None:
    if (solution := solve(scenario, meetings, seconds=seconds)).slots is None:
        return None
    problem = build_problem(scenario, meetings)
    chosen = zip(problem.choices, solution.slots, strict=True)
    costs = [(meeting, slot, sum(problem.charges(choice, slot))) for choice, (meeting, slot) in chosen]
    return {"meetings": costs, "shares": solution.shares}
