"""A mock language model and chat server for tests and benchmarks. This package is not part of the installed product."""

from mock_model.player import play_imap
from mock_model.server import ChatServer, Request, Response, completion, failure, tool_call

__all__ = ["ChatServer", "Request", "Response", "completion", "failure", "play_imap", "tool_call"]
