"""Plays a game again with one seat's opening calendar changed, to find who sees anything different.

The result is that of playing the whole game with fresh policies, but most of that work is skipped:

- A replay starts in the round of the seat's first turn, and stops once every other agent has noticed.
- A seat that has seen only its real views is not asked, since it would play its real turns.
- While a round's messages go to their real recipients, its order of play is the real one, so the engine is not run.
"""

from calbench_env.exposure.recording import Engine, RealRound, Recording
from calbench_env.exposure.seats import Answer, PolicyRaisedError
from calbench_env.rules.actions import Turn
from calbench_env.rules.calendar import Calendar
from calbench_env.rules.view import TALK, Message, View

_from_fields = tuple.__new__  # A named tuple's own constructor takes twice as long.
_ROUND, _MESSAGES = View._fields.index("round"), View._fields.index("messages")


def who_notices(recording: Recording, seat: int, calendar: Calendar) -> dict[int, int]:
    """The other agents who see anything different if the seat opens with this calendar, each with the first round."""
    for number, real in enumerate(recording.rounds):
        if seat in real.steps_of:
            return _Replay(recording, seat, calendar, number).run()
    return {}


class _Replay(Engine):
    """The game from the start of round `first`, in which the changed seat has its first turn."""

    def __init__(self, recording: Recording, changed: int, calendar: Calendar, first: int) -> None:
        start = recording.rounds[first]
        self.scenario, self.rules, self.over = recording.game.scenario, recording.game.rules, False
        self.rounds = recording.game.rounds[:first]
        self.calendars = [view.calendar for view in start.views]
        self.calendars[changed] = calendar
        self.paid = [view.cost for view in start.views]
        self._results = [view.results for view in start.views]
        self._open_round()
        self._recording, self._changed, self._histories = recording, changed, start.histories.copy()
        self._unaware = set(range(len(self.calendars))) - {changed}
        self._noticed: dict[int, int] = {}
        self._number = first

    def run(self) -> dict[int, int]:
        try:
            while self._unaware and not self.over:
                self._number = len(self.rounds) - 1
                self._follow(self._recording.rounds[self._number])
        except PolicyRaisedError:
            self._notice(*self._unaware)
        self._notice(*[agent for agent in self._unaware if not self._is_as_in(self._recording.final_views[agent])])
        return self._noticed

    def _notice(self, *agents: int) -> None:
        for agent in self._unaware.intersection(agents):
            self._unaware.remove(agent)
            self._noticed[agent] = self._number

    def _is_as_in(self, view: View) -> bool:
        """Whether an agent has the calendar, cost and results of this real view."""
        agent = view.agent
        same = self.calendars[agent] == view.calendar and self.paid[agent] == view.cost
        return same and self._results_of(agent, len(view.results)) == view.results

    def _follow(self, real: RealRound) -> None:
        """Play a round in the real order of play for as long as that holds, and ask only the seats that differ."""
        histories = self._histories
        differing = {
            seat
            for seat in real.steps_of
            if histories[seat] is not real.histories[seat] or not self._is_as_in(real.views[seat])
        }
        self._notice(*differing)
        answers: list[Answer] = []
        sent: list[Message] = []
        batches: dict[int, Turn] = {}
        for seat, view, answer, history, seen in real.steps:
            if seat not in differing:
                histories[seat] = history
            elif not self._unaware:
                return
            elif (own := self._ask(seat, self._own_view(view, tuple([sent[place] for place in seen])))) != answer:
                if not _keeps_order(own, answer):
                    self._depart(real, [*answers, own], differing)
                    return
                for message, real_message in zip(own.messages, answer.messages, strict=True):
                    if message != real_message:  # Its recipients will see it, since each has another turn.
                        differing.update(message.to)
                        self._notice(*message.to)
                answer = own
            answers.append(answer)
            sent += answer.messages
            if view.phase is not TALK:
                batches[seat] = answer.batch
        self.rounds[-1].batches = batches
        self._close_round()

    def _own_view(self, real: View, messages: tuple[Message, ...]) -> View:
        """A real view, with these messages and with the agent's calendar, cost and results in this replay."""
        agent, inbox = real.agent, messages[len(messages) - len(real.inbox) :]
        own = (agent, real.num_agents, self.calendars[agent], self.paid[agent])
        rest = (messages, inbox, real.rejection, real.retries_left, self._results_of(agent, real.round))
        return _from_fields(View, own + real[_ROUND:_MESSAGES] + rest)

    def _depart(self, real: RealRound, answers: list[Answer], differing: set[int]) -> None:
        """Play a round in the engine. `answers` are its first attempts, and only the last leaves the real order."""
        record = self.rounds[-1]
        expected = {seat: iter(steps) for seat, steps in real.steps_of.items() if seat not in differing}
        for answer in answers:
            if self.agent in expected:
                next(expected[self.agent])
            self.apply(answer)
        while record.outcome is None:
            seat, view = self.agent, self.view(self.agent)
            if seat in expected and (step := next(expected[seat], None)) and step.view == view:
                self._histories[seat] = step.history
                self.apply(step.answer)
                continue
            if seat in self._unaware:
                self._notice(seat)
                if not self._unaware:
                    return
            expected.pop(seat, None)
            self.apply(self._ask(seat, view))
        self._notice(*[seat for seat, missed in expected.items() if next(missed, None)])

    def _ask(self, seat: int, view: View) -> Answer:
        own = self._recording.seats[seat]
        answer, self._histories[seat] = (own.ask if seat == self._changed else own.answer)(self._histories[seat], view)
        return answer


def _keeps_order(answer: Answer, real: Answer) -> bool:
    """Whether the same turns follow an answer as followed the real one."""
    recipients = [message.to for message in answer.messages]
    return answer.rejection == real.rejection and recipients == [message.to for message in real.messages]
