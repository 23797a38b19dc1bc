"""The ways in which a call can fail, by what each should cost. None of them is ever a model's turn."""

from calbench_env import InputError
from calbench_env.text.exchanges import Completion


class CallError(Exception):
    """There is no reply, which costs the game."""

    billed: Completion | None = None
    """The tokens that the server counted all the same."""


class ContextOverflowError(CallError):
    """The conversation has outgrown the model's context. To call again would not help."""


class TransientError(CallError):
    """The same call may well work later."""

    def __init__(self, reason: str, retry_after: float = 0.0) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class MaxTokensError(CallError):
    """The model wants `max_completion_tokens` in place of `max_tokens`."""


class FatalCallError(InputError):
    """No call will work until the user mends something, so the run stops."""
