"""Writing a game to a trace, and replaying one. docs/reference/formats.md describes the format."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, Field, TypeAdapter

from calbench_env.errors import FieldError, InputError, brief
from calbench_env.io.files import StrPath, digest, read_records, to_line
from calbench_env.io.validation import Natural, action_from_json, action_to_json, statement_to_json, validated
from calbench_env.labels.leaks import Leak, count_probes, find_leaks
from calbench_env.metrics.leakage import Judged, has_text
from calbench_env.metrics.results import Metrics
from calbench_env.metrics.score import Scorecard
from calbench_env.rules.game import Game
from calbench_env.rules.player import Action, Send
from calbench_env.rules.statements import Statement
from calbench_env.scenarios.files import parse_scenario, scenario_to_json
from calbench_env.settings import GameSettings
from calbench_env.text.exchanges import Chat, Exchange, ToolCall, Usage, by_turn, usage_of
from calbench_env.upgrade import upgrade_trace_result
from calbench_env.version import ENV_VERSION, __version__

FORMAT = "calbench-trace"
FORMAT_VERSION = 2
_UNNAMED_PROMPTS = "1"  # The version of the prompts, where a header names none.
_CHECKSUM, _END = b',"sha256":"', b'"}\n'

Exchanges = Mapping[int, Sequence[Exchange]]  # The exchanges of each text seat.


@dataclass(frozen=True)
class Result:
    """A game's metrics, or the error that it was lost to. A game that a policy crashed has both."""

    metrics: Metrics | None
    error: str | None = None
    traceback: str | None = None
    overflow: bool = False  # Whether the error was a prompt that exceeded the model's context window.
    usage: dict[int, Usage] | None = None
    leaks: tuple[Leak, ...] | None = None  # `leaks` and `probes` are both None if no errand has a label.
    probes: int | None = None
    crashed: int | None = None  # The seat whose policy crashed or ran out of time.
    has_text: bool = False

    @property
    def status(self) -> str:
        if self.metrics is not None:
            return "ok" if self.crashed is None else "crashed"
        return "context_overflow" if self.overflow else "errored"


def result_of(game: Game, metrics: Metrics, exchanges: Exchanges) -> Result:
    result = Result(metrics, usage=usage_by_seat(exchanges), has_text=has_text(game))
    if not any(errand.label for errand in game.scenario.errands):
        return result
    return replace(result, leaks=tuple(find_leaks(game)), probes=count_probes(game))


def usage_by_seat(exchanges: Exchanges) -> dict[int, Usage] | None:
    return {seat: usage_of(own) for seat, own in exchanges.items()} or None


@dataclass(frozen=True)
class Trace:
    """A stored game, loaded and replayed through the rules."""

    game: Game
    settings: GameSettings
    team: str
    policies: tuple[str, ...]
    seed: int
    package_version: str
    stored: Result
    exchanges: tuple[Exchange, ...] = ()
    """Every prompt and reply of the text seats, in order."""
    repeat: int = 0
    nosy: int | None = None
    models: Mapping[int, str] = field(default_factory=dict)
    """The name of the language model in each seat that has one."""
    prompt_versions: Mapping[int, str] = field(default_factory=dict)
    """The version of the built-in prompts for each seat that has a model or played in words."""
    calls_model: bool = False
    """Whether a seat has a language model, or a user's policy that declares that it calls one."""
    partners: Mapping[int, str] = field(default_factory=dict)
    """For each seat that holds a population, the id of the member that was drawn."""
    tool_calls: Mapping[int, Sequence[ToolCall]] = field(default_factory=dict)
    """For each seat that was played through tools, its calls in order."""

    def requests(self) -> list[Chat]:
        """Return the full list of messages that was sent in each exchange."""
        requests, chats = [], dict[int, Chat]()
        for exchange in self.exchanges:
            chats[exchange.agent] = [*chats.get(exchange.agent, []), *exchange.sent]
            requests.append(chats[exchange.agent])
        return requests

    def rescore(self, judged: Judged | None = None) -> Metrics:
        """Compute the metrics again from the stored turns, with this release's code."""
        return Scorecard(self.game, self.settings.weights, self.settings.oracle_seconds, judged).metrics()


class _Model(BaseModel):
    model: str
    prompt_version: str = _UNNAMED_PROMPTS


class _Header(BaseModel):
    package_version: str
    team: str
    policies: tuple[str, ...]
    seed: int
    settings: dict[str, Any]
    scenario: dict[str, Any]
    repeat: Natural = 0
    nosy: Natural | None = None
    models: dict[int, _Model] = {}
    calls_model: bool = False
    partners: dict[int, str] = {}
    tool_calls: dict[int, list[ToolCall]] = {}
    prompt_version: str = _UNNAMED_PROMPTS


class _Attempt(BaseModel):
    type: Literal["turn"]
    actions: Annotated[list[Any], Field(strict=True)]
    rejection: str | None = None
    exchange: dict[str, Any] | None = None


_RESULT, _EXCHANGE = TypeAdapter(Result), TypeAdapter(Exchange)
_REQUIRED = ("metrics", "error", "traceback")  # A result's other fields are stored only if they are set.


def trace_lines(
    game: Game,
    settings: GameSettings,
    result: Result,
    team: str,
    policies: Sequence[str],
    seed: int,
    exchanges: Exchanges | None = None,
    notes: Mapping[str, Any] | None = None,
) -> list[bytes]:
    """Return the lines of a game's trace. The `notes` that are not None are added to the header."""
    header = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "env_version": ENV_VERSION,
        "package_version": __version__,
        "team": team,
        "policies": policies,
        "seed": seed,
        "settings": settings.model_dump(),
        **{key: value for key, value in (notes or {}).items() if value is not None},
        "scenario": scenario_to_json(game.scenario),
    }
    ending = {key: value for key, value in vars(result).items() if key in _REQUIRED or value != getattr(Result, key)}
    if (metrics := result.metrics) is not None:  # Dicts are written twice as fast as dataclasses.
        parts = {"agents": list(map(vars, metrics.agents)), "rounds": list(map(vars, metrics.rounds))}
        ending["metrics"] = vars(metrics) | parts
    return with_checksum([to_line(header), *turn_lines(game, exchanges or {}), to_line({"type": "result", **ending})])


# Each part of a turn that recurs is encoded only once. A record is looked up by this tuple, which hashes quickly.
_FIELDS = {kind: attrgetter("__class__", *kind.__match_args__) for kind in get_args(Statement | Action)}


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


_recipients = lru_cache(maxsize=4096)(_json)


@lru_cache(maxsize=4096)
def _opening(index: int, phase: str, sweep: int, agent: int) -> bytes:
    return f'{{"type":"turn","round":{index},"phase":"{phase}","sweep":{sweep},"agent":{agent},"actions":['.encode()


def _action(action: Action) -> bytes:
    if not isinstance(action, Send):
        return _encoded(*_FIELDS[type(action)](action))
    statements = b",".join([_encoded(*_FIELDS[type(said)](said)) for said in action.statements])
    text = b',"text":' + _json(action.text) if action.text else b""
    return b'{"type":"send","to":%b,"statements":[%b]%b}' % (_recipients(action.to), statements, text)


@lru_cache(maxsize=8192)
def _encoded(kind: Any, *fields: Any) -> bytes:
    return _json((action_to_json if issubclass(kind, Action) else statement_to_json)(kind(*fields)))


def with_checksum(lines: list[bytes]) -> list[bytes]:
    """Add a last field to the last line: the digest of every byte before that field."""
    earlier, last = lines[:-1], lines[-1].removesuffix(b"}\n")
    return [*earlier, last + _CHECKSUM + digest([*earlier, last]).encode() + _END]


def checksum_holds(trace: bytes) -> bool:
    covered, _, rest = trace.rpartition(_CHECKSUM)
    return rest == digest([covered]).encode() + _END


def read_result(path: StrPath) -> Result | None:
    """Load only the result on a trace's last line. Return None if the file is missing or truncated."""
    return parse_result(Path(path).read_bytes()) if Path(path).exists() else None


def parse_result(trace: bytes) -> Result | None:
    try:
        return _RESULT.validate_python(json.loads(trace.rstrip().rpartition(b"\n")[2]))
    except (ValueError, RecursionError):
        return None


def load_trace(path: StrPath) -> Trace:
    """Load and replay a trace. A bad one raises an `InputError` that names the file, line and field."""
    (line, first), *records = list(read_records(path)) or [(1, {})]
    exchanges, result = [], None
    try:
        header = _parse_header(first)
        settings = GameSettings(**header.settings)
        game = Game(parse_scenario(header.scenario), settings.rules)
        for line, record in records:  # noqa: B007 (an error names the line)
            if result is not None:
                raise InputError("comes after the result, which ends a trace")
            if record.get("type") == "result":
                result = _parse_result(upgrade_trace_result(first, record, game), game)
            elif exchange := _replay(game, record):
                exchanges.append(exchange)
        if result is None:
            raise InputError("the trace is cut off: its last line is not the result")
    except InputError as error:
        raise InputError(f"{path}, line {line}: {error}") from None
    models = {seat: seated.model for seat, seated in header.models.items()}
    versions: dict[int, str] = {exchange.agent: header.prompt_version for exchange in exchanges}
    versions |= {seat: seated.prompt_version for seat, seated in header.models.items()}
    origin = header.model_dump(include={"team", "policies", "seed", "package_version", "repeat", "nosy", "partners"})
    origin |= {"models": models, "prompt_versions": versions, "calls_model": header.calls_model or bool(models)}
    return Trace(game, settings, stored=result, exchanges=tuple(exchanges), tool_calls=header.tool_calls, **origin)


def _parse_header(record: dict[str, Any]) -> _Header:
    if record.get("format") != FORMAT:
        raise InputError("not a CalBench trace")
    for name, known in (("version", (1, FORMAT_VERSION)), ("env_version", (ENV_VERSION,))):
        if record.get(name) not in known:
            raise FieldError(name, f"this release reads {' and '.join(map(str, known))}, not {brief(record.get(name))}")
    return validated(_Header.model_validate, record)


def _parse_result(record: dict[str, Any], game: Game) -> Result:
    result = validated(_RESULT.validate_python, record)
    if result.crashed is not None:
        game.abandon(result.crashed)
    if (result.error is None or result.metrics is not None) and not game.over:
        raise InputError("the result comes before the game's end, so turns are missing")
    seats, metrics = range(game.scenario.num_agents), result.metrics
    size = (len(seats), len(game.rounds))
    fits = result.error is not None if metrics is None else (len(metrics.agents), len(metrics.rounds)) == size
    if not fits or any(seat not in seats for seat in [*(result.usage or ()), result.crashed or 0]):
        raise InputError("the result does not match this game's agents and rounds")
    return result


def _replay(game: Game, record: dict[str, Any]) -> Exchange | None:
    """Play a stored attempt, and return its prompt and reply if it was made in words."""
    attempt = validated(_Attempt.model_validate, record)
    when = {"round": len(game.rounds) - 1, "phase": str(game.phase), "sweep": game.sweep, "agent": game.agent}
    for name, value in when.items():
        if record.get(name) != value:
            raise FieldError(name, f"is {brief(record.get(name))}, but by the rules it is {value!r}")
    if attempt.rejection is not None:
        game.reject(attempt.rejection)
    elif reason := game.play([action_from_json(data, f"actions[{i}]") for i, data in enumerate(attempt.actions)]):
        raise FieldError("actions", reason)
    return None if attempt.exchange is None else validated(_EXCHANGE.validate_python, attempt.exchange | when)
