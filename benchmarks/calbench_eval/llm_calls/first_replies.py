"""Warns as soon as a model's first replies in a run show that it cannot play."""

import warnings
from collections import Counter
from threading import Lock

from calbench_agents.llm.model import Model
from calbench_env.text.exchanges import Completion

_WATCHED, _TOO_MANY = 20, 18
_EXAMPLE_CHARACTERS = 200


class FirstReplies:
    """Thread-safe. Seats whose models have the same settings are counted together."""

    def __init__(self) -> None:
        self._seen, self._unreadable = Counter[str](), Counter[str]()
        self._lock = Lock()

    def add(self, model: Model, reply: Completion, problem: str | None) -> None:
        """`problem` is why the reply could not be read, if it could not."""
        key = model.settings.model_dump_json()
        with self._lock:
            self._seen[key] += 1
            if problem is None or (seen := self._seen[key]) > _WATCHED:
                return
            self._unreadable[key] += 1
            if self._unreadable[key] != _TOO_MANY:
                return
        text = reply.text or ""
        example = repr(text[:_EXAMPLE_CHARACTERS]) + "..." * (len(text) > _EXAMPLE_CHARACTERS)
        warnings.warn(
            f"{model.settings.model}: {_TOO_MANY} of its first {seen} replies could not be read, so its scores will "
            f"say little. The run goes on; Ctrl-C stops it. The latest was {example} ({problem})",
            stacklevel=2,
        )
