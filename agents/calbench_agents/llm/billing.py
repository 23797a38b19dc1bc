"""A call's tokens, in any provider's spelling, and their cost. List prices come inside `genai-prices`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from calbench_agents.llm.errors import as_dict
from calbench_agents.llm.redaction import redact
from calbench_agents.llm.settings import OPENAI_URL, ModelSettings
from calbench_env.errors import missing_extra
from calbench_env.text.exchanges import Completion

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
_STANDARD_TIERS = (None, "auto", "default", "standard", "on_demand")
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


Pricing = Callable[[Tokens, str | None, str | None], float | None]
"""Gives the dollars for a call's tokens, served model and service tier, where the server reports no cost."""


def read_bill(body: dict[str, Any], secrets: Sequence[str], price: Pricing) -> Completion:
    """A response's served model, tokens and dollars, as a completion with no text."""
    usage = as_dict(body.get("usage"))
    model = redact(name, secrets) if isinstance(name := body.get("model"), str) else None
    tier = body.get("service_tier") or usage.get("service_tier")
    tokens, dollars = _read_tokens(usage), _reported_dollars(usage)
    if dollars is None or (dollars == 0 and tokens.prompt is None):  # A server that counts nothing reports zeros.
        dollars = price(tokens, model, tier if isinstance(tier, str) else None)
    return Completion(
        text=None,
        model=model,
        prompt_tokens=tokens.prompt,
        completion_tokens=tokens.completion,
        reasoning_tokens=tokens.reasoning,
        cached_tokens=tokens.cached,
        dollars=dollars,
    )


def _read_tokens(usage: dict[str, Any]) -> Tokens:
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


def _reported_dollars(usage: dict[str, Any]) -> float | None:
    if (ticks := _count(usage, "cost_in_usd_ticks")) is not None:
        return ticks / _TICKS_PER_DOLLAR
    cost = _number(usage, "cost", "cost.total_cost")
    if cost is not None and usage.get("is_byok") is True:  # The gateway's cost is then only its fee.
        upstream = _number(usage, "cost_details.upstream_inference_cost")
        return None if upstream is None else cost + upstream
    return cost


def _number(usage: dict[str, Any], *paths: str) -> float | None:
    """The largest valid value, since a gateway may leave 0 in the spellings that it does not fill."""
    values: list[Any] = [reduce(lambda held, name: as_dict(held).get(name), path.split("."), usage) for path in paths]
    return max((float(v) for v in values if type(v) in (int, float) and 0 <= v < _LARGEST), default=None)


def _count(usage: dict[str, Any], *paths: str) -> int | None:
    value = _number(usage, *paths)
    return int(value) if value is not None and value.is_integer() else None


def price_of(
    settings: ModelSettings, tokens: Tokens, served_model: str | None = None, served_tier: str | None = None
) -> float | None:
    """In dollars, by the user's prices or else the list's. None if the price or the tokens are unknown."""
    if tokens.prompt is None or tokens.completion is None:
        return None
    if settings.input_price is None or settings.output_price is None:
        url = settings.base_url or OPENAI_URL
        tier = served_tier or str(settings.extra_body.get("service_tier") or "auto")
        return list_price(url, served_model, tokens, tier) or list_price(url, settings.model, tokens, tier)
    cached = tokens.cached or 0
    cached_price = settings.input_price if settings.cached_price is None else settings.cached_price
    prompt = (tokens.prompt - cached) * settings.input_price + cached * cached_price
    return (prompt + tokens.completion * settings.output_price) / 10**6


def list_price(url: str, model: str | None, tokens: Tokens, tier: str | None) -> float | None:
    """The price at the provider whose address is `url`. None unless the list has this model in this service tier."""
    if not model or missing_extra("llm", ("genai_prices",)):
        return None
    from genai_prices import Usage, calc_price

    url = url.lower()
    usage = Usage(
        input_tokens=tokens.prompt,
        output_tokens=tokens.completion,
        output_reasoning_tokens=tokens.reasoning or 0,
        cache_read_tokens=tokens.cached or 0,
        cache_write_tokens=tokens.cache_writes or 0,
    )
    try:
        standard = calc_price(usage, model, provider_api_url=url)
        listed = calc_price(usage, model, provider_api_url=url, price_context={"service_tier": tier or "default"})
    except (LookupError, ValueError):
        return None
    # The library gives the standard price for a tier that it does not know.
    if tier not in _STANDARD_TIERS and listed.total_price == standard.total_price:
        return None
    # It matches only the start of a URL, so it would take api.openai.com.example.org for OpenAI.
    if not re.match(rf"(?:{listed.provider.api_pattern})(?:(?<=[./:])|(?![\w.-]))", url):
        return None
    # It also gives 0 for a model that it lists without prices.
    return float(listed.total_price) if listed.model_price.input_mtok or listed.model_price.output_mtok else None
