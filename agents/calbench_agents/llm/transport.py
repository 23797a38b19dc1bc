"""One HTTP request, bounded in time and size.

It uses the `openai` SDK's HTTP client directly, because the SDK's API client adds headers from `OPENAI_*` variables
to requests for any server. It is asynchronous because a blocking client can limit only each read, which a server that
trickles bytes never exceeds, whereas a task can be cancelled at any point, and that closes its connection.
"""

import asyncio
import logging
import os
import re
from functools import cache
from http.cookiejar import CookieJar, DefaultCookiePolicy
from threading import Lock, Thread
from typing import NamedTuple

import openai

from calbench_agents.llm.address import Address
from calbench_env.version import __version__

MAX_RESPONSE = 64 * 2**20
_CONNECT_SECONDS = 10.0
_starting = Lock()


class HttpResponse(NamedTuple):
    status: int
    headers: dict[str, str]
    content: bytes


class NoResponseError(Exception):
    """No whole response arrived. The message may hold a secret."""

    def __init__(self, reason: str, connected: bool = True) -> None:
        super().__init__(reason)
        self.connected = connected


def post(address: Address, content: bytes, seconds: float) -> HttpResponse:
    with _starting:
        connections = _connections(os.getpid())
    future = asyncio.run_coroutine_threadsafe(connections.post(address, content, seconds), connections.loop)
    try:
        return future.result()
    finally:
        future.cancel()  # Ends the request if the caller was interrupted.


class _Connections:
    """One thread and one pool of connections for all of a process's calls."""

    def __init__(self) -> None:
        no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
        self._client = openai.DefaultAsyncHttpxClient(
            cookies=no_cookies, headers={"user-agent": f"calbench/{__version__}"}
        )
        for name in ("httpx", "httpx2"):
            logging.getLogger(name).addFilter(_hide_query)
        self.loop = asyncio.new_event_loop()
        Thread(target=self.loop.run_forever, name="calbench-http", daemon=True).start()

    async def post(self, address: Address, content: bytes, seconds: float) -> HttpResponse:
        try:
            async with (
                asyncio.timeout(seconds),
                self._client.stream(
                    "POST",
                    address.url,
                    content=content,
                    headers=address.headers,
                    follow_redirects=address.follow_redirects,
                    # Connecting must give up first, to tell an absent server from a slow one.
                    timeout=openai.Timeout(None, connect=min(0.9 * seconds, _CONNECT_SECONDS)),
                ) as response,
            ):
                body = bytearray()
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > MAX_RESPONSE:
                        raise OverflowError(f"the response is longer than {MAX_RESPONSE >> 20} MB")
                return HttpResponse(response.status_code, dict(response.headers), bytes(body))
        except TimeoutError:
            raise NoResponseError(f"no whole response within the timeout of {seconds:g} s") from None
        except Exception as error:  # The classes differ between the HTTP libraries of the SDK's versions.
            kind = type(error).__name__
            raise NoResponseError(f"{kind}: {error}", connected=not kind.startswith("Connect")) from None


@cache
def _connections(_process: int) -> _Connections:
    """A forked process needs its own, since it inherits no thread."""
    return _Connections()


def _hide_query(record: logging.LogRecord) -> bool:
    """The HTTP client logs each URL, and the query of ours may hold a secret."""
    message, hidden = re.subn(r"(?<=/chat/completions)\?\S+", "", record.getMessage())
    if hidden:
        record.msg, record.args = message, ()
    return True
