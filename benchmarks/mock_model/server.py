"""An OpenAI-compatible chat server on the loopback address, whose responses come from a given function."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socket import SHUT_RDWR, socket
from threading import Thread
from typing import Any, Self


@dataclass(frozen=True)
class Request:
    path: str
    key: str
    body: dict[str, Any]
    headers: Mapping[str, str] = field(default_factory=dict)
    """Their names are in lower case."""

    @property
    def chat(self) -> list[dict[str, str]]:
        return list(self.body["messages"])


@dataclass(frozen=True)
class Response:
    body: Any
    """Sent as JSON, unless it is bytes."""
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)


Script = Callable[[Request], str | Response | Iterator[bytes] | None]
"""Returns the reply's text, a whole response, raw HTTP to send piece by piece, or None to close the connection."""


def completion(request: Request, content: Any, finish_reason: str = "stop", **message: Any) -> Response:
    """Build a chat completion response. Each word counts as one token, and an empty reply takes one to end."""
    prompt_tokens = sum(len(said["content"].split()) for said in request.chat)
    choice = {"message": {"role": "assistant", "content": content, **message}, "finish_reason": finish_reason}
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": len(str(content or "").split()) or 1}
    return Response({"object": "chat.completion", "model": request.body["model"], "choices": [choice], "usage": usage})


def tool_call(request: Request, arguments: str) -> Response:
    """Build a response whose reply is one tool call, with the tokens that it would have as text."""
    call = {"id": "call_0", "type": "function", "function": {"name": "reply", "arguments": arguments}}
    response = completion(request, arguments, "tool_calls", tool_calls=[call])
    response.body["choices"][0]["message"]["content"] = None
    return response


def tool_calls(request: Request, calls: Sequence[tuple[str, Any]]) -> Response:
    """Build a response with a call for each tool's name and arguments. Arguments that are text are sent as they are."""
    functions = [
        {"name": name, "arguments": given if isinstance(given, str) else json.dumps(given)} for name, given in calls
    ]
    made = [
        {"id": f"call_{len(request.chat)}_{place}", "type": "function", "function": function}
        for place, function in enumerate(functions)
    ]
    message = {"role": "assistant", "content": None if made else "I am done.", "tool_calls": made or None}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if made else "stop"}
    return Response(
        {"id": "mock", "object": "chat.completion", "created": 0, "model": request.body["model"], "choices": [choice]}
    )


def failure(status: int, message: str, headers: Mapping[str, str] | None = None, **fields: Any) -> Response:
    return Response({"error": {"message": message, **fields}}, status, headers or {})


class ChatServer(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, script: Script) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.connections: set[socket] = set()

    def server_bind(self) -> None:
        """Bind without the base class's DNS lookup of the host name."""
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def __enter__(self) -> Self:
        Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        for connection in self.connections.copy():
            with suppress(OSError):
                connection.shutdown(SHUT_RDWR)
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: ChatServer

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        with suppress(ConnectionError):  # The client has timed out, or was killed.
            super().handle()
        self.server.connections.discard(self.connection)

    def do_POST(self) -> None:
        length = int(self.headers["Content-Length"])
        if len(content := self.rfile.read(length)) < length:
            raise ConnectionError
        received = {name.lower(): value for name, value in self.headers.items()}
        key = received.get("authorization", "").removeprefix("Bearer ")
        request = Request(self.path, key, json.loads(content), received)
        response = self.server.script(request)
        if response is None or isinstance(response, Iterator):
            for piece in response or ():
                self.wfile.write(piece)
            raise ConnectionError
        if isinstance(response, str):
            response = completion(request, response)
        body = response.body if isinstance(response.body, bytes) else json.dumps(response.body).encode()
        self.send_response(response.status)
        headers = {"Content-Type": "application/json", "Content-Length": len(body), **response.headers}
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Suppress request logging."""
