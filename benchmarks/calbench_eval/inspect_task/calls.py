"""A seat's calls, made by one of Inspect's models. A game is played in a thread, and its calls in Inspect's loop.

Inspect does the retrying. Each attempt passes through here, so that it is journalled and counted even if it fails.
"""

from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

import anyio.from_thread
import inspect_ai.model
from inspect_ai.log._samples import active_model_event_call
from inspect_ai.model import ChatMessage, ChatMessageAssistant, ChatMessageSystem, ChatMessageUser, ModelOutput
from inspect_ai.util import LimitExceededError
from inspect_ai.util._limit import UnmeteredCallError

from calbench_agents.llm.billing import Tokens
from calbench_agents.llm.errors import CallError, FatalCallError, Pause
from calbench_agents.llm.model import Model
from calbench_agents.llm.redaction import one_line
from calbench_env.text.exchanges import Chat, Completion
from calbench_eval.inspect_task.billing import Billing
from calbench_eval.inspect_task.keys import drop_openai_variables
from calbench_eval.inspect_task.replies import (
    CANCELLED,
    body_of,
    completion_of,
    failure_of,
    hide_secrets,
    may_be_billed,
)
from calbench_eval.llm_calls.calls import BudgetError
from calbench_eval.llm_calls.journal import Entry, JournalError

_MESSAGES = {"system": ChatMessageSystem, "user": ChatMessageUser, "assistant": ChatMessageAssistant}

_current_call: ContextVar["_Call | None"] = ContextVar("current_call", default=None)


class Gate:
    """Stops an eval's calls after a fatal error, such as a refused key. Each model's first call is made alone."""

    def __init__(self) -> None:
        self.fatal_error: str | None = None
        self._tried: dict[inspect_ai.model.Model, anyio.Event] = {}

    async def wait_for_first_call(self, model: inspect_ai.model.Model) -> None:
        if model in self._tried:
            await self._tried[model].wait()
        else:
            self._tried[model] = anyio.Event()

    def open(self, model: inspect_ai.model.Model) -> None:
        self._tried[model].set()


class InspectModel(Model):
    """One of Inspect's models. Its sampling settings are only a record of `config`, which Inspect sends."""

    def __init__(self, settings: Mapping[str, Any], billing: Billing, config: dict[str, Any], gate: Gate) -> None:
        super().__init__(settings, self.complete)
        self.model, self.billing, self.config, self.gate = billing.model, billing, config, gate

    def price(self, prompt_tokens: int, completion_tokens: int, cached_tokens: int = 0) -> float | None:
        return self.billing.price(Tokens(prompt_tokens, completion_tokens, cached_tokens))

    def complete(self, chat: Chat, seed: int = 0, pause: Pause | None = None) -> Completion:
        """Call it in a worker thread of AnyIO. `pause` hears of each failed attempt at once."""
        call = _Call(self, chat, pause or self._sleep)
        try:
            output = anyio.from_thread.run(call.generate)
        except JournalError:
            raise
        except (Exception, *CANCELLED) as error:
            return call.result_after(error)
        return call.result(output)


class _Call:
    def __init__(self, seat: InspectModel, chat: Chat, pause: Pause) -> None:
        self._seat, self._chat, self._pause = seat, chat, pause
        self._api, self._gate = seat.model.api, seat.gate
        self._failure: Exception | None = None
        self._output: ModelOutput | None = None
        # These two stand if the reply comes from Inspect's cache, when no attempt is made and nothing is billed.
        self._bill = Completion(None, prompt_tokens=0, completion_tokens=0, dollars=0.0)
        self._may_be_billed = False

    @property
    def _secrets(self) -> list[str]:
        return [self._api.api_key] if self._api.api_key else []

    async def generate(self) -> ModelOutput:
        messages: list[ChatMessage] = [_MESSAGES[each["role"]](content=each["content"]) for each in self._chat]
        _watch_attempts(self._api)
        await self._gate.wait_for_first_call(self._seat.model)
        token = _current_call.set(self)
        try:
            return await self._seat.model.generate(messages)
        except Exception as error:
            if isinstance(self._failure, FatalCallError):
                self._gate.fatal_error = str(self._failure)
            elif isinstance(error, UnmeteredCallError):  # The cost limit cannot be kept.
                self._gate.fatal_error = one_line(str(error), self._secrets)
            raise
        finally:
            _current_call.reset(token)
            self._gate.open(self._seat.model)

    async def attempt(self, send: Callable[[], Awaitable[Any]]) -> Any:
        """A provider raises its error or returns it, and may return the request and the response beside its output."""
        if self._gate.fatal_error is not None:
            self._failure = FatalCallError(self._gate.fatal_error)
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
        bill = self._seat.billing.read(body_of(None, call), output, self._secrets)
        self._bill = replace(bill, seconds=round(perf_counter() - start, 4))
        self._output, self._failure, self._may_be_billed = output, None, not (call and call.error)
        entry = Entry.of(None, self._chat).answered(replace(bill, text=output.completion), self._seat)
        self._seat.billing.count_output(output, entry)
        return sent

    def result(self, output: ModelOutput) -> Completion:
        try:
            reply = completion_of(output, self._bill, self._secrets)
        except CallError as failure:
            raise self._with_bill(failure) from None
        return replace(reply, model=reply.model or output.model or None)

    def result_after(self, error: BaseException) -> Completion:
        """A reply that passed a limit is paid for, so it is played though Inspect raised. The next call is refused."""
        at_limit = isinstance(error, LimitExceededError | UnmeteredCallError)
        if self._output is not None and (at_limit or isinstance(error, CANCELLED)):
            return self.result(self._output)
        if self._failure is not None and not at_limit:
            raise self._failure from None
        reason = str(failure_of(error, {}, self._secrets))
        raise BudgetError(reason) if self._output is None else self._with_bill(CallError(reason)) from None

    def _with_bill(self, failure: CallError) -> CallError:
        failure.note_bill(self._bill, self._may_be_billed)
        failure.seconds = self._bill.seconds
        return failure

    def _failed(self, error: BaseException, call: inspect_ai.model.ModelCall | None, seconds: float) -> None:
        seat, body = self._seat, body_of(error, call)
        failure = failure_of(error, body, self._secrets)
        hide_secrets(error, call, self._secrets)
        refused_key = isinstance(error, Exception) and self._api.is_auth_failure(error)
        if refused_key or not isinstance(failure, CallError):
            self._failure = FatalCallError(f"{seat.model}: {failure}")
            if refused_key:
                return  # Inspect tries again only if a hook can give it a new key.
            raise self._failure from None
        failure.note_bill(seat.billing.read(body, None, self._secrets), may_be_billed(error))
        failure.seconds = round(seconds, 4)
        self._failure = failure
        self._gate.open(seat.model)
        seat.billing.count_failure(Entry.of(None, self._chat).failed(failure, seat))
        self._pause(failure, 0)


async def _prepare_client(api: inspect_ai.model.ModelAPI) -> None:
    """Before each attempt, since a provider may make a new client. vLLM's makes its first at its first call."""
    if connect := getattr(api, "_resolve_server_off_loop", None):
        await connect()
    # The SDKs of OpenAI and Anthropic retry by themselves, and those attempts would be in no count.
    if hasattr(client := getattr(api, "client", None), "max_retries"):
        vars(client)["max_retries"] = 0
    drop_openai_variables(api)


def _watch_attempts(api: inspect_ai.model.ModelAPI) -> None:
    """Inspect has no hook that sees a failed attempt's response, so wrap the provider's `generate`, once."""
    if getattr(api.generate, "func", None) is not _generate:
        vars(api)["generate"] = partial(_generate, api.generate)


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
