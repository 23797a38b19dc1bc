"""Asks a seat's policy for its turns in many replays, and as seldom as possible.

A deterministic policy's turn follows from the views that it has been shown. So each answer is kept under the history
that led to it, and a policy is made, and shown that history, only when a replay needs an answer that is not known yet.
No policy is ever copied.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

from calbench_env.rules.actions import Action
from calbench_env.rules.checks import InvalidTurnError, check_turn
from calbench_env.rules.player import Player, turn_of
from calbench_env.rules.view import Phase, View


class PolicyRaisedError(Exception):
    """A policy raised, or returned something that is not a turn."""


class History:
    """The views that a policy has been shown and may remember: those of `earlier`, and then `view`."""

    __slots__ = ("answers", "earlier", "view")

    def __init__(self, earlier: "History | None" = None, view: View | None = None) -> None:
        self.earlier, self.view = earlier, view
        self.answers: dict[View, Answer] = {}


class Answer(NamedTuple):
    """An attempt as the engine would record it, and the policy's history after it."""

    actions: tuple[Action, ...]
    rejection: str | None
    history: History


class Seat:
    """One seat in all the replays of a game. `make` gives a fresh policy, already reset with the seat's seed.

    Any turn may change a policy's state, unless its class lists the phases that do in `_memory_phases`. A subclass does
    not inherit that promise, since it may add state of its own.
    """

    def __init__(self, make: Callable[[], Player]) -> None:
        self._make = make
        self.start = History()
        self._policy: Player | None = None
        self._shown = self.start
        self._memory_phases: Collection[Phase] = tuple(Phase)

    def answer(self, history: History, view: View) -> Answer:
        """The policy's answer to a view that follows this history."""
        if (answer := history.answers.get(view)) is None:
            answer = history.answers[view] = self.ask(history, view)
        return answer

    def ask(self, history: History, view: View) -> Answer:
        """Like `answer`, for a view that will not come again."""
        try:
            policy = self._policy
            if policy is None or history is not self._shown:
                policy = self._catch_up(history)
            actions, rejection = _attempt(policy, view)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # This includes `sys.exit` and a cancelled asyncio task.
            self._policy = None
            raise PolicyRaisedError(f"{type(error).__name__}: {error}") from error
        if view.phase in self._memory_phases:
            history = self._shown = History(history, view)
        return Answer(actions, rejection, history)

    def _catch_up(self, history: History) -> Player:
        """Return a policy with this history: the current one if the history continues its own, or else a fresh one."""
        missed, reached = [], history
        while reached.earlier and reached.view and (reached is not self._shown or self._policy is None):
            missed.append(reached.view)
            reached = reached.earlier
        if self._policy is None or reached is not self._shown:
            self._policy = self._make()
            self._memory_phases = vars(type(self._policy)).get("_memory_phases", tuple(Phase))
        for view in reversed(missed):
            _attempt(self._policy, view)  # The check matters too: it runs any generator in the turn.
        self._shown = history
        return self._policy


def _attempt(policy: Player, view: View) -> tuple[tuple[Action, ...], str | None]:
    """The checked actions, which the policy cannot change afterwards, and the reason if the turn is rejected."""
    if not (turn := turn_of(policy, view)):
        return (), None
    try:
        return check_turn(turn, view.phase, view.agent, view.num_agents, view.calendar), None
    except InvalidTurnError as invalid:
        return (), str(invalid)
