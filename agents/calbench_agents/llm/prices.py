"""What tokens cost: by the user's prices, or else by the list that ships inside `genai-prices`. Nothing is fetched."""

import re

from calbench_agents.llm.settings import OPENAI_URL, ModelSettings
from calbench_agents.llm.tokens import Tokens
from calbench_env.errors import missing_extra


def price_of(settings: ModelSettings, tokens: Tokens, served_model: str | None = None) -> float | None:
    """In dollars. None if the price or the tokens are unknown."""
    if tokens.prompt is None or tokens.completion is None:
        return None
    if settings.input_price is None or settings.output_price is None:
        return _listed_price(settings, tokens, served_model) or _listed_price(settings, tokens, settings.model)
    cached = tokens.cached or 0
    cached_price = settings.input_price if settings.cached_price is None else settings.cached_price
    prompt = (tokens.prompt - cached) * settings.input_price + cached * cached_price
    return (prompt + tokens.completion * settings.output_price) / 10**6


def _listed_price(settings: ModelSettings, tokens: Tokens, model: str | None) -> float | None:
    standard_tier = settings.extra_body.get("service_tier") in (None, "auto", "default")
    if not model or not standard_tier or missing_extra("llm", ("genai_prices",)):
        return None
    from genai_prices import Usage, calc_price

    url = (settings.base_url or OPENAI_URL).lower()
    usage = Usage(
        input_tokens=tokens.prompt,
        output_tokens=tokens.completion,
        cache_read_tokens=tokens.cached or 0,
        cache_write_tokens=tokens.cache_writes or 0,
    )
    try:
        listed = calc_price(usage, model, provider_api_url=url)
    except (LookupError, ValueError):
        return None
    # The library matches only the start of a URL, so it would take api.openai.com.example.org for OpenAI.
    if not re.match(rf"(?:{listed.provider.api_pattern})(?:(?<=[./:])|(?![\w.-]))", url):
        return None
    # It also gives 0 for a model that it lists without prices.
    return float(listed.total_price) if listed.model_price.input_mtok or listed.model_price.output_mtok else None
