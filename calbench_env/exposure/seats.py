"""Asks a seat's policy for its turns in many replays, as seldom as possible.

A deterministic policy's turn follows from the views that it has been shown. So each answer is kept with the history
that led to it. A policy is made, and shown that history, only when a replay needs an answer that is not known yet.
No policy is ever copied.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from calbench_env.rules.actions import Action
from calbench_env.rules.checks import InvalidTurnError, check_batch, check_talk
from calbench_env.rules.player import Player, turn_of
from calbench_env.rules.view import TALK, Message, Phase, View

_MOST_ANSWERS = 2000  # For each seat. This bounds the memory that a large game takes.

# Equal messages are then nearly always one object, which makes views quick to compare and to look up.
_shared_message = lru_cache(maxsize=4096)(Message)


class PolicyRaisedError(Exception):
    """A policy raised, or returned something that is not a turn."""


@dataclass(eq=False, slots=True)
class History:
    """The views that a policy may remember: those of `earlier`, and then `view`. None stands for no views."""

    earlier: "History | None"
    view: View


class Answer(NamedTuple):
    """A checked attempt at a turn, which the policy can no longer change."""

    messages: tuple[Message, ...] = ()
    batch: tuple[Action, ...] = ()
    rejection: str | None = None


_PASS = Answer()


class Seat:
    """One seat in all the replays of a game. `make` gives a fresh policy, already reset with the seat's seed.

    Any turn may change a policy's state, unless its class lists the phases that do in `_memory_phases`. A subclass does
    not inherit that promise, since it may add state of its own.
    """

    def __init__(self, make: Callable[[], Player]) -> None:
        self._make = make
        self._policy: Player | None = None
        self._history: History | None = None  # That of `_policy`.
        self._memory_phases: Collection[Phase] = ()
        self._known: dict[object, tuple[View, tuple[Answer, History | None]]] = {}

    def answer(self, history: History | None, view: View) -> tuple[Answer, History | None]:
        """The answer to a view that follows this history, and the history after it."""
        # Hashing the records would take longer than most turns. The view is kept, so that their ids stay theirs.
        records = (*map(id, view.calendar), *map(id, view.messages))
        turn = (view.round, view.phase, view.sweep, len(view.inbox), view.rejection, view.retries_left)
        key = (history, records, turn, view.cost, view.results)
        if (known := self._known.get(key)) is None:
            if len(self._known) == _MOST_ANSWERS:
                self._known.clear()
            known = self._known[key] = view, self.ask(history, view)
        return known[1]

    def ask(self, history: History | None, view: View) -> tuple[Answer, History | None]:
        """Like `answer`, for a view that will not come again."""
        try:
            policy = self._policy
            if policy is None or history is not self._history:
                policy = self._catch_up(history)
            answer = _attempt(policy, view)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # This includes `sys.exit` and a cancelled asyncio task.
            self._policy = None
            raise PolicyRaisedError(f"{type(error).__name__}: {error}") from error
        if view.phase in self._memory_phases:
            history = self._history = History(history, view)
        return answer, history

    def _catch_up(self, history: History | None) -> Player:
        """Return a policy with this history: the current one if the history continues its own, or else a fresh one."""
        missed, reached = [], history
        while reached is not None and (reached is not self._history or self._policy is None):
            missed.append(reached.view)
            reached = reached.earlier
        if self._policy is None or reached is not self._history:
            self._policy = self._make()
            self._memory_phases = vars(type(self._policy)).get("_memory_phases", tuple(Phase))
        for view in reversed(missed):
            _attempt(self._policy, view)  # The check matters too, since it runs any generator in the turn.
        self._history = history
        return self._policy


def _attempt(policy: Player, view: View) -> Answer:
    if not (turn := turn_of(policy, view)):
        return _PASS
    try:
        if view.phase is not TALK:
            return Answer((), check_batch(turn, view.phase, view.calendar))
        sends = check_talk(turn, view.agent, view.num_agents, view.num_slots)
    except InvalidTurnError as invalid:
        return Answer(rejection=str(invalid))
    return Answer(tuple([_shared_message(view.agent, send.to, send.statements, send.text) for send in sends]))
