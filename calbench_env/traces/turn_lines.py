"""The lines of a trace that hold a game's turns.

`attempt_line` defines them. Most attempts hold no text, and are made of parts that recur in every game. Joining those
parts, each encoded once, gives the same bytes in a third of the time.
"""

from functools import lru_cache
from typing import Any

from calbench_env.io.action_json import action_to_json, statement_to_json
from calbench_env.io.json_files import to_line
from calbench_env.rules.actions import Reschedule, Schedule, Send
from calbench_env.rules.game import Attempt, Game
from calbench_env.rules.statements import Available, Cost, Score, Statement
from calbench_env.rules.view import Phase
from calbench_env.text.exchanges import Exchange, by_turn
from calbench_env.traces.results import Exchanges

_END = b"]}\n"
_ANSWERS = (Cost, Score, Available)


def turn_lines(game: Game, exchanges: Exchanges) -> list[bytes]:
    lines, turns = [], by_turn(exchange for own in exchanges.values() for exchange in own)
    for index, record in enumerate(game.rounds):
        has_text = any(message.text for message in record.messages)
        for attempt in record.attempts:
            agent, phase, sweep, actions, rejection = attempt
            if turns and (waiting := turns.get((index, phase, sweep, agent))):
                line = attempt_line(index, attempt, waiting.pop(0))
            elif has_text or rejection is not None:
                line = attempt_line(index, attempt)
            else:
                line = _without_actions(index, phase, sweep, agent)
                if actions:
                    parts = [_send(action) if isinstance(action, Send) else _booking(action) for action in actions]
                    line = line.removesuffix(_END) + b",".join(parts) + _END
            lines.append(line)
    return lines


def attempt_line(index: int, attempt: Attempt, exchange: Exchange | None = None) -> bytes:
    agent, phase, sweep, actions, rejection = attempt
    line = {"type": "turn", "round": index, "phase": str(phase), "sweep": sweep, "agent": agent}
    line["actions"] = [action_to_json(action) for action in actions]
    if rejection is not None:
        line["rejection"] = rejection
    if exchange is not None:
        line["exchange"] = {"sent": exchange.sent, "reply": exchange.reply, "flaws": exchange.flaws}
    return to_line(line)


def _send(send: Send) -> bytes:
    # Answers come by the dozen, and their fields are quicker to hash than they are.
    parts = [
        _answer(said.kind, said.slot, said.value, said.about) if isinstance(said, _ANSWERS) else _statement(said)
        for said in send.statements
    ]
    return _send_opening(tuple(send.to)) + b",".join(parts) + b"]}"


@lru_cache(maxsize=4096)
def _without_actions(index: int, phase: Phase, sweep: int, agent: int) -> bytes:
    return attempt_line(index, Attempt(agent, phase, sweep, (), None))


@lru_cache(maxsize=1024)
def _send_opening(to: tuple[int, ...]) -> bytes:
    return to_line(action_to_json(Send(to))).removesuffix(_END)


@lru_cache(maxsize=4096)
def _booking(action: Reschedule | Schedule) -> bytes:
    return to_line(action_to_json(action)).rstrip()


@lru_cache(maxsize=4096)
def _statement(statement: Statement) -> bytes:
    return to_line(statement_to_json(statement)).rstrip()


@lru_cache(maxsize=4096)
def _answer(kind: str, *fields: Any) -> bytes:
    (answer,) = (each(*fields) for each in _ANSWERS if each.kind == kind)
    return _statement(answer)
