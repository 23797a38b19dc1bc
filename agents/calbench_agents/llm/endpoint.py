"""Calls to a chat server through the `openai` SDK. This is the only module that needs the `llm` extra."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from time import perf_counter
from typing import Any

import openai
import tenacity

from calbench_agents.llm.errors import CallError, FatalCallError, MaxTokensError, TransientError, one_line
from calbench_agents.llm.responses import read_response
from calbench_agents.llm.settings import KEY_VARIABLE, SAMPLING, ModelSettings
from calbench_env.text.exchanges import Chat, Completion
from calbench_env.text.schema import reply_schema

Pause = Callable[[CallError, float], None]
"""Called with a failure and a number of seconds; it waits that long before the next attempt."""

_LONGEST_BACKOFF = 60.0
_LONGEST_RETRY_AFTER = 3600.0
_CONNECT_SECONDS = 10.0
_ATTEMPTS_IF_NEVER_REACHED = 3


class Endpoint:
    """One model on one server. Any number of threads may call it."""

    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings
        self._key = _read_key(settings)
        self._sdk = _sdk(settings.base_url, self._key, settings.timeout)
        self._limit_name = "max_tokens"
        self._reached = False
        self._body: dict[str, Any] = {
            name: value for name in SAMPLING if (value := getattr(settings, name)) is not None
        }
        if settings.json_schema:
            schema = {"name": "reply", "strict": True, "schema": reply_schema(settings)}
            self._body["response_format"] = {"type": "json_schema", "json_schema": schema}
        self._body |= settings.extra_body

    def complete(self, chat: Chat, seed: int, pause: Pause) -> Completion:
        settings = self._settings
        backoff = tenacity.wait_exponential(settings.backoff, max=_LONGEST_BACKOFF)
        jitter = tenacity.wait_random(0, settings.backoff)
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(TransientError),
            stop=lambda state: state.attempt_number >= settings.attempts or state.upcoming_sleep > _LONGEST_RETRY_AFTER,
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
            outage.billed = last.billed if isinstance(last, CallError) else None
            raise outage from None
        except FatalCallError as error:
            key = f"key in {settings.api_key_env or KEY_VARIABLE}" if self._key else "no key"
            raise FatalCallError(f"{settings.model} at {self._sdk.base_url} ({key}): {error}") from None

    def _attempt(self, body: dict[str, Any], number: int) -> Completion:
        limit, name = self._settings.max_tokens, self._limit_name
        try:
            return self._post(body if limit is None else body | {name: limit}, number)
        except MaxTokensError:
            if limit is None or name != "max_tokens":
                raise
        self._limit_name = "max_completion_tokens"
        return self._attempt(body, number)

    def _post(self, body: dict[str, Any], number: int) -> Completion:
        start = perf_counter()
        try:
            # `chat.completions.create` would copy and check the whole history, which takes longer than all the rest.
            status, headers, content = 200, {}, self._sdk.post("/chat/completions", body=body, cast_to=bytes)
        except openai.APIStatusError as error:  # The SDK's message would include a key that the server echoes.
            status, headers, content = error.status_code, dict(error.response.headers), error.response.content
        except openai.APIConnectionError as error:
            cause = type(error.__cause__).__name__
            reason = one_line(f"{cause}: {error.__cause__}", self._key)
            self._reached |= not cause.startswith("Connect")
            if not self._reached and number >= min(_ATTEMPTS_IF_NEVER_REACHED, self._settings.attempts):
                raise FatalCallError(f"the server cannot be reached ({reason})") from None
            raise TransientError(reason) from None
        self._reached = True
        return replace(read_response(status, headers, content, self._key), seconds=round(perf_counter() - start, 4))


def _error(state: tenacity.RetryCallState) -> TransientError:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, TransientError)
    return error


def _read_key(settings: ModelSettings) -> str:
    variable = KEY_VARIABLE if settings.api_key_env is None else settings.api_key_env
    key = os.environ.get(variable, "").strip() if variable else ""
    if not key and settings.api_key_env:
        raise FatalCallError(f"{settings.model}: the variable that api_key_env names, {variable}, is not set")
    if not key and settings.base_url is None:
        raise FatalCallError(f"{settings.model}: set {KEY_VARIABLE} for OpenAI, or give another server's --base-url")
    if not (key.isascii() and key.isprintable()) or " " in key:
        raise FatalCallError(f"{settings.model}: {variable} holds a space, a line break or a non-ASCII character")
    return key


@lru_cache(maxsize=32)
def _sdk(base_url: str | None, key: str, timeout: float) -> openai.OpenAI:
    """One client for all seats, so they share connections. Retries are ours. The SDK requires some key."""
    limits = openai.Timeout(timeout, connect=min(timeout, _CONNECT_SECONDS))
    return openai.OpenAI(base_url=base_url, api_key=key or "none", timeout=limits, max_retries=0)
