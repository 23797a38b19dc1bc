"""Reads a chat server's response: its reply or its error, its tokens in any provider's spelling, and their cost."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from calbench_agents.llm import errors
from calbench_agents.llm.errors import CallError, as_dict, one_line, redact
from calbench_agents.llm.settings import OPENAI_URL, ModelSettings
from calbench_env.errors import missing_extra
from calbench_env.text.exchanges import Completion
from calbench_env.text.replies import without_reasoning

_ENDINGS = ("stop", "length", "max_tokens", "eos", "eos_token", "end_turn", "stop_sequence")
_BROKEN_OFF = re.compile("error|abort|insufficient|cancel|time.?out")
_WITHHELD = re.compile("content_filter|safety|recitation|refus|prohibited|blocklist|spii|guardrail|sensitive")
_STANDARD_TIERS = (None, "auto", "default", "standard", "on_demand")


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


def read_response(
    status: int, headers: Mapping[str, str], content: bytes, secrets: Sequence[str], price: Pricing
) -> Completion:
    """Raises a `CallError` or `FatalCallError` unless the response holds a reply."""
    text = content.decode(errors="replace")
    try:
        body = json.loads(text)
    except (ValueError, RecursionError):
        body = None
    body = as_dict(body[0] if isinstance(body, list) and body else body)
    choice = next(iter(_objects(body.get("choices"))), {})
    reply = _completion(body, choice, secrets, price)
    failure: Exception | None
    if (error := body.get("error") or choice.get("error")) or status >= 300:
        failure = errors.classify_error(status, error or body or text, headers, secrets)
    elif (failure := _withheld(choice, secrets)) is None:
        if _is_whole(reply, choice, as_dict(body.get("usage"))):
            return reply
        shown = one_line(json.dumps(body or text), secrets)
        failure = errors.TransientError(f"HTTP {status} with no reply in it: {shown}")
    raise failure.with_bill(reply, may_be_billed=status < 300) if isinstance(failure, CallError) else failure


def _withheld(choice: dict[str, Any], secrets: Sequence[str]) -> CallError | None:
    """The error for a reply that a retry would not bring."""
    message = as_dict(choice.get("message"))
    endings = [str(choice.get(name)).lower() for name in ("finish_reason", "native_finish_reason")]
    if errors.OVERFLOW.search(endings[0]):
        return errors.ContextOverflowError(f"the reply ended with {one_line(endings[0], secrets)}")
    refusals = (part.get("refusal") for part in (message, *_objects(message.get("content"))))
    if refusal := next((str(words) for words in refusals if words and str(words).strip()), None):
        return errors.RefusalError(f"a refusal or content filter withheld the reply: {one_line(refusal, secrets)}")
    if ending := next(filter(_WITHHELD.search, endings), None):
        return errors.RefusalError(f"the provider's content filter withheld the reply ({one_line(ending, secrets)})")
    return None


def _is_whole(reply: Completion, choice: dict[str, Any], usage: dict[str, Any]) -> bool:
    ending, message = (reply.finish_reason or "").lower(), choice.get("message")
    if not isinstance(message, dict) or _BROKEN_OFF.search(ending):
        return False
    if (reply.text or "").strip():
        return True
    if ending in ("tool_calls", "function_call") and not _tool_arguments(message):
        return False  # The model called a tool, and the server lost the call.
    if reply.reasoning:
        return True
    # A model may choose to say nothing, but then it has read the prompt and written a token to end its reply.
    wrote_nothing = not reply.completion_tokens and 0 in (reply.completion_tokens, usage.get("completion_tokens"))
    ended = ending in _ENDINGS or bool(_tool_arguments(message))
    return ended and not wrote_nothing and usage.get("prompt_tokens") != 0


def _completion(body: dict[str, Any], choice: dict[str, Any], secrets: Sequence[str], price: Pricing) -> Completion:
    def clean(value: Any) -> str | None:
        return redact(value, secrets) if isinstance(value, str) else None

    message = as_dict(choice.get("message"))
    if isinstance(content := message.get("content"), list):  # The reasoning is then a part of another type.
        content = "".join(str(part.get("text") or "") for part in _objects(content) if part.get("type") == "text")
    text = clean(content)
    reasoning = clean(message.get("reasoning_content") or message.get("reasoning"))
    if calls := _tool_arguments(message):
        # Content beside a call may be a second answer, and the parser must then see both. If not, it is only kept.
        answer = without_reasoning(text or "")
        reasoning = "\n".join(filter(None, [reasoning, text])) or None
        text = clean("\n".join([answer, *calls] if "{" in answer else calls))
    bill = read_bill(body, secrets, price)
    return replace(bill, text=text, finish_reason=clean(choice.get("finish_reason")), reasoning=reasoning)


def _tool_arguments(message: dict[str, Any]) -> list[str]:
    """The distinct arguments of a message's tool calls, as JSON text."""
    functions = [call.get("function") for call in _objects(message.get("tool_calls"))] or [message.get("function_call")]
    given = [function["arguments"] for function in _objects(functions) if function.get("arguments") is not None]
    return list(dict.fromkeys(one if isinstance(one, str) else json.dumps(one, ensure_ascii=False) for one in given))


def _objects(value: Any) -> list[dict[str, Any]]:
    return list(map(as_dict, value)) if isinstance(value, list) else []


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
    inputs = (usage, usage.get("prompt_tokens_details"), usage.get("input_tokens_details"))
    outputs = (usage, usage.get("completion_tokens_details"), usage.get("output_tokens_details"))
    prompt = _count([usage], "prompt_tokens", "input_tokens")
    completion, total = _count([usage], "completion_tokens", "output_tokens"), _count([usage], "total_tokens")
    cached = _count(inputs, "cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens")
    writes = _count(inputs, "cache_write_tokens", "cache_creation_input_tokens")
    reasoning = _count(outputs, "reasoning_tokens")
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
    if (ticks := _count([usage], "cost_in_usd_ticks")) is not None:
        return ticks / 10**10
    cost = usage.get("cost")
    dollars = _number([cost], "total_cost") if isinstance(cost, dict) else _number([usage], "cost")
    if dollars is not None and usage.get("is_byok") is True:  # The gateway's cost is then only its fee.
        upstream = _number([usage.get("cost_details")], "upstream_inference_cost")
        return None if upstream is None else dollars + upstream
    return dollars


def _number(holders: Sequence[Any], *names: str) -> float | None:
    """The largest valid value, since a gateway may leave 0 in the spellings that it does not fill."""
    values: list[Any] = [as_dict(holder).get(name) for holder in holders for name in names]
    return max((float(value) for value in values if type(value) in (int, float) and 0 <= value < 1e15), default=None)


def _count(holders: Sequence[Any], *names: str) -> int | None:
    value = _number(holders, *names)
    return int(value) if value is not None and value.is_integer() else None


def price_of(settings: ModelSettings, tokens: Tokens, served: str | None, tier: str | None) -> float | None:
    """In dollars, by the user's prices, or else by the list's for the `served` model and tier. None if unknown."""
    if tokens.prompt is None or tokens.completion is None:
        return None
    if settings.input_price is None or settings.output_price is None:
        url = settings.base_url or OPENAI_URL
        tier = tier or str(settings.extra_body.get("service_tier") or "auto")
        return list_price(url, served, tokens, tier) or list_price(url, settings.model, tokens, tier)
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
