"""What tokens cost: by the user's prices, or else by the list that ships inside `genai-prices`. Nothing is fetched."""

import re

from calbench_agents.llm.settings import OPENAI_URL, ModelSettings
from calbench_agents.llm.tokens import Tokens
from calbench_env.errors import missing_extra

_STANDARD_TIERS = (None, "auto", "default", "standard", "on_demand")


def price_of(
    settings: ModelSettings, tokens: Tokens, served_model: str | None = None, served_tier: str | None = None
) -> float | None:
    """In dollars. None if the price or the tokens are unknown."""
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
