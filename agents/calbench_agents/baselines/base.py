"""What the baselines share. It is what lets any seating of them work."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cache, lru_cache

from calbench_agents.helpers.booking import book_what_fits
from calbench_agents.helpers.free_text import with_text_read
from calbench_agents.helpers.messages import confirmed, questions, requested_moves, without_repeats
from calbench_agents.policy import Policy
from calbench_env import Confirm, Send, Statement, Turn, View
from calbench_env.rules.view import DECISION, TALK


@cache
def _remembering(answer: Callable[[int, int | None], Statement]) -> Callable[[int, int | None], Statement]:
    """The same answers recur in every game, and looking one up is much quicker than making it."""
    return lru_cache(maxsize=8192)(answer)


class Baseline(Policy):
    """Answers anyone, obeys `confirm` and honours `move`. A subclass adds a currency and a way to lead."""

    @staticmethod
    @abstractmethod
    def answer(slot: int, cost: int | None) -> Statement:
        """A slot's clearing cost, in this policy's currency."""

    @abstractmethod
    def lead(self, view: View) -> int | list[Statement]:
        """The winning slot, or else what to say next to the other participants: nothing, to wait or give up."""

    def act(self, view: View) -> Turn:
        view = with_text_read(view)
        if view.phase is not TALK:
            return self._commit(view)
        if not view.inbox and not (view.is_leader and view.sweep == 0):
            return []
        sends = self.replies(view)
        if view.is_leader and view.others:
            sends.append(Send(view.others, self._announcement(view)))
        return without_repeats(view, sends)

    def replies(self, view: View) -> list[Send]:
        asked = questions(view)
        if not asked:
            return []
        costs, answer = view.clearing_costs(), _remembering(self.answer)
        return [Send((agent,), [answer(slot, costs[slot]) for slot in slots]) for agent, slots in asked.items()]

    def moves(self, view: View) -> dict[int, int]:
        """The earlier meetings to move, as {from: to}."""
        return requested_moves(view)

    def _announcement(self, view: View) -> list[Statement]:
        slot = confirmed(view)
        if slot is not None and self._batch(view._replace(phase=DECISION), slot):
            return [Confirm(slot)]  # If it was someone else's, not every participant may have had it.
        step = self.lead(view)
        return [Confirm(step)] if isinstance(step, int) else step

    def _commit(self, view: View) -> Turn:
        slot = confirmed(view)
        if view.is_leader and not view.others:  # A meeting of one needs no talk.
            step = self.lead(view)
            slot = step if isinstance(step, int) else None
        return self._batch(view, slot)

    def _batch(self, view: View, slot: int | None) -> Turn:
        return book_what_fits(view, slot, self.moves(view))
