"""A scripted stand-in for a model and its server, for the tests and the benchmark. It is not installed."""

from mock_model.player import play_imap
from mock_model.server import ChatServer, Request, Response, completion, failure

__all__ = ["ChatServer", "Request", "Response", "completion", "failure", "play_imap"]
