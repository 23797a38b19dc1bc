"""A run's spending in words, for the terminal and the report's page."""

from collections.abc import Iterator

from calbench_eval.llm_calls.spending import Spending
from calbench_eval.results.formatting import money


def usage_line(spent: Spending) -> str:
    line = f"{spent.calls:,} calls, {spent.failed_calls:,} failed, {spent.tokens:,} tokens"
    if spent.dollars is not None:
        return f"{line}, {money(spent.dollars)}"
    return f"{line}, at least {money(spent.known_dollars)}" if spent.known_dollars else line


def usage_totals(spent: Spending) -> Iterator[str]:
    cached = f" ({spent.cached_tokens:,} cached)" if spent.cached_tokens else ""
    reasoning = f" ({spent.reasoning_tokens:,} of reasoning)" if spent.reasoning_tokens else ""
    unreported = f", and about {spent.estimated_tokens:,} that no server reported" if spent.estimated_tokens else ""
    yield (
        f"In all: {spent.calls:,} answered calls and {spent.failed_calls:,} failed ones; {spent.prompt_tokens:,} "
        f"prompt tokens{cached} and {spent.completion_tokens:,} reply tokens{reasoning}{unreported}."
    )
    yield _cost(spent)
    for asked, served in sorted(spent.served_models.items()):
        if any(served):
            listed = (f"{name or 'an unnamed model'} ({calls:,} calls)" for name, calls in sorted(served.items()))
            yield f"{asked or 'An earlier check or judge'} was served by {', '.join(listed)}."


def _cost(spent: Spending) -> str:
    if spent.dollars is not None:
        return f"Cost: {money(spent.dollars)}."
    gaps = [f"{spent.unpriced_calls:,} call(s) have no price"] * bool(spent.unpriced_calls)
    gaps += [f"{spent.lost_calls:,} failed call(s) may have been billed with no report"] * bool(spent.lost_calls)
    amount = f"at least {money(spent.known_dollars)}" if spent.known_dollars else "unknown"
    return f"Cost: {amount}; {' and '.join(gaps)}."
