"""Reads the `usage` of a response, in any provider's spelling."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

from calbench_agents.llm.errors import as_dict

_CACHED = (
    "prompt_tokens_details.cached_tokens",
    "input_tokens_details.cached_tokens",
    "prompt_cache_hit_tokens",
    "cache_read_input_tokens",
    "cached_tokens",
)
_CACHE_WRITES = (
    "prompt_tokens_details.cache_write_tokens",
    "input_tokens_details.cache_write_tokens",
    "cache_creation_input_tokens",
)
_REASONING = (
    "completion_tokens_details.reasoning_tokens",
    "output_tokens_details.reasoning_tokens",
    "reasoning_tokens",
)
_TICKS_PER_DOLLAR = 10**10
_LARGEST = 10**15  # Anything larger is no real count or cost, and could overflow a float.


@dataclass(frozen=True)
class Tokens:
    """A call's tokens. `cached` and `cache_writes` are parts of `prompt`, and `reasoning` is part of `completion`."""

    prompt: int | None
    completion: int | None
    cached: int | None = None
    reasoning: int | None = None
    cache_writes: int | None = None


def read_tokens(usage: dict[str, Any]) -> Tokens:
    prompt = _count(usage, "prompt_tokens", "input_tokens")
    completion, total = _count(usage, "completion_tokens", "output_tokens"), _count(usage, "total_tokens")
    cached, writes, reasoning = (_count(usage, *paths) for paths in (_CACHED, _CACHE_WRITES, _REASONING))
    cache = (cached or 0) + (writes or 0)
    if prompt is not None:
        unexplained = None if total is None or completion is None else total - prompt - completion
        anthropic = "prompt_tokens" not in usage and "input_tokens_details" not in usage
        if cache > prompt or (cache == unexplained != reasoning) or (anthropic and unexplained != 0):
            prompt += cache  # The server counts the cache's tokens outside the prompt.
    if not prompt:  # No prompt is empty, so 0 means that the server does not count tokens.
        return Tokens(None, completion or None, reasoning=reasoning if completion else None)
    if total is not None and total >= prompt + (completion or 0):
        if completion is not None and (outside := total - prompt - completion):
            reasoning = max(reasoning or 0, outside)
        completion = total - prompt
    elif completion is not None and reasoning is not None and reasoning > completion:
        completion += reasoning
    if reasoning is not None:
        reasoning = None if completion is None else min(reasoning, completion)
    return Tokens(prompt, completion, cached, reasoning, writes)


def reported_dollars(usage: dict[str, Any]) -> float | None:
    if (ticks := _count(usage, "cost_in_usd_ticks")) is not None:
        return ticks / _TICKS_PER_DOLLAR
    cost = _number(usage, "cost", "cost.total_cost")
    if cost is not None and usage.get("is_byok") is True:  # The gateway's cost is then only its fee.
        upstream = _number(usage, "cost_details.upstream_inference_cost")
        return None if upstream is None else cost + upstream
    return cost


def _number(usage: dict[str, Any], *paths: str) -> float | None:
    """The largest valid value, since a gateway may leave 0 in the spellings that it does not fill."""
    values: list[Any] = [reduce(_field, path.split("."), usage) for path in paths]
    return max((float(v) for v in values if type(v) in (int, float) and 0 <= v < _LARGEST), default=None)


def _field(value: Any, name: str) -> Any:
    return as_dict(value).get(name)


def _count(usage: dict[str, Any], *paths: str) -> int | None:
    value = _number(usage, *paths)
    return int(value) if value is not None and value.is_integer() else None
