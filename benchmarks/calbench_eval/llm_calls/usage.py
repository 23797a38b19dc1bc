"""Every call of a run goes through here, to be found in a journal or else budgeted, made, saved and counted."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event, Lock

from calbench_agents.llm.errors import CallError, FatalCallError
from calbench_agents.llm.model import Model
from calbench_env.text.exchanges import Chat, Completion
from calbench_eval.llm_calls.journal import Entry, append, read_journal
from calbench_eval.workers.ordered import Stopped

CHARACTERS_PER_TOKEN = 3
"""For estimates. Prompts that are full of digits take more tokens than prose, which has about 4."""

_LONG_WAIT = 15.0


def warn_of_wait(model: Model, error: CallError, seconds: float) -> bool:
    """Warn of a long wait before a retry. Returns whether it warned."""
    if seconds >= _LONG_WAIT:
        warnings.warn(f"{model.settings.model}: {error}; trying again in {seconds:.0f} s", stacklevel=2)
    return seconds >= _LONG_WAIT


@dataclass(frozen=True)
class Spending:
    """All that a run's folder has ever spent, on checks and unfinished games too."""

    calls: int = 0
    failed_calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    estimated_tokens: int = 0
    """An estimate for the calls whose tokens the server did not report. The counts above leave those out."""

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens + self.estimated_tokens

    def plus(self, entry: Entry) -> "Spending":
        if (reply := entry.reply) is None:
            return replace(self, failed_calls=self.failed_calls + 1)
        uncounted = entry.characters if reply.prompt_tokens is None else 0
        uncounted += len(reply.text or "") + len(reply.reasoning or "") if reply.completion_tokens is None else 0
        return Spending(
            self.calls + (entry.failure is None),
            self.failed_calls + (entry.failure is not None),
            self.prompt_tokens + (reply.prompt_tokens or 0),
            self.completion_tokens + (reply.completion_tokens or 0),
            self.estimated_tokens + uncounted // CHARACTERS_PER_TOKEN,
        )


class UsageTracker:
    """Makes calls within the budget. Thread-safe. Its totals come from the journals, so they survive a resume."""

    def __init__(
        self, journals: Iterable[Path], budget: int | None, on_call: Callable[[Spending], object] | None = None
    ) -> None:
        self.spent = Spending()
        for path in journals:
            for entry in read_journal(path):
                self.spent = self.spent.plus(entry)
        self.stop = Event()
        self.refusal: str | None = None
        """If set, players' models may not be called, and this says why."""
        self._budget = budget
        self._on_call = on_call
        self._lock = Lock()
        self._warned = False

    def record(self, journal: Path, entry: Entry) -> None:
        append(journal, entry)
        with self._lock:
            self.spent = self.spent.plus(entry)
            if self._on_call is not None:
                self._on_call(self.spent)

    def call(self, journal: Path, entry: Entry, model: Model, chat: Chat, seed: int) -> Completion:
        def pause(error: CallError, seconds: float) -> None:
            self.record(journal, entry.failed(error))
            self._warned = self._warned or warn_of_wait(model, error, seconds)
            self._wait(seconds)

        self._wait(0)
        if self._budget is not None and self.spent.tokens >= self._budget:
            raise CallError(f"the budget of {self._budget:,} tokens is spent; raise --token-budget to go on")
        try:
            reply = model.complete(chat, seed, pause)
        except CallError as error:
            self.record(journal, entry.failed(error))
            raise
        self.record(journal, replace(entry, reply=reply))
        return reply

    def _wait(self, seconds: float) -> None:
        if self.stop.wait(seconds):
            raise Stopped


class JournalledCalls:
    """One game's calls. A game resumes by playing from its start, taking replies from its journal where it can."""

    def __init__(self, tracker: UsageTracker, journal: Path, refusal: str | None = None) -> None:
        """With a `refusal`, a call that the journal does not have ends the run."""
        self._tracker = tracker
        self._refusal = refusal
        self._journal = journal
        self._answered = {entry.request: entry.reply for entry in read_journal(journal) if entry.failure is None}

    def complete(self, agent: int, model: Model, chat: Chat, seed: int) -> Completion:
        entry = Entry.of(agent, chat)
        if (reply := self._answered.get(entry.request)) is None:
            if self._refusal is not None:
                raise FatalCallError(self._refusal)
            reply = self._answered[entry.request] = self._tracker.call(self._journal, entry, model, chat, seed)
        return reply
