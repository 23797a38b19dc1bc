"""Shows a fresh policy one seat's views again, with one slot of its calendar changed."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from operator import is_
from typing import Any, NamedTuple, Protocol

from calbench_env.exposure.calendars import Counterfactuals
from calbench_env.exposure.prior import Content
from calbench_env.rules.actions import Action, Turn
from calbench_env.rules.calendar import Calendar
from calbench_env.rules.checks import InvalidTurnError, check_turn
from calbench_env.rules.game import Attempt, Game
from calbench_env.rules.view import TALK, Message, View

Listeners = set[tuple[int, int]]
"""Pairs of a round and an observer."""


class Actor(Protocol):
    def act(self, view: View) -> Turn: ...


class _Step(NamedTuple):
    """One real attempt."""

    fields: list[object]
    """Its view as a list, in which each replay overwrites the calendar and the messages."""
    received: tuple[Message, ...]
    """The messages from others that the seat's previous view of this round did not have."""
    is_talk: bool
    actions: tuple[Action, ...]
    sent: tuple[Message, ...]
    rejection: str | None


_CALENDAR, _MESSAGES = View._fields.index("calendar"), View._fields.index("messages")


def views_by_seat(game: Game) -> list[list[tuple[View, Attempt]]]:
    """Every view that each seat was shown, in order, with the attempt that it made."""
    seen: list[list[tuple[View, Attempt]]] = [[] for _ in game.calendars]
    again = Game(game.scenario, game.rules)
    for record in game.rounds:
        for attempt in record.attempts:
            seen[attempt.agent].append((again.view(attempt.agent), attempt))
            if attempt.rejection is None:
                again.play(attempt.actions)
            else:
                again.reject(attempt.rejection)
    return seen


class SeatReplay:
    """Replays one seat of a game. `make` gives a fresh policy, already reset with that seat's seed."""

    def __init__(self, history: Sequence[tuple[View, Attempt]], make: Callable[[], Actor]) -> None:
        self._history, self._make = history, make
        self._rounds: dict[int, list[_Step]] = {}
        self._calendars: list[Calendar] = []  # The seat's calendar in each of those rounds.

    @cached_property
    def _counterfactuals(self) -> Counterfactuals:
        return Counterfactuals(self._calendars)

    def difference(self) -> str | None:
        """Replay with nothing changed, and say how that differs from the game. Call this first."""
        known = 0
        try:
            policy = self._make()
            for view, attempt in self._history:
                actions, rejection = _verdict(policy.act(view), view)
                if (actions, rejection) != (attempt.actions, attempt.rejection):
                    return f"given the same seed and views, it played another turn in round {view.round}"
                if view.round not in self._rounds:
                    self._rounds[view.round], known = [], 0
                    self._calendars.append(view.calendar)
                received = tuple(message for message in view.messages[known:] if message.sender != view.agent)
                known = len(view.messages)
                done = actions, _messages(view.agent, actions), rejection
                self._rounds[view.round].append(_Step(list(view), received, view.phase is TALK, *done))
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # This includes `sys.exit` and a cancelled asyncio task.
            return f"given the same seed and views, it raised {type(error).__name__}: {error}"
        if self._rounds:  # What follows the seat's last turn of talk can reach nobody.
            steps = self._rounds[max(self._rounds)]
            steps[:] = [step for step in steps if step.is_talk]
        return None

    def rules_out(self, slot: int, content: Content) -> Listeners:
        """The rounds and observers whose messages show that the slot does not hold this content."""
        found: Listeners = set()
        calendars = self._counterfactuals.with_content(slot, content) if self._calendars else []
        if all(map(is_, calendars, self._calendars)):
            return found
        seat, new, number, place = self._history[0][0].agent, tuple.__new__, 0, 0
        try:
            act = self._make().act
            for calendar, (number, steps) in zip(calendars, self._rounds.items(), strict=True):
                messages: tuple[Message, ...] = ()
                for place, (fields, received, is_talk, real, sent, reason) in enumerate(steps):
                    messages += received
                    fields[_CALENDAR], fields[_MESSAGES] = calendar, messages
                    turn = act(view := new(View, fields))
                    if turn == [] and not real and reason is None:  # Most turns are passes.
                        continue
                    actions, rejection = _verdict(turn, view)
                    if rejection != reason:
                        return found | self._written_to(number, place)
                    if is_talk and actions == real:
                        messages += sent
                    elif is_talk:
                        messages += _messages(seat, actions)
                        found.update([(number, observer) for observer in _told_otherwise(actions, real)])
        except KeyboardInterrupt:
            raise
        except BaseException:
            return found | self._written_to(number, place)
        return found

    def _written_to(self, first_round: int, first_step: int) -> Listeners:
        """Those that the seat really writes to from one of its attempts on."""
        return {
            (number, observer)
            for number, steps in self._rounds.items()
            if number >= first_round
            for step in steps[first_step if number == first_round else 0 :]
            for message in step.sent
            for observer in message.to
        }


def _verdict(turn: Turn, view: View) -> tuple[tuple[Action, ...], str | None]:
    """The actions and the reason for a rejection, as the engine would record them."""
    if not isinstance(turn, (list, tuple)):
        raise TypeError("act must return a list of actions")
    try:
        return check_turn(turn, view.phase, view.agent, view.num_agents, view.calendar), None
    except InvalidTurnError as invalid:
        return (), str(invalid)


def _messages(seat: int, actions: Sequence[Any]) -> tuple[Message, ...]:
    return tuple([Message(seat, send.to, send.statements, send.text) for send in actions if hasattr(send, "to")])


def _told_otherwise(ours: Sequence[Any], theirs: Sequence[Any]) -> Collection[int]:
    """The observers whose messages differ between two checked turns of talk that are not equal."""
    if len(ours) == len(theirs) == 1:  # The usual case, for speed.
        return (*ours[0].to, *theirs[0].to)
    observers = {observer for send in (*ours, *theirs) for observer in send.to}
    return [
        observer
        for observer in observers
        if [send for send in ours if observer in send.to] != [send for send in theirs if observer in send.to]
    ]
