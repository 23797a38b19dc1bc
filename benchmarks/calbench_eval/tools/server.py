"""The seats' tools as an MCP server, over stdio or streamable HTTP. It runs in a thread, beside the run."""

import secrets
import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from ipaddress import ip_address
from threading import Thread
from typing import Any, TextIO

import anyio
import uvicorn
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.server.transport_security import TransportSecuritySettings
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from calbench_env import __version__
from calbench_env.errors import FieldError
from calbench_env.text.exchanges import ToolCall
from calbench_env.text.tools import NOT_YOUR_TURN, SeatTools, ToolError, after_waiting, call_tool, describe_tools
from calbench_eval.tools.host import Host

_LOOPBACK = ["127.0.0.1:*", "localhost:*", "[::1]:*"]


def mcp_server(seats: Mapping[int, SeatTools], seat_of: Callable[[Any], int]) -> Server[Any]:
    """`seat_of` gives the seat from a call's HTTP request, or from None over stdio."""
    listed = [
        types.Tool(name=tool["name"], description=tool["description"], input_schema=tool["parameters"])
        for tool in describe_tools()
    ]

    async def list_tools(context: Any, params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=listed)

    async def call(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        # Nothing is shown until a wait is over, so a call that is cancelled leaves its turn unseen and unplayable.
        tools = seats[seat_of(context.request)]
        try:
            if params.name == "observe":
                await tools.seat.wait()
            text = call_tool(tools, params.name, params.arguments or {})
            if params.name == "end_turn" and text == NOT_YOUR_TURN:
                await tools.seat.wait()
                text = after_waiting(tools)
        except ToolError as error:
            return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)
        return types.CallToolResult(content=[types.TextContent(text=text)])

    instructions = "You play one seat in a game of scheduling meetings. Start with observe."
    return Server(
        "calbench", version=__version__, instructions=instructions, on_list_tools=list_tools, on_call_tool=call
    )


def serve_stdio(host: Host, wire: TextIO) -> None:
    """Start to answer one client on standard input and `wire`."""
    server = mcp_server({0: SeatTools(host.clients[0])}, lambda _: 0)

    async def serve() -> None:
        try:
            async with stdio_server(stdout=anyio.wrap_file(wire)) as (reader, writer):
                await server.run(reader, writer, server.create_initialization_options())
        except* (OSError, anyio.BrokenResourceError):
            pass  # The client left while a result was on its way.
        finally:
            host.disconnected.set()

    Thread(target=anyio.run, args=(serve,), daemon=True).start()


@contextmanager
def serve_http(host: Host, address: str, port: int) -> Iterator[tuple[str, dict[int, str]]]:
    """Answer each seat's client while the context lasts. Yields the URL, and each seat's new token."""
    tokens = {seat: secrets.token_urlsafe(32) for seat in host.clients}
    seats = {seat: SeatTools(client) for seat, client in host.clients.items()}
    try:
        listener = socket.create_server((address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    except OSError as error:
        raise FieldError("http", f"cannot listen on {address}, port {port}: {error.strerror}") from None
    with listener:
        bound, port = listener.getsockname()[:2]
        name = f"[{bound}]" if ":" in bound else bound
        security = TransportSecuritySettings(
            validate_host=ip_address(bound).is_loopback,  # Other machines may know this one by any name.
            allowed_hosts=[*_LOOPBACK, f"{name}:*"],
            allowed_origins=[f"http://{each}" for each in _LOOPBACK],
        )
        mcp = mcp_server(seats, lambda request: int(request.scope["seat"]))
        # With no sessions, each request's own token decides its seat.
        app = mcp.streamable_http_app(
            stateless_http=True, json_response=True, json_cancel_on_disconnect=True, transport_security=security
        )
        config = uvicorn.Config(_with_tokens(app, tokens, host), log_level="error", timeout_graceful_shutdown=2)
        server = uvicorn.Server(config)
        (thread := Thread(target=server.run, args=([listener],), daemon=True)).start()
        try:
            yield f"http://{name}:{port}/mcp", tokens
        finally:
            host.closed.set()  # This ends the calls that are waiting.
            server.should_exit = True
            thread.join()


def _with_tokens(app: ASGIApp, tokens: Mapping[int, str], host: Host) -> ASGIApp:
    """Refuse a request that has no seat's token. One that is refused for its size is recorded as its seat's slip."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        async def watched(message: Message) -> None:
            if message.get("status") == 413 and seat is not None:
                host.clients[seat].record(ToolCall("request", "", "The request is too large.", failed=True))
            await send(message)

        seat = _seat_of(Headers(raw=scope.get("headers", [])).get("authorization", ""), tokens)
        refusal = PlainTextResponse("Send your seat's token, as Authorization: Bearer TOKEN", 401)
        answer = refusal if seat is None and scope["type"] != "lifespan" else app
        await answer({**scope, "seat": seat}, receive, watched)

    return guarded


def _seat_of(authorization: str, tokens: Mapping[int, str]) -> int | None:
    scheme, _, given = authorization.partition(" ")
    seats = [seat for seat, token in tokens.items() if secrets.compare_digest(given.encode(), token.encode())]
    return seats[0] if seats and scheme.lower() == "bearer" else None
