"""Records of a seat's prompts, replies and tool calls, and their usage totals."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import fsum

from calbench_env.text.replies import REPAIRS

Chat = list[dict[str, str]]  # Messages in the shape of chat APIs: each has a `role` and its `content`.


@dataclass(frozen=True)
class Completion:
    """A model's raw reply. Fields that the provider did not report are None."""

    text: str | None
    finish_reason: str | None = None
    reasoning: str | None = None
    """Reasoning that the server returned separately from the text. It is stored but never parsed."""
    model: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    seconds: float | None = None
    reasoning_tokens: int | None = None
    """The part of `completion_tokens` that was reasoning."""
    cached_tokens: int | None = None
    """The part of `prompt_tokens` that was read from the provider's cache."""
    dollars: float | None = None

    @property
    def cut_off(self) -> bool:
        return (self.finish_reason or "").lower() in ("length", "max_tokens")


@dataclass(frozen=True)
class Exchange:
    """One prompt and its reply. A turn has one for each attempt."""

    round: int
    phase: str
    sweep: int
    agent: int
    sent: Chat
    """The messages that this prompt added to the seat's previous one."""
    reply: Completion
    flaws: tuple[str, ...]


@dataclass
class ToolCall:
    """One call of a seat's tools."""

    tool: str
    arguments: str
    """As JSON, or only the beginning and the end of arguments that were refused for their size."""
    result: str | None = None
    """What the agent was told. None for an `end_turn` that was still waiting when the trace was written."""
    failed: bool = False


ByTurn = dict[tuple[int, str, int, int], list[Exchange]]
"""Each turn's exchanges, one per attempt, keyed by round, phase, sweep and agent."""


@dataclass(frozen=True)
class Usage:
    """Usage totals. A total is None if any call omitted that count."""

    calls: int
    prompt_tokens: int | None
    completion_tokens: int | None
    seconds: float | None
    repaired_replies: int
    bad_replies: int
    flaws: dict[str, int]
    shrunk_prompts: int
    """Calls whose prompt token count did not grow, which shows that the server truncated the prompt."""
    reasoning_tokens: int | None = None
    cached_tokens: int | None = None
    dollars: float | None = None


def usage_of(exchanges: Sequence[Exchange]) -> Usage:
    """The totals of one seat's exchanges."""
    replies = [exchange.reply for exchange in exchanges]
    sizes = [reply.prompt_tokens for reply in replies if reply.prompt_tokens]
    bad = sum(not REPAIRS.issuperset(exchange.flaws) for exchange in exchanges)
    return Usage(
        calls=len(exchanges),
        prompt_tokens=total([reply.prompt_tokens for reply in replies]),
        completion_tokens=total([reply.completion_tokens for reply in replies]),
        seconds=float_total([reply.seconds for reply in replies]),
        repaired_replies=sum(bool(exchange.flaws) for exchange in exchanges) - bad,
        bad_replies=bad,
        flaws=dict(sorted(Counter(flaw for exchange in exchanges for flaw in exchange.flaws).items())),
        shrunk_prompts=sum(size <= longest for size, longest in zip(sizes[1:], accumulate(sizes, max), strict=False)),
        reasoning_tokens=total([reply.reasoning_tokens for reply in replies]),
        cached_tokens=total([reply.cached_tokens for reply in replies]),
        dollars=float_total([reply.dollars for reply in replies]),
    )


def by_turn(exchanges: Iterable[Exchange]) -> ByTurn:
    turns: ByTurn = {}
    for exchange in exchanges:
        turns.setdefault((exchange.round, exchange.phase, exchange.sweep, exchange.agent), []).append(exchange)
    return turns


def total(counts: Sequence[int | None]) -> int | None:
    """Sum the counts. Return None if any is missing, since a partial sum would mislead."""
    return None if None in counts else sum(count or 0 for count in counts)


def float_total(amounts: Sequence[float | None]) -> float | None:
    """Like `total`, for seconds and dollars. The order of the amounts does not change it."""
    return None if None in amounts else fsum(amount or 0.0 for amount in amounts)
