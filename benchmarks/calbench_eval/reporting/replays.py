"""Chooses the games that the page can replay, and converts each into the JSON that its player shows."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import accumulate, zip_longest
from math import inf
from typing import Any, NamedTuple

from calbench_env.errors import FieldError
from calbench_env.metrics.leakage import Judged, RoundLeakage
from calbench_env.oracle import solve
from calbench_env.oracle.search import build_problem
from calbench_env.render import cell, describe_attempt, phrases, printable
from calbench_env.rules.game import Failure, Game
from calbench_env.rules.player import Message, Phase, Reschedule, Schedule
from calbench_env.rules.scenario import Errand, Item, Meeting, Scenario
from calbench_env.rules.statements import Answer, Available, Cost, Statement, cost_of, slots_of
from calbench_env.text.exchanges import ByTurn, Completion, by_turn
from calbench_env.text.replies import BadReplyError, unwrap, without_reasoning
from calbench_env.traces.files import Trace, load_trace
from calbench_eval.analysis.records import GameRecord
from calbench_eval.analysis.runs import natural_key
from calbench_eval.behaviours.detect import Heard, in_order_of_play, parsed_round
from calbench_eval.behaviours.findings import Behaviour, Finding, ParsedMessage
from calbench_eval.results.rows import is_scored, setting_of
from calbench_eval.results.tables import SCORE, STRICT, rounded_terms

DEFAULT_REPLAYS = 1000
DEFAULT_BYTES = 25_000_000
EXAMPLES = 3  # The most that are shown for each team and each behaviour or cause of failure.
_WORST = 5

Examples = dict[Behaviour, list[tuple[int, Finding]]]  # Each with the index of its game's record.
Step = dict[str, Any]  # `seen` lists the agents who know of a step. A key with no value is left out.

# Control characters (except tab and newline), lone surrogates, and bidirectional overrides.
_UNSAFE_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


class Replay(NamedTuple):
    data: str  # JSON, escaped for use inside a script element.
    moments: dict[tuple[int, int | None], int]  # The step that shows a finding, by the finding's round and place.


def examples_of(records: Sequence[GameRecord], first: Sequence[int]) -> Examples:
    """Choose examples of each behaviour: at most one from a game, preferring the games in `first`."""
    examples: Examples = {behaviour: [] for behaviour in Behaviour}
    games = defaultdict[object, set[int]](set)
    for index in dict.fromkeys([*first, *range(len(records))]):
        for behaviour, occurrences in records[index].occurrences.items():
            for finding in occurrences.findings:
                if len(own := games[behaviour, records[index].team, finding.cause]) < EXAMPLES and index not in own:
                    own.add(index)
                    examples[behaviour].append((index, finding))
    return {behaviour: sorted(own, key=lambda example: example[0]) for behaviour, own in examples.items()}


def named_games(records: Sequence[GameRecord], patterns: Sequence[str]) -> list[int]:
    """Return the indices of the matching games. A pattern is a task id or TEAM/TASK, and may have wildcards."""
    names = [(at, team + each.row["task_id"]) for at, each in enumerate(records) for team in (f"{each.team}/", "")]
    found = []
    for pattern in patterns:
        # A name may itself hold brackets or a star, and the page's commands give it as it is printed.
        matches = [index for index, name in names if printable(name) == pattern or fnmatchcase(name, pattern)]
        if not matches:
            hint = f"give a task's id, or TEAM/TASK as in {names[0][1]!r}"
            raise FieldError("replay", f"no game matches {pattern!r}; {hint}")
        found += matches
    return list(dict.fromkeys(found))


def embed(records: Sequence[GameRecord], named: Sequence[int], limit: int | None) -> dict[int, Replay]:
    """Build replays of the `named` games, then of others up to `limit` in all (if None, up to the default caps)."""
    replays: dict[int, Replay] = {}
    size = 0
    most, room = (DEFAULT_REPLAYS, DEFAULT_BYTES) if limit is None else (limit, inf)
    for index in dict.fromkeys([*named, *_by_priority(records, named)]):
        if len(replays) >= len(named) and (len(replays) >= most or size >= room):
            break
        replays[index] = replay_of(records[index])
        size += len(replays[index].data)
    return dict(sorted(replays.items()))


def _by_priority(records: Sequence[GameRecord], named: Sequence[int]) -> Iterator[int]:
    """Yield each team's worst games, then examples of behaviours, then whole tasks from each group in turn."""
    teams, groups = defaultdict[str, list[int]](list), defaultdict[object, dict[str, list[int]]](dict)
    for index, record in enumerate(records):
        teams[record.team].append(index)
        groups[setting_of(record.row), record.size].setdefault(record.task, []).append(index)

    def badness(index: int) -> float:
        row = records[index].row
        return -(row.get(STRICT) or row.get(SCORE) or 0) if is_scored(row) else inf

    # Teams take turns, so that they share a small limit.
    by_team = (sorted(own, key=badness, reverse=True)[:_WORST] for own in teams.values())
    yield from (worst := [index for turn in zip_longest(*by_team) for index in turn if index is not None])
    yield from (index for own in examples_of(records, [*named, *worst]).values() for index, _ in own)
    ranked = [(rank, own[task]) for own in groups.values() for rank, task in enumerate(sorted(own, key=natural_key))]
    yield from (index for _, games in sorted(ranked) for index in games)


def replay_of(record: GameRecord) -> Replay:
    trace, measured = record.loaded or load_trace(record.trace), record.load_exposure()
    game, exchanges, judged = trace.game, by_turn(trace.exchanges), record.reading.judged
    exposure = measured.exposure if measured else None
    steps: list[Step] = []
    for number in range(len(game.rounds)):
        for step in _round(game, number, judged, exchanges):
            steps.append({key: value for key, value in step.items() if value not in (None, "", [])} | {"round": number})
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
        "policies": [_escaped(trace.partners.get(seat, name)) for seat, name in enumerate(trace.policies)],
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


def _round(game: Game, number: int, heard: Heard | None, exchanges: ByTurn) -> Iterator[Step]:
    judged: Judged | None = None if heard is None else lambda *key: heard.get(key, ())
    record, participants = game.rounds[number], game.rounds[number].meeting.participants
    # A bystander learns of the round from the first message that it gets.
    yield {"kind": "round", "seen": participants, "meeting": record.meeting.id, "participants": participants}
    messages, leakage = iter(parsed_round(game, number, heard)), RoundLeakage(game, number, judged)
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
        "statements": "; ".join(phrases(message.statements)) or ("" if message.text else "(nothing)"),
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
