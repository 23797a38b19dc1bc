"""Calls to a chat server, with retries. Only this module needs the `llm` extra.

It uses the `openai` SDK's HTTP client directly, because the SDK's API client adds headers from `OPENAI_*` variables
to requests for any server. It is asynchronous because a blocking client can limit only each read, which a server that
trickles bytes never exceeds, whereas a task can be cancelled at any point, and that closes its connection.
"""

import asyncio
import logging
import os
import re
import warnings
from dataclasses import replace
from functools import cache, partial
from http.cookiejar import CookieJar, DefaultCookiePolicy
from random import SystemRandom
from threading import Lock, Thread
from time import perf_counter
from typing import Any

import openai

from calbench_agents.llm.errors import LONGEST_WAIT, BadRequestError, FatalCallError, Pause, TransientError, one_line
from calbench_agents.llm.responses import price_of, read_response
from calbench_agents.llm.settings import SAMPLING, ModelSettings, address_of
from calbench_env import __version__
from calbench_env.io.files import to_line
from calbench_env.text.exchanges import Chat, Completion
from calbench_env.text.replies import reply_schema

_LONGEST_BACKOFF, _CONNECT_SECONDS = 60.0, 10.0
_MOST_MEGABYTES = 64
_ATTEMPTS_IF_NEVER_REACHED = 3
_REFUSES_MAX_TOKENS = re.compile(r"max_completion_tokens|(?:unsupported|not supported).*max_tokens", re.IGNORECASE)
_starting = Lock()


class Endpoint:
    """One model on one server. Any number of threads may call it."""

    def __init__(self, settings: ModelSettings) -> None:
        self._settings, self._address = settings, address_of(settings)
        self._reached, self._limit_name = False, "max_tokens"
        self._takes_system_messages: bool | None = None  # None until a reply shows it.
        self._body: dict[str, Any] = settings.model_dump(include={"model", *SAMPLING}, exclude_none=True)
        reply = {"name": "reply", "strict": True}
        if settings.json_schema:
            schema = reply | {"schema": reply_schema(settings)}
            self._body["response_format"] = {"type": "json_schema", "json_schema": schema}
        if settings.tools:
            tool = reply | {"description": "Give your reply for this turn.", "parameters": reply_schema(settings)}
            self._body["tools"] = [{"type": "function", "function": tool}]
            self._body["tool_choice"] = {"type": "function", "function": {"name": "reply"}}
        self._body |= settings.extra_body

    def complete(self, chat: Chat, seed: int, pause: Pause) -> Completion:
        settings, server = self._settings, self._address.description
        body = ({"seed": seed % 2**31} if settings.send_seed else {}) | self._body
        attempt, backoff = 1, settings.backoff
        while True:
            try:
                return self._attempt(body, chat)
            except FatalCallError as error:
                raise FatalCallError(f"{server}: {error}") from None
            except TransientError as error:
                if not self._reached and attempt >= min(_ATTEMPTS_IF_NEVER_REACHED, settings.attempts):
                    raise FatalCallError(f"{server}: the server cannot be reached ({error})") from None
                jitter = SystemRandom().uniform(0, settings.backoff)
                wait = max(min(backoff, _LONGEST_BACKOFF), error.retry_after) + jitter
                if attempt >= settings.attempts or wait > LONGEST_WAIT:
                    error.args = (f"no reply in {attempt} attempt(s); the last: {error}",)
                    raise
                if wait >= _LONGEST_BACKOFF:
                    warnings.warn(f"{settings.model}: {error}; trying again in {wait:.0f} s", stacklevel=2)
                pause(error, wait)
            attempt, backoff = attempt + 1, backoff * 2

    def _attempt(self, body: dict[str, Any], chat: Chat) -> Completion:
        """If the server refuses system messages, the system prompt joins the first user message."""
        if self._takes_system_messages or [message["role"] for message in chat[:2]] != ["system", "user"]:
            return self._post(body, chat)
        # A refusal that does not blame the system message must repeat, so that chance changes no prompt.
        for _ in range(2 if self._takes_system_messages is None else 0):
            try:
                reply = self._post(body, chat)
                self._takes_system_messages = True
                return reply
            except BadRequestError as error:
                if error.billed or error.may_be_billed:
                    raise
                if "system" in str(error).lower():
                    break
        system, user, *rest = chat
        reply = self._post(body, [{"role": "user", "content": f"{system['content']}\n\n{user['content']}"}, *rest])
        self._takes_system_messages = False
        return reply

    def _post(self, body: dict[str, Any], chat: Chat) -> Completion:
        """If the server refuses `max_tokens`, that is sent under its newer name."""
        limit = {} if self._settings.max_tokens is None else {self._limit_name: self._settings.max_tokens}
        with _starting:
            client, loop = _connections(os.getpid())
        start, content = perf_counter(), to_line(body | limit | {"messages": chat})
        future = asyncio.run_coroutine_threadsafe(self._send(client, content), loop)
        try:
            reply = read_response(*future.result(), self._address.secrets, partial(price_of, self._settings))
            return replace(reply, seconds=round(perf_counter() - start, 4))
        except BadRequestError as error:
            if "max_tokens" not in limit or not _REFUSES_MAX_TOKENS.search(str(error)):
                raise
        finally:
            future.cancel()  # Ends the request if the caller was interrupted.
        self._limit_name = "max_completion_tokens"
        return self._post(body, chat)

    async def _send(self, client: openai.DefaultAsyncHttpxClient, content: bytes) -> tuple[int, dict[str, str], bytes]:
        """One request, bounded in time and size. Returns the response's status, headers and body."""
        address, seconds, body = self._address, self._settings.timeout, bytearray()
        options: dict[str, Any] = {"headers": address.headers, "follow_redirects": address.follow_redirects}
        # Connecting must give up first, to tell an absent server from a slow one.
        timeout = openai.Timeout(None, connect=min(0.9 * seconds, _CONNECT_SECONDS))
        request = client.stream("POST", address.url, content=content, timeout=timeout, **options)
        try:
            async with asyncio.timeout(seconds), request as response:
                self._reached = True
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > _MOST_MEGABYTES * 2**20:
                        raise OverflowError(f"the response is longer than {_MOST_MEGABYTES} MB")
                return response.status_code, dict(response.headers), bytes(body)
        except TimeoutError:
            reason = f"no whole response within the timeout of {seconds:g} s"
        except Exception as error:  # The classes differ between the HTTP libraries of the SDK's versions.
            reason = f"{type(error).__name__}: {error}"
        failure = TransientError(one_line(reason, address.secrets))
        failure.may_be_billed = connected = not reason.startswith("Connect")
        self._reached |= connected
        raise failure


@cache
def _connections(_process: int) -> tuple[openai.DefaultAsyncHttpxClient, asyncio.AbstractEventLoop]:
    """One pool and one thread for all of a process's calls. A forked process needs its own, as it has no thread."""
    for name in ("httpx", "httpx2"):
        logging.getLogger(name).addFilter(_hide_query)
    loop, no_cookies = asyncio.new_event_loop(), CookieJar(DefaultCookiePolicy(allowed_domains=[]))
    Thread(target=loop.run_forever, name="calbench-http", daemon=True).start()
    return openai.DefaultAsyncHttpxClient(cookies=no_cookies, headers={"user-agent": f"calbench/{__version__}"}), loop


def _hide_query(record: logging.LogRecord) -> bool:
    """The HTTP client logs each URL, and the query of ours may hold a secret."""
    if "/chat/completions?" in (message := record.getMessage()):
        record.msg, record.args = re.sub(r"(?<=/chat/completions)\?\S+", "", message), ()
    return True
