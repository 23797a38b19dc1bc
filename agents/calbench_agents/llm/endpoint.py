"""Calls to a chat server, with retries. Only this module and `transport` need the `llm` extra."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

import tenacity

from calbench_agents.llm.address import address_of
from calbench_agents.llm.errors import (
    LONGEST_WAIT,
    AccessError,
    BadRequestError,
    CallError,
    FatalCallError,
    MaxTokensError,
    TransientError,
)
from calbench_agents.llm.prices import price_of
from calbench_agents.llm.redaction import one_line
from calbench_agents.llm.responses import read_response
from calbench_agents.llm.settings import SAMPLING, ModelSettings
from calbench_agents.llm.transport import NoResponseError, post
from calbench_env.io.json_files import to_line
from calbench_env.text.exchanges import Chat, Completion
from calbench_env.text.schema import reply_schema

Pause = Callable[[CallError, float], None]
"""Called with a failure and a number of seconds; it waits that long before the next attempt."""

_LONGEST_BACKOFF = 60.0
_ATTEMPTS_IF_NEVER_REACHED = 3
_HOW_TO_NAME_A_KEY = (
    "No key was named for this server. Put its key in an environment variable, and name that where you name the "
    "server: --api-key-env NAME with --base-url, or api_key_env beside base_url"
)


class Endpoint:
    """One model on one server. Any number of threads may call it."""

    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings
        self._address = address_of(settings)
        self._limit_name = "max_tokens"
        self._reached = False
        self._takes_system_messages: bool | None = None
        """None until a reply shows it."""
        self._body: dict[str, Any] = {
            name: value for name in SAMPLING if (value := getattr(settings, name)) is not None
        }
        if settings.json_schema:
            schema = {"name": "reply", "strict": True, "schema": reply_schema(settings)}
            self._body["response_format"] = {"type": "json_schema", "json_schema": schema}
        if settings.tools:
            tool = {"name": "reply", "description": "Give your reply for this turn.", "strict": True}
            self._body["tools"] = [{"type": "function", "function": tool | {"parameters": reply_schema(settings)}}]
            self._body["tool_choice"] = {"type": "function", "function": {"name": "reply"}}
        self._body |= settings.extra_body

    def complete(self, chat: Chat, seed: int, pause: Pause) -> Completion:
        settings = self._settings
        backoff = tenacity.wait_exponential(settings.backoff, max=_LONGEST_BACKOFF)
        jitter = tenacity.wait_random(0, settings.backoff)
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(TransientError),
            stop=lambda state: state.attempt_number >= settings.attempts or state.upcoming_sleep > LONGEST_WAIT,
            wait=lambda state: max(backoff(state), _error(state).retry_after) + jitter(state),
            before_sleep=lambda state: pause(_error(state), state.upcoming_sleep),
            sleep=lambda _: None,
        )
        body = {"model": settings.model, "messages": chat} | ({"seed": seed % 2**31} if settings.send_seed else {})
        try:
            return retrying(lambda: self._attempt(body | self._body, retrying.statistics["attempt_number"]))
        except tenacity.RetryError as error:
            last = error.last_attempt.exception()
            outage = CallError(f"no reply in {error.last_attempt.attempt_number} attempt(s); the last: {last}")
            assert isinstance(last, TransientError)
            outage.billed, outage.may_be_billed = last.billed, last.may_be_billed
            raise outage from None
        except FatalCallError as error:
            advice = f". {_HOW_TO_NAME_A_KEY}" if isinstance(error, AccessError) and not self._address.has_key else ""
            raise FatalCallError(f"{self._address.description}: {error}{advice}") from None

    def _attempt(self, body: dict[str, Any], number: int) -> Completion:
        """If the server refuses system messages, the system prompt joins the first user message."""
        if self._takes_system_messages or [message["role"] for message in body["messages"][:2]] != ["system", "user"]:
            return self._post_with_limit(body, number)
        if self._takes_system_messages is None and (reply := self._try_system_message(body, number)):
            self._takes_system_messages = True
            return reply
        reply = self._post_with_limit(body | {"messages": _without_system_message(body["messages"])}, number)
        self._takes_system_messages = False
        return reply

    def _try_system_message(self, body: dict[str, Any], number: int) -> Completion | None:
        """None if it is refused. A refusal that gives no such reason must repeat, so that chance changes no prompt."""
        for _ in range(2):
            try:
                return self._post_with_limit(body, number)
            except BadRequestError as error:
                if error.billed or error.may_be_billed:
                    raise
                if "system" in str(error).lower():
                    break
        return None

    def _post_with_limit(self, body: dict[str, Any], number: int) -> Completion:
        limit, name = self._settings.max_tokens, self._limit_name
        try:
            return self._post(body if limit is None else body | {name: limit}, number)
        except MaxTokensError:
            if limit is None or name != "max_tokens":
                raise
        self._limit_name = "max_completion_tokens"
        return self._post_with_limit(body, number)

    def _post(self, body: dict[str, Any], number: int) -> Completion:
        start = perf_counter()
        try:
            response = post(self._address, to_line(body), self._settings.timeout)
        except NoResponseError as error:
            reason = one_line(str(error), self._address.secrets)
            self._reached |= error.connected
            if not self._reached and number >= min(_ATTEMPTS_IF_NEVER_REACHED, self._settings.attempts):
                raise FatalCallError(f"the server cannot be reached ({reason})") from None
            failure = TransientError(reason)
            failure.may_be_billed = error.connected
            raise failure from None
        self._reached = True
        seconds = round(perf_counter() - start, 4)
        reply = read_response(*response, self._address.secrets, partial(price_of, self._settings))
        return replace(reply, seconds=seconds)


def _without_system_message(chat: Chat) -> Chat:
    system, user, *rest = chat
    return [{"role": "user", "content": f"{system['content']}\n\n{user['content']}"}, *rest]


def _error(state: tenacity.RetryCallState) -> TransientError:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, TransientError)
    return error
