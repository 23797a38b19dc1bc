"""What a call was billed, read by the code of `calbench eval`, and told to Inspect's totals and limits.

Inspect by itself misses tokens that a server reports only in its total, the costs that servers report, failed calls,
and the calls that a retry takes from a journal. It has no public way to add those.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

from inspect_ai.model import Model, ModelOutput, ModelUsage
from inspect_ai.model._model import _add_model_usage, model_usage_cost
from inspect_ai.util import Limit, sample_limits, time_limit, working_limit
from inspect_ai.util._limit import record_model_cost, record_model_usage, record_turn

from calbench_agents.llm.errors import as_dict
from calbench_agents.llm.responses import Tokens, list_price, read_bill
from calbench_env.text.exchanges import Completion
from calbench_eval.llm_calls.journal import Entry, Spending


@dataclass(frozen=True)
class Billing:
    """The bills of one of Inspect's models. `batch` is whether it uses a batch API, which has prices of its own."""

    model: Model
    batch: bool

    def price(
        self, tokens: Tokens, served: str | None = None, tier: str | None = None, output: ModelOutput | None = None
    ) -> float | None:
        """By the prices that Inspect was given, or else by the provider's list."""
        if tokens.prompt is None or tokens.completion is None:
            return None
        model, usage = self.model, _usage_of(tokens)
        given = model_usage_cost(model, usage, output and output.model_copy(update={"usage": usage}))
        if given is not None or self.batch:
            return given
        url = str(getattr(getattr(model.api, "client", None), "base_url", None) or model.api.base_url)
        return list_price(url, served, tokens, tier) or list_price(url, model.api.service_model_name(), tokens, tier)

    def read(self, body: dict[str, Any], output: ModelOutput | None, secrets: Sequence[str]) -> Completion:
        """`body` is the server's response. `output` has the counts of providers whose format only Inspect knows."""
        if output is not None:
            usage = output.usage or ModelUsage()
            cached, written = usage.input_tokens_cache_read, usage.input_tokens_cache_write
            counts = {
                "prompt_tokens": usage.input_tokens + (cached or 0) + (written or 0),
                "completion_tokens": usage.output_tokens,
                "total_tokens": usage.total_tokens,
                "reasoning_tokens": usage.reasoning_tokens,
                "cached_tokens": cached,
                "cache_creation_input_tokens": written,
            }
            reported = {"cost": usage.total_cost} | as_dict(body.get("usage"))
            body = body | {"model": output.model or None, "usage": reported | counts}
        return read_bill(body, secrets, partial(self.price, output=output))

    def count_output(self, output: ModelOutput, entry: Entry) -> None:
        """Correct an output's usage, which Inspect is about to count, and count what Inspect will still miss."""
        assert entry.reply is not None
        if entry.reply.prompt_tokens is None:
            _count_against_limits(Spending(estimated_tokens=Spending().plus(entry).estimated_tokens))
            return
        written = output.usage.input_tokens_cache_write if output.usage else None
        output.usage = usage = _usage_of(_tokens_of(entry.reply, written), entry.reply.dollars)
        # Where Inspect has prices, it puts them in place of the cost that the server reported.
        counted = model_usage_cost(self.model, usage, output)
        if counted is not None and usage.total_cost is not None:
            _add_model_usage(str(self.model), ModelUsage(total_cost=usage.total_cost - counted), self.model.role)
            record_model_cost(usage.total_cost - counted)

    def count_failure(self, entry: Entry) -> None:
        """Count an attempt that gave no output. The estimate for a lost one counts only against the limits."""
        _count_against_limits(Spending().plus(entry))
        if entry.reply is not None:
            usage = _usage_of(_tokens_of(entry.reply, None), entry.reply.dollars)
            _add_model_usage(str(self.model), usage, self.model.role)


@contextmanager
def limits_after(earlier: Iterable[Entry]) -> Iterator[None]:
    """Count the calls of a game's earlier attempts against the sample's limits, which Inspect starts from zero."""
    entries, limits = list(earlier), sample_limits()
    _count_against_limits(reduce(Spending.plus, entries, Spending()))
    seconds = sum(entry.seconds or (entry.reply and entry.reply.seconds) or 0.0 for entry in entries)
    with time_limit(_seconds_left(limits.time, seconds)), working_limit(_seconds_left(limits.working, seconds)):
        yield


def _seconds_left(limit: Limit, used: float) -> float | None:
    if limit.limit is None or not used:
        return None
    if used >= limit.limit:
        raise RuntimeError(f"the game's earlier calls took {used:.1f} s, and its time limit is {limit.limit:g} s")
    return limit.limit - used


def _count_against_limits(spent: Spending) -> None:
    inputs = spent.prompt_tokens + spent.estimated_tokens
    usage = ModelUsage(input_tokens=inputs, output_tokens=spent.completion_tokens, total_tokens=spent.tokens)
    record_model_usage(usage)
    record_model_cost(spent.known_dollars + spent.lost_dollars)
    for _ in range(spent.calls):
        record_turn()


def _tokens_of(bill: Completion, cache_writes: int | None) -> Tokens:
    return Tokens(bill.prompt_tokens, bill.completion_tokens, bill.cached_tokens, bill.reasoning_tokens, cache_writes)


def _usage_of(tokens: Tokens, dollars: float | None = None) -> ModelUsage:
    """In Inspect's terms, where `input_tokens` leaves out the cache's."""
    prompt, completion = tokens.prompt or 0, tokens.completion or 0
    return ModelUsage(
        input_tokens=prompt - (tokens.cached or 0) - (tokens.cache_writes or 0),
        output_tokens=completion,
        total_tokens=prompt + completion,
        input_tokens_cache_write=tokens.cache_writes,
        input_tokens_cache_read=tokens.cached,
        reasoning_tokens=tokens.reasoning,
        total_cost=dollars,
    )
