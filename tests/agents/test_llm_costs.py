"""The tokens and dollars of one call. Providers' addresses are only looked up in the price list, never called."""

import json
import sys
from functools import partial

import pytest

from calbench_agents.llm.errors import CallError
from calbench_agents.llm.policy import Model
from calbench_agents.llm.responses import price_of, read_response
from calbench_agents.llm.settings import ModelSettings
from calbench_env.text.exchanges import Completion, Exchange, usage_of
from mock_model import Response

PRICES = {"input_price": 2, "cached_price": 0.5, "output_price": 8}
OPENAI = "https://api.openai.com/v1"


@pytest.fixture
def call(serve):
    def ask(usage, ending="stop", **settings):
        choice = {"message": {"content": "a"}, "finish_reason": ending}
        server.script = lambda _: Response({"model": "gpt-4o", "choices": [choice], "usage": usage})
        return Model({"model": "gpt-4o", "base_url": server.url} | settings).complete(
            [{"role": "user", "content": "a"}]
        )

    server = serve()
    return ask


def used(prompt=10, completion=5, **more):
    return {"prompt_tokens": prompt, "completion_tokens": completion} | more


def thought(tokens):
    return {"completion_tokens_details": {"reasoning_tokens": tokens}}


def test_reasoning_that_is_billed_outside_the_completion_is_counted(call):
    reply = call(used(total_tokens=915))
    assert reply.prompt_tokens + reply.completion_tokens == 915
    assert reply.reasoning_tokens == 900


@pytest.mark.parametrize(
    ("usage", "counts"),
    [
        (used(total_tokens=15), (10, None, 5, None)),
        (used(total_tokens=15, prompt_tokens_details={"cached_tokens": 4}, **thought(3)), (10, 4, 5, 3)),
        (used(total_tokens=18, prompt_tokens_details={"cached_tokens": 3}, **thought(3)), (10, 3, 8, 3)),
        (used(**thought(900)), (10, None, 905, 900)),
        (used(total_tokens=15, **thought(6)), (10, None, 5, 5)),
        (used(prompt_cache_hit_tokens=6, prompt_cache_miss_tokens=4), (10, 6, 5, None)),
        (used(cache_read_input_tokens=6, prompt_tokens_details={"cached_tokens": 0}), (10, 6, 5, None)),
        (used(total_tokens=21, cache_read_input_tokens=6), (16, 6, 5, None)),
        (used(cache_read_input_tokens=60), (70, 60, 5, None)),
        ({"input_tokens": 9, "output_tokens": 5, "cache_read_input_tokens": 2}, (11, 2, 5, None)),
        ({"prompt_tokens": 10, "total_tokens": 30}, (10, None, 20, None)),
        (used(10.0, 5.0, total_tokens=0, prompt_tokens_details=None, **thought(-1)), (10, None, 5, None)),
        (used(0, 0, total_tokens=0, **thought(0)), (None, None, None, None)),
        (used(10**400, True), (None, None, None, None)),
    ],
    ids=range(14),
)
def test_each_spelling_of_usage_gives_the_billed_tokens(call, usage, counts):
    reply = call(usage)
    assert (reply.prompt_tokens, reply.cached_tokens, reply.completion_tokens, reply.reasoning_tokens) == counts


@pytest.mark.parametrize(
    ("usage", "settings", "dollars"),
    [
        (used(cost=0.25), PRICES, 0.25),
        (used(cost=0), PRICES, 0),
        (used(cost_in_usd_ticks=5 * 10**9), {}, 0.5),
        (used(cost=0.25, is_byok=True, cost_details={"upstream_inference_cost": 5}), {}, 5.25),
        (used(cost=0.25, is_byok=True), {}, None),
        (used(cached_tokens=4, total_tokens=915, cost=float("nan")), PRICES, (6 * 2 + 4 * 0.5 + 905 * 8) / 1e6),
        (used(cached_tokens=4), {"input_price": 2, "output_price": 8}, 60 / 1e6),
        (used(), {"input_price": 0, "output_price": 0}, 0),
        (used(), {}, None),  # A local "gpt-4o".
        (None, PRICES, None),
        ({"prompt_tokens": 10}, PRICES, None),
        (used(0, 0, cost=0), PRICES, None),
    ],
    ids=range(12),
)
def test_the_cost_is_the_servers_or_else_by_the_users_prices_or_else_unknown(call, usage, settings, dollars):
    assert call(usage, **settings).dollars == dollars


@pytest.mark.parametrize("ending", ["refusal", "error"])
def test_a_failed_call_carries_its_tokens_and_cost(call, ending):
    with pytest.raises(CallError) as raised:
        call(used(total_tokens=915, cached_tokens=4, cost=0.25), ending, attempts=1)
    assert raised.value.billed == Completion(None, None, None, "gpt-4o", 10, 905, None, 900, 4, 0.25)


def test_a_list_price_needs_no_key_and_belongs_to_the_providers_own_address(monkeypatch):
    def price(cached=0, **settings):
        return Model({"model": "gpt-4o-2024-08-06", "base_url": OPENAI} | settings).price(1000, 100, cached)

    assert (price(), price(400), price(400, **PRICES)) == pytest.approx((0.0035, 0.003, 0.0022))
    for url in ("http://127.0.0.1:8000/v1", "https://api.openai.com.example.org/v1"):
        assert price(base_url=url) is None
    assert (price(model="no-such-model"), price(extra_body={"service_tier": "no-such-tier"})) == (None, None)
    assert Model({"model": "gpt-4o"} | PRICES, client=str).price(1000, 100) is None
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    assert price() is None


def listed_dollars(url, model, usage, reply, **settings):
    choice = {"message": {"content": "a"}, "finish_reason": "stop"}
    body = json.dumps({"model": model, "choices": [choice], "usage": usage} | reply).encode()
    price = partial(price_of, ModelSettings(model=model, base_url=url, **settings))
    return read_response(200, {}, body, [], price).dollars


@pytest.mark.parametrize(
    ("asked", "served", "dollars"),
    [
        (None, None, 0.8),
        (None, "priority", 2.0),
        ("auto", "flex", 0.4),
        ("priority", "default", 0.8),
        ("priority", None, 2.0),
        (None, "no-such-tier", None),
    ],
)
def test_a_list_price_is_that_of_the_tier_that_served_the_call(asked, served, dollars):
    usage, reply = used(100_000, 10_000), {"service_tier": served}
    assert listed_dollars(OPENAI, "gpt-5.5", usage, reply, extra_body={"service_tier": asked}) == dollars


def test_reasoning_has_its_own_list_price():
    usage = used(1000, 11_000, **thought(10_000))
    dollars = listed_dollars("https://api.perplexity.ai", "sonar-deep-research", usage, {})
    assert dollars == pytest.approx((1000 * 2 + 1000 * 8 + 10_000 * 3) / 1e6)


def test_prices_are_no_part_of_a_models_identity():
    assert Model({"model": "m"} | PRICES).identity() == Model({"model": "m"}).identity()


def test_a_sum_is_unknown_if_any_call_lacks_its_part():
    def sums(*replies):
        usage = usage_of([Exchange(0, "talk", 0, 0, [], reply, ()) for reply in replies])
        return usage.reasoning_tokens, usage.cached_tokens, usage.dollars

    known = Completion("a", reasoning_tokens=3, cached_tokens=2, dollars=0.25)
    assert (sums(known, known), sums(known, Completion("a"))) == ((6, 4, 0.5), (None, None, None))
