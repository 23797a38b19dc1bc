"""Every call of a run goes through here, to be found in a journal or else budgeted, made, saved and counted."""

import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from threading import Event, Lock

from calbench_agents.llm.errors import CallError, FatalCallError
from calbench_agents.llm.model import Model
from calbench_env.errors import FieldError
from calbench_env.text.exchanges import Chat, Completion
from calbench_eval.llm_calls.first_replies import FirstReplies
from calbench_eval.llm_calls.journal import Entry, append, read_journal
from calbench_eval.llm_calls.spending import Spending, spending_of
from calbench_eval.results.formatting import money
from calbench_eval.workers.ordered import Stopped

_LONG_WAIT = 15.0


def warn_of_wait(model: Model, error: CallError, seconds: float) -> bool:
    """Warn of a long wait before a retry. Returns whether it warned."""
    if seconds >= _LONG_WAIT:
        warnings.warn(f"{model.settings.model}: {error}; trying again in {seconds:.0f} s", stacklevel=2)
    return seconds >= _LONG_WAIT


def require_prices(models: Iterable[Model], dollar_budget: float | None) -> None:
    for model in models if dollar_budget is not None else ():
        if model.price(1, 1) is None:
            remedy = "give input_price and output_price (a judge's go in its FILE.toml), or " * model.served
            raise FieldError("dollar_budget", f"{model.settings.model} has no known price; {remedy}use --token-budget")


class BudgetError(CallError):
    """A budget or a limit is spent, so no call was made."""


def check_budgets(spent: Spending, tokens: int | None, dollars: float | None) -> None:
    if tokens is not None and spent.tokens >= tokens:
        raise BudgetError(f"the budget of {tokens:,} tokens is spent; raise --token-budget to go on")
    if dollars is not None and spent.known_dollars + spent.lost_dollars >= dollars:
        raise BudgetError(f"the budget of {money(dollars)} is spent; raise --dollar-budget to go on")


class UsageTracker:
    """Makes calls within the budgets. Thread-safe. Its totals come from the journals, so they survive a resume."""

    def __init__(
        self,
        journals: Iterable[Path],
        budget: int | None,
        on_call: Callable[[Spending], object] | None = None,
        dollar_budget: float | None = None,
    ) -> None:
        self.spent = spending_of(journals)
        self.stop = Event()
        self.refusal: str | None = None
        """If set, players' models may not be called, and this says why."""
        self.first_replies = FirstReplies()
        self._budget, self._dollar_budget = budget, dollar_budget
        self._on_call = on_call
        self._lock = Lock()
        self._warned = False
        self._changed: set[str] = set()
        self._unpriced: str | None = None
        if dollar_budget is not None and (earlier := self.spent.unpriced_calls):
            warnings.warn(f"{earlier:,} earlier call(s) have no price, so the budget leaves them out", stacklevel=2)
        self._warn_of_changed_models()

    def record(self, journal: Path, entry: Entry) -> None:
        append(journal, entry)
        with self._lock:
            self.spent = self.spent.plus(entry)
            if entry.reply is not None and entry.reply.dollars is None:
                self._unpriced = entry.model
            if self._on_call is not None:
                self._on_call(self.spent)
            self._warn_of_changed_models()

    def call(self, journal: Path, entry: Entry, model: Model, chat: Chat, seed: int) -> Completion:
        recorded: list[CallError] = []

        def pause(error: CallError, seconds: float) -> None:
            self.record(journal, entry.failed(error, model))
            recorded.append(error)
            self._warned = self._warned or warn_of_wait(model, error, seconds)
            self._wait(seconds)
            self._check_budgets()

        self._wait(0)
        self._check_budgets()
        try:
            reply = model.complete(chat, seed, pause)
        except CallError as error:
            if not isinstance(error, BudgetError) and error not in recorded:
                self.record(journal, entry.failed(error, model))
            raise
        self.record(journal, entry.answered(reply, model))
        return reply

    def _check_budgets(self) -> None:
        if self._dollar_budget is not None and self._unpriced is not None:
            raise FatalCallError(
                f"{self._unpriced}: a call has no known cost, since the server reported no tokens or an unlisted "
                "service tier, so --dollar-budget cannot be kept; use --token-budget"
            )
        check_budgets(self.spent, self._budget, self._dollar_budget)

    def _warn_of_changed_models(self) -> None:
        for asked, warning in self.spent.changed_models():
            if asked not in self._changed:
                self._changed.add(asked)
                warnings.warn(warning, stacklevel=2)

    def _wait(self, seconds: float) -> None:
        if self.stop.wait(seconds):
            raise Stopped


class JournalledCalls:
    """One game's calls. A game resumes by playing from its start, taking replies from its journal where it can."""

    def __init__(
        self, tracker: UsageTracker, journal: Path, refusal: str | None = None, earlier: Iterable[Path] = ()
    ) -> None:
        """With a `refusal`, a call that the journal does not have ends the run. `earlier` journals are only read."""
        self.first_replies = tracker.first_replies
        self._tracker = tracker
        self._refusal = refusal
        self._journal = journal
        entries = (entry for path in (journal, *earlier) for entry in read_journal(path))
        self._answered = {entry.request: entry.reply for entry in entries if entry.failure is None}

    def complete(self, agent: int, model: Model, chat: Chat, seed: int) -> Completion:
        entry = Entry.of(agent, chat)
        if (reply := self._answered.get(entry.request)) is None:
            if self._refusal is not None:
                raise FatalCallError(self._refusal)
            reply = self._answered[entry.request] = self._tracker.call(self._journal, entry, model, chat, seed)
        return reply
