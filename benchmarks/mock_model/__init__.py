"""A mock language model and chat server for tests and benchmarks. This package is not part of the installed product."""

from mock_model.player import play_imap
from mock_model.server import ChatServer, Request, Response, completion, failure, tool_call, tool_calls
from mock_model.tool_player import play_imap_by_tools

__all__ = [
    "ChatServer",
    "Request",
    "Response",
    "completion",
    "failure",
    "play_imap",
    "play_imap_by_tools",
    "tool_call",
    "tool_calls",
]
