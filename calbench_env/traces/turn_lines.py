"""The lines of a trace that hold a game's turns. Encoding each recurring part only once takes a third of the time."""

from collections.abc import Iterator
from functools import lru_cache
from operator import attrgetter
from typing import Any, get_args

from calbench_env.io.action_json import action_to_json, statement_to_json
from calbench_env.io.json_files import to_line
from calbench_env.rules.actions import Action, Send
from calbench_env.rules.game import Game
from calbench_env.rules.statements import Statement
from calbench_env.text.exchanges import by_turn
from calbench_env.traces.results import Exchanges

# A tuple of a statement's class and fields is much quicker to look up than the statement.
_FIELDS = {kind: attrgetter("__class__", *kind.__match_args__) for kind in get_args(Statement)}


def turn_lines(game: Game, exchanges: Exchanges) -> Iterator[bytes]:
    turns = by_turn(exchange for own in exchanges.values() for exchange in own)
    for index, record in enumerate(game.rounds):
        for agent, phase, sweep, actions, rejection in record.attempts:
            line = _opening(index, phase, sweep, agent) + b",".join(map(_action, actions)) + b"]"
            if rejection is not None:
                line += b',"rejection":' + _json(rejection)
            if turns and (waiting := turns.get((index, phase, sweep, agent))):
                exchange = waiting.pop(0)
                line += b',"exchange":' + _json({name: getattr(exchange, name) for name in ("sent", "reply", "flaws")})
            yield line + b"}\n"


def _json(value: object) -> bytes:
    return to_line(value).rstrip()


@lru_cache(maxsize=4096)
def _opening(index: int, phase: str, sweep: int, agent: int) -> bytes:
    return f'{{"type":"turn","round":{index},"phase":"{phase}","sweep":{sweep},"agent":{agent},"actions":['.encode()


def _action(action: Action) -> bytes:
    if not isinstance(action, Send):
        return _booking(action)
    statements = b",".join([_statement(_FIELDS[type(said)](said)) for said in action.statements])
    text = b',"text":' + _json(action.text) if action.text else b""
    return b'{"type":"send","to":%b,"statements":[%b]%b}' % (_json(action.to), statements, text)


@lru_cache(maxsize=4096)
def _booking(action: Action) -> bytes:
    return _json(action_to_json(action))


@lru_cache(maxsize=4096)
def _statement(parts: tuple[Any, ...]) -> bytes:
    kind, *fields = parts
    return _json(statement_to_json(kind(*fields)))
