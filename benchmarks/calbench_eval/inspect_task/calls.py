"""A seat's calls, made by one of Inspect's models. A game is played in a thread, and its calls in Inspect's loop.

Inspect does the retrying. By itself it misses tokens that a server reports only in its total, the costs that servers
report, and failed calls, and it has no public way to add those. So each attempt is billed and journalled here.
"""

import asyncio
import concurrent.futures
import json
import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from time import perf_counter
from typing import Any

import anyio.from_thread
from inspect_ai.log._samples import active_model_event_call
from inspect_ai.model import ChatMessage, ContentReasoning, ContentText, ModelAPI, ModelCall, ModelOutput, ModelUsage
from inspect_ai.model._model import Model, _add_model_usage, model_usage_cost
from inspect_ai.util import LimitExceededError
from inspect_ai.util._limit import UnmeteredCallError, record_model_cost, record_model_usage, record_turn
from pydantic import TypeAdapter

from calbench_agents.llm import errors
from calbench_agents.llm.errors import CallError, FatalCallError, Pause, as_dict, one_line, redact
from calbench_agents.llm.policy import Model as SeatModel
from calbench_agents.llm.responses import Tokens, list_price, read_bill
from calbench_agents.llm.settings import is_default_server
from calbench_env.text.exchanges import Chat, Completion
from calbench_env.text.replies import BadReplyError, unwrap, without_reasoning
from calbench_eval.llm_calls.calls import BudgetError
from calbench_eval.llm_calls.journal import Entry, JournalError, Spending

_MESSAGES = TypeAdapter(list[ChatMessage])
_CANCELLED = (asyncio.CancelledError, concurrent.futures.CancelledError)
_current_call: ContextVar["_Call | None"] = ContextVar("current_call", default=None)


@dataclass
class Gate:
    """Stops an eval's calls after a fatal error, such as a refused key. Each model's first call is made alone."""

    fatal_error: str | None = None
    first_calls: dict[object, anyio.Event] = field(default_factory=dict)


class InspectModel(SeatModel):
    """One of Inspect's models. Its sampling settings are only a record of `config`, which Inspect sends."""

    def __init__(self, settings: dict[str, Any], model: Model, config: dict[str, Any], gate: Gate, batch: bool) -> None:
        super().__init__(settings, self.complete)
        self.model, self.config, self.gate = model, config, gate
        self._batch = batch  # A batch API has prices of its own.

    def price(self, prompt_tokens: int, completion_tokens: int, cached_tokens: int = 0) -> float | None:
        return self._price(Tokens(prompt_tokens, completion_tokens, cached_tokens))

    def complete(self, chat: Chat, seed: int = 0, pause: Pause = lambda *_: None) -> Completion:
        """Call it in a worker thread of AnyIO. `pause` hears of each failed attempt at once."""
        call = _Call(self, chat, pause)
        try:
            output = anyio.from_thread.run(call.generate)
        except JournalError:
            raise
        except (Exception, *_CANCELLED) as error:
            return call.result_after(error)
        return call.result(output)

    def _price(
        self, tokens: Tokens, served: str | None = None, tier: str | None = None, output: ModelOutput | None = None
    ) -> float | None:
        """By the prices that Inspect was given, or else by the provider's list."""
        if tokens.prompt is None or tokens.completion is None:
            return None
        model, usage = self.model, _usage_of(tokens)
        given = model_usage_cost(model, usage, output and output.model_copy(update={"usage": usage}))
        if given is not None or self._batch:
            return given
        url = str(getattr(getattr(model.api, "client", None), "base_url", None) or model.api.base_url)
        return list_price(url, served, tokens, tier) or list_price(url, model.api.service_model_name(), tokens, tier)

    def bill_of(self, body: dict[str, Any], output: ModelOutput | None, secrets: Sequence[str]) -> Completion:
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
        return read_bill(body, secrets, partial(self._price, output=output))

    def count_output(self, output: ModelOutput, entry: Entry) -> None:
        """Correct an output's usage, which Inspect is about to count, and count what Inspect will still miss."""
        assert entry.reply is not None
        if entry.reply.prompt_tokens is None:
            count_against_limits(Spending(estimated_tokens=Spending().plus(entry).estimated_tokens))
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
        count_against_limits(Spending().plus(entry))
        if entry.reply is not None:
            usage = _usage_of(_tokens_of(entry.reply, None), entry.reply.dollars)
            _add_model_usage(str(self.model), usage, self.model.role)


class _Call:
    def __init__(self, seat: InspectModel, chat: Chat, pause: Pause) -> None:
        self._seat, self._chat, self._pause = seat, chat, pause
        self._api = seat.model.api
        self._failure: Exception | None = None
        self._output: ModelOutput | None = None
        # These two stand if the reply comes from Inspect's cache, when no attempt is made and nothing is billed.
        self._bill = Completion(None, prompt_tokens=0, completion_tokens=0, dollars=0.0)
        self._may_be_billed = False

    @property
    def _secrets(self) -> list[str]:
        return [self._api.api_key] if self._api.api_key else []

    async def generate(self) -> ModelOutput:
        # Inspect has no hook that sees a failed attempt's response, so wrap the provider's `generate`, once.
        if getattr(self._api.generate, "func", None) is not _generate:
            vars(self._api)["generate"] = partial(_generate, self._api.generate)
        gate, ours = self._seat.gate, anyio.Event()
        if (first_call := gate.first_calls.setdefault(self._seat.model, ours)) is not ours:
            await first_call.wait()
        token = _current_call.set(self)
        try:
            return await self._seat.model.generate(_MESSAGES.validate_python(self._chat))
        except Exception as error:
            if isinstance(self._failure, FatalCallError):
                gate.fatal_error = str(self._failure)
            elif isinstance(error, UnmeteredCallError):  # The cost limit cannot be kept.
                gate.fatal_error = one_line(str(error), self._secrets)
            raise
        finally:
            _current_call.reset(token)
            ours.set()

    async def attempt(self, send: Callable[[], Awaitable[Any]]) -> Any:
        """A provider raises its error or returns it, and may return the request and the response beside its output."""
        if self._seat.gate.fatal_error:
            self._failure = FatalCallError(self._seat.gate.fatal_error)
            raise self._failure
        start = perf_counter()
        try:
            await _prepare_client(self._api)
            sent = await send()
        except BaseException as error:
            self._failed(error, active_model_event_call(), perf_counter() - start)
            raise
        output, call = sent if isinstance(sent, tuple) else (sent, None)
        if isinstance(output, Exception):
            self._failed(output, call, perf_counter() - start)
            return sent
        bill = self._seat.bill_of(_body_of(None, call), output, self._secrets)
        self._bill = replace(bill, seconds=round(perf_counter() - start, 4))
        self._output, self._failure, self._may_be_billed = output, None, not (call and call.error)
        entry = replace(Entry.of(None, self._chat), reply=replace(bill, text=output.completion))
        self._seat.count_output(output, entry)
        return sent

    def result(self, output: ModelOutput) -> Completion:
        try:
            reply = _completion_of(output, self._bill, self._secrets)
        except CallError as failure:
            raise failure.with_bill(self._bill, self._may_be_billed) from None
        return replace(reply, model=reply.model or output.model or None)

    def result_after(self, error: BaseException) -> Completion:
        """A reply that passed a limit is paid for, so it is played though Inspect raised. The next call is refused."""
        at_limit = isinstance(error, LimitExceededError | UnmeteredCallError)
        if self._output is not None and (at_limit or isinstance(error, _CANCELLED)):
            return self.result(self._output)
        if self._failure is not None and not at_limit:
            raise self._failure from None
        reason = str(_failure_of(error, {}, self._secrets))
        if self._output is None:
            raise BudgetError(reason) from None
        raise CallError(reason).with_bill(self._bill, self._may_be_billed) from None

    def _failed(self, error: BaseException, call: ModelCall | None, seconds: float) -> None:
        seat, body = self._seat, _body_of(error, call)
        failure = _failure_of(error, body, self._secrets)
        _hide_secrets(error, call, self._secrets)
        refused_key = isinstance(error, Exception) and self._api.is_auth_failure(error)
        if refused_key or not isinstance(failure, CallError):
            self._failure = FatalCallError(f"{seat.model}: {failure}")
            if refused_key:
                return  # Inspect tries again only if a hook can give it a new key.
            raise self._failure from None
        free = _error_status(error) or type(error.__cause__ or error).__name__.startswith("Connect")
        bill = replace(seat.bill_of(body, None, self._secrets), seconds=round(seconds, 4))
        self._failure = failure.with_bill(bill, may_be_billed=not free)
        seat.count_failure(Entry.of(None, self._chat).failed(failure, seat))
        self._pause(failure, 0)


async def _prepare_client(api: ModelAPI) -> None:
    """Before each attempt, since a provider may make a new client. vLLM's makes its first at its first call."""
    if connect := getattr(api, "_resolve_server_off_loop", None):
        await connect()
    # The SDKs of OpenAI and Anthropic retry by themselves, and those attempts would be in no count.
    client: Any = getattr(api, "client", None)
    if hasattr(client, "max_retries"):
        client.max_retries = 0
    # OpenAI's SDK reads an account and headers from the environment, and would send them to any provider's server.
    if hasattr(client, "organization") and not is_default_server(str(client.base_url)):
        given = getattr(api, "model_args", {})
        client.organization, client.project = given.get("organization"), given.get("project")
        names = {line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")}
        kept = {name: value for name, value in client._custom_headers.items() if name not in names}
        client._custom_headers = kept | (given.get("default_headers") or {})


async def _generate(generate: Callable[..., Awaitable[Any]], *args: Any, **kwargs: Any) -> Any:
    """Other tasks may share the model, and their calls pass straight through."""
    send, call = partial(generate, *args, **kwargs), _current_call.get()
    if call is None:
        return await send()
    token = _current_call.set(None)  # A provider may call another model, which must not count as a second attempt.
    try:
        return await call.attempt(send)
    finally:
        _current_call.reset(token)


def _completion_of(output: ModelOutput, bill: Completion, secrets: Sequence[str]) -> Completion:
    """Raises a `CallError` unless the output holds a reply. Inspect gives some failures as the text of an output."""
    if output.empty:
        raise CallError(f"the response has no reply in it: {one_line(output.error or '', secrets)}")
    parts = [] if isinstance(output.message.content, str) else output.message.content
    text, ending = redact(output.message.text, secrets), output.stop_reason
    if ending == "model_length":
        raise errors.ContextOverflowError(one_line(output.error or text, secrets))
    if ending == "content_filter" or any(isinstance(part, ContentText) and part.refusal for part in parts):
        raise errors.RefusalError(f"a refusal or content filter withheld the reply: {one_line(text, secrets)}")
    if output.error:
        raise CallError(one_line(output.error, secrets))
    thoughts = [part for part in parts if isinstance(part, ContentReasoning)]
    reasoning = "\n".join(filter(None, (part.summary if part.redacted else part.reasoning for part in thoughts)))
    # A model may choose to say nothing, but then it has written a token to end its reply.
    if not (text.strip() or thoughts) and output.usage is not None and not output.usage.output_tokens:
        raise CallError(f"the reply is missing (its stop reason is {ending})")
    # Inspect does not say whether an unknown ending is a server's own word for "stop" or for a failure.
    if ending in ("unknown", "tool_calls"):
        try:
            unwrap(without_reasoning(text))
        except BadReplyError:
            raise CallError(f"the reply was broken off (its stop reason is {ending})") from None
    return replace(bill, text=text, finish_reason=ending, reasoning=redact(reasoning, secrets) or None)


def _body_of(error: BaseException | None, call: ModelCall | None) -> dict[str, Any]:
    """The server's whole response. Of an error, Inspect keeps only a part, which lacks the usage."""
    with suppress(TypeError, ValueError, RuntimeError):  # There is no response, or its text is no JSON or is unread.
        return as_dict(json.loads(getattr(getattr(error, "response", None), "text", "")))
    return as_dict(call and call.response)


def _failure_of(error: BaseException, body: dict[str, Any], secrets: Sequence[str]) -> Exception:
    """The `CallError` or `FatalCallError` that `calbench eval` would raise."""
    if isinstance(error, _CANCELLED):
        return CallError("Inspect stopped the game or the call, at a timeout or a limit, or because it was cancelled")
    if (status := _error_status(error)) or body.get("error"):
        headers = getattr(getattr(error, "response", None), "headers", {})
        return errors.classify_error(status or 200, body.get("error") or body or str(error), headers, secrets)
    return CallError(one_line(f"{type(error).__name__}: {error}", secrets))


def _hide_secrets(error: BaseException, call: ModelCall | None, secrets: Sequence[str]) -> None:
    """Redact a key that the server echoed from the parts of an error that Inspect prints or logs."""

    def hidden(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: hidden(part) for name, part in value.items()}
        if isinstance(value, list):
            return list(map(hidden, value))
        return redact(value, secrets) if isinstance(value, str) else value

    error.args = tuple(map(hidden, error.args))
    vars(error).update({name: hidden(value) for name, value in vars(error).items() if name in ("message", "body")})
    if call is not None:
        call.response = hidden(call.response)


def _error_status(error: BaseException) -> int | None:
    """The SDKs of OpenAI and Anthropic call it `status_code`, and Google's `code`."""
    statuses = (getattr(error, name, None) for name in ("status_code", "code"))
    return next((status for status in statuses if isinstance(status, int) and status >= 300), None)


def count_against_limits(spent: Spending) -> None:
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
