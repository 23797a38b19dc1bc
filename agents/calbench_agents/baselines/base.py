"""The protocol that the baselines share, which lets any mix of them play together."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cache, lru_cache

from calbench_agents.helpers.asking_again import ask_again, is_doubtful, is_withdrawn, keep_looking
from calbench_agents.helpers.booking import book_what_fits
from calbench_agents.helpers.free_text import has_text, with_text_read
from calbench_agents.helpers.messages import confirmed, questions, requested_moves, without_repeats
from calbench_agents.policy import Policy
from calbench_env import Confirm, Send, Statement, Turn, View
from calbench_env.rules.view import DECISION, TALK


@cache
def _cached(answer: Callable[[int, int | None], Statement]) -> Callable[[int, int | None], Statement]:
    """Cache an `answer` function: the same answers recur in every game, and a look-up is faster than building one."""
    return lru_cache(maxsize=8192)(answer)


class Baseline(Policy):
    """Answers every question, and follows `Confirm` and `Move`. A subclass defines how to answer and how to lead."""

    @staticmethod
    @abstractmethod
    def answer(slot: int, cost: int | None) -> Statement:
        """Express a slot's clearing cost as this policy's kind of answer: a cost, a score, or yes or no."""

    @abstractmethod
    def lead(self, view: View) -> int | list[Statement]:
        """Return the slot to confirm, or the statements to send to the participants (none to wait or give up)."""

    def act(self, view: View) -> Turn:
        """Answer and lead during the talk phase, then book the confirmed slot."""
        if view.phase is not TALK:
            return self._commit(with_text_read(view))
        if not view.inbox and not (view.sweep == 0 and view.is_leader):
            return []
        if has_text(view):
            return self._talk_with_words(with_text_read(view))
        sends = self.replies(view)
        if view.is_leader and (others := view.others):
            sends.append(Send(others, self._announcement(view)))
        return without_repeats(view, sends) if sends else []

    def replies(self, view: View) -> list[Send]:
        """Return the answers to the questions received since the last turn."""
        asked = questions(view)
        if not asked:
            return []
        costs, answer = view.clearing_costs(), _cached(self.answer)
        return [Send((agent,), [answer(slot, costs[slot]) for slot in slots]) for agent, slots in asked.items()]

    def moves(self, view: View) -> dict[int, int]:
        """Return the earlier meetings to move, as {from: to}."""
        return requested_moves(view)

    def _talk_with_words(self, view: View) -> Turn:
        """Play the protocol, but ask again where it would stall."""
        replies, again = without_repeats(view, self.replies(view)), ask_again(view)
        if again or not (view.is_leader and view.others):
            return replies + again
        step = self._announcement(view)
        decided = [said.slot for said in step if isinstance(said, Confirm)]
        if decided and decided[0] != confirmed(view) and is_doubtful(view, decided[0]):
            return replies + keep_looking(view)
        sends = without_repeats(view, [*replies, Send(view.others, step)])
        return sends if decided or len(sends) > len(replies) else replies + keep_looking(view)

    def _announcement(self, view: View) -> list[Statement]:
        slot = confirmed(view)
        if slot is not None and self._batch(view._replace(phase=DECISION), slot) and not is_withdrawn(view, slot):
            return [Confirm(slot)]  # Repeat it: another agent's confirmation may not have reached everyone.
        step = self.lead(view)
        return [Confirm(step)] if isinstance(step, int) else step

    def _commit(self, view: View) -> Turn:
        slot = confirmed(view)
        if len(view.meeting.participants) == 1 and view.is_leader:  # A meeting of one needs no talk.
            step = self.lead(view)
            slot = step if isinstance(step, int) else None
        return self._batch(view, slot)

    def _batch(self, view: View, slot: int | None) -> Turn:
        return book_what_fits(view, slot, self.moves(view))
