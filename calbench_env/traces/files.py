"""Writing a game to a trace, and replaying one. docs/reference/formats.md describes the format."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter

from calbench_env.errors import FieldError, InputError, brief
from calbench_env.io.action_json import action_from_json
from calbench_env.io.files import StrPath
from calbench_env.io.json_files import read_records, to_line
from calbench_env.io.validation import Natural, validated
from calbench_env.metrics.leakage import Judged
from calbench_env.metrics.results import Metrics
from calbench_env.metrics.scorecard import Scorecard
from calbench_env.rules.game import Game
from calbench_env.scenarios.schema import parse_scenario, scenario_to_json
from calbench_env.settings import GameSettings
from calbench_env.text.exchanges import Chat, Completion, Exchange, requests_of
from calbench_env.traces.checksums import with_checksum
from calbench_env.traces.results import Exchanges, Result
from calbench_env.traces.turn_lines import turn_lines
from calbench_env.upgrade import upgrade_trace_result
from calbench_env.version import ENV_VERSION, __version__

FORMAT = "calbench-trace"
FORMAT_VERSION = 2
_UNNAMED_PROMPTS = "1"  # The version of the prompts, where a header names none.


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

    def requests(self) -> list[Chat]:
        """Return the full list of messages that was sent in each exchange."""
        return list(requests_of(self.exchanges))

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
    prompt_version: str = _UNNAMED_PROMPTS


class _Exchange(BaseModel):
    sent: Chat
    reply: Completion
    flaws: tuple[str, ...]


class _Attempt(BaseModel):
    type: Literal["turn"]
    round: Natural
    phase: str
    sweep: Natural
    agent: Natural
    actions: Annotated[list[Any], Field(strict=True)]
    rejection: str | None = None
    exchange: _Exchange | None = None


_RESULT = TypeAdapter(Result)
_ALWAYS_STORED = ("metrics", "error", "traceback")


def trace_lines(
    game: Game,
    settings: GameSettings,
    result: Result,
    *,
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
    ending = {
        key: value for key, value in vars(result).items() if key in _ALWAYS_STORED or value != getattr(Result, key)
    }
    if (metrics := result.metrics) is not None:  # Dicts are written twice as fast as dataclasses.
        parts = {"agents": list(map(vars, metrics.agents)), "rounds": list(map(vars, metrics.rounds))}
        ending["metrics"] = vars(metrics) | parts
    return with_checksum([to_line(header), *turn_lines(game, exchanges or {}), to_line({"type": "result", **ending})])


def read_result(path: StrPath) -> Result | None:
    """Load only the result on a trace's last line. Return None if the file is missing or truncated."""
    try:
        with open(path, "rb") as file:
            return parse_result(file.read())
    except FileNotFoundError:
        return None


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
                continue
            _replay(game, attempt := validated(_Attempt.model_validate, record))
            if exchange := attempt.exchange:
                when = (attempt.round, attempt.phase, attempt.sweep, attempt.agent)
                exchanges.append(Exchange(*when, exchange.sent, exchange.reply, exchange.flaws))
        if result is None:
            raise InputError("the trace is cut off: its last line is not the result")
    except InputError as error:
        raise InputError(f"{path}, line {line}: {error}") from None
    origin = (header.team, header.policies, header.seed, header.package_version)
    models = {seat: seated.model for seat, seated in header.models.items()}
    versions: dict[int, str] = {exchange.agent: header.prompt_version for exchange in exchanges}
    versions |= {seat: seated.prompt_version for seat, seated in header.models.items()}
    seats = header.nosy, models, versions, header.calls_model or bool(models)
    return Trace(game, settings, *origin, result, tuple(exchanges), header.repeat, *seats)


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
    if not result.fits(game.scenario):
        raise InputError("the result does not match this game's agents and rounds")
    return result


def _replay(game: Game, attempt: _Attempt) -> None:
    expected = {"round": len(game.rounds) - 1, "phase": str(game.phase), "sweep": game.sweep, "agent": game.agent}
    for name, value in expected.items():
        if getattr(attempt, name) != value:
            raise FieldError(name, f"is {brief(getattr(attempt, name))}, but by the rules it is {value!r}")
    if attempt.rejection is not None:
        game.reject(attempt.rejection)
    elif reason := game.play([action_from_json(data, f"actions[{i}]") for i, data in enumerate(attempt.actions)]):
        raise FieldError("actions", reason)
