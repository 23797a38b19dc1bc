"""Earlier names for `calls`."""

from collections.abc import Callable, Iterable
from pathlib import Path

from calbench_agents.llm.errors import CallError
from calbench_agents.llm.model import Model
from calbench_eval.llm_calls.calls import BudgetError, Calls, require_prices
from calbench_eval.llm_calls.first_replies import FirstReplies
from calbench_eval.llm_calls.journal import Entry, append
from calbench_eval.llm_calls.spending import Spending, spending_of

__all__ = ["BudgetError", "JournalledCalls", "UsageTracker", "require_prices", "warn_of_wait"]


def warn_of_wait(model: Model, error: CallError, seconds: float) -> bool:
    return model.warn_of_wait(error, seconds)


class UsageTracker(Calls):
    def __init__(
        self,
        journals: Iterable[Path],
        budget: int | None,
        on_call: Callable[[Spending], object] | None = None,
        dollar_budget: float | None = None,
    ) -> None:
        journals = list(journals)
        roots = (folder.parent for path in journals for folder in path.parents if folder.name == "journals")
        super().__init__(next(roots, None), budget, dollar_budget, on_call)
        self.spent = spending_of(journals)
        self.refusal: str | None = None
        self.first_replies = FirstReplies()

    def record(self, journal: Path, entry: Entry) -> None:
        self._record(lambda each: append(journal, each), entry)


class JournalledCalls:
    def __init__(self, tracker: UsageTracker, journal: Path, refusal: str | None = None) -> None:
        self.first_replies = tracker.first_replies
        self.complete = tracker.journalled(journal, refusal=refusal)
