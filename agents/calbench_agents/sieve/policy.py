"""Sieve's three roles: leading a round, answering, and moving a meeting when the leader presses."""

from collections import defaultdict
from itertools import pairwise
from math import ceil, inf
from typing import Annotated, Any, Self

from pydantic import Field

from calbench_agents import free_text, helpers
from calbench_agents.helpers import confirmed, requested_moves
from calbench_agents.policy import Policy
from calbench_agents.sieve import plans
from calbench_agents.sieve.plans import Cell, Memory, Plan, Planner, Prior, Talk, other_attendees
from calbench_env import Available, Confirm, Cost, Errand, Meeting, Move, Propose, Send, Statement, Turn, View
from calbench_env.io.validation import Settings, parse_pairs
from calbench_env.rules.player import DECISION, TALK, VOLUNTARY

DEFAULT_PRIVACY = 0.0002
# The leader finishes asking within this share of the sweeps, leaving the rest for the agents that it pressed.
_ASKING_SHARE = 0.7


class SieveSettings(Settings):
    privacy: Annotated[float, Field(ge=0, le=10**6)] = DEFAULT_PRIVACY
    """The price of one question and its answer, as a share of the mean cost of the seat's own errands."""


class Sieve(Policy):
    """A scripted policy that asks about one slot at a time, while an answer is worth its privacy price.

    `privacy` sets that price, as in the SPEC `sieve:privacy=0.1`. Its only state is a memory of earlier rounds.
    """

    _memory_phases = (VOLUNTARY, DECISION)
    _prior: Prior | None = None

    def __init__(self, **settings: Any) -> None:
        self.settings = SieveSettings(**settings)
        self._memory = Memory()

    @classmethod
    def from_spec(cls, argument: str) -> Self:
        """Build the policy from a SPEC argument such as `privacy=0.1`."""
        return cls(**parse_pairs(argument.split(":"), example="privacy=0.1"))

    def reset(self, seed: int) -> None:
        self._memory = Memory()

    def act(self, view: View) -> Turn:
        """Negotiate during the talk phase, then book the confirmed slot and carry out the agreed moves."""
        if view.phase is TALK and not (view.messages or (view.is_leader and view.others)):
            return []
        view = free_text.with_text_read(view)
        if (prior := self._prior) is None or prior.calendar is not view.calendar:  # It changes only between rounds.
            prior = self._prior = Prior(view.calendar, self.settings.privacy)
        talk = Talk(view, prior)
        if view.phase is TALK:
            return _TalkTurn(view, talk, prior, self._memory).turn()

        slot, moves = confirmed(view), requested_moves(view)
        self._memory.learn(view, talk, prior, slot, moves)
        appeal = self._memory.appeal(prior)
        least_useful_first = sorted(range(view.num_slots), key=lambda index: appeal.get(index, 0.0))
        if view.is_leader and not view.others:  # A meeting of one needs no talk, and there is room for it.
            slot = next((index for index in least_useful_first if view.calendar[index] is None), None)
        return helpers.book_what_fits(view, slot, moves, least_useful_first)


class _TalkTurn:
    def __init__(self, view: View, talk: Talk, prior: Prior, memory: Memory) -> None:
        self.view, self.talk, self.prior, self.memory = view, talk, prior, memory
        self.direct: dict[int, list[Statement]] = defaultdict(list)
        self.announcements: list[Send] = []
        self.again = free_text.ask_again(view)  # Questions to teammates who write in words, which may be repeats.

    def turn(self) -> Turn:
        self._answer()
        if self.view.is_leader and self.view.others and not self.again:
            self._lead()
        for slot, judged in self.talk.pressed_on.items():
            self._answer_press(slot, judged)
        sends = [Send((agent,), list(dict.fromkeys(statements))) for agent, statements in self.direct.items()]
        return helpers.without_repeats(self.view, sends + self.announcements) + self.again

    def _answer(self) -> None:
        view, talk, costs = self.view, self.talk, self.view.clearing_costs()
        for agent, slots in helpers.questions(view).items():
            for slot in slots:
                if (agent, slot) in talk.swaps or (agent, slot) in talk.searching:
                    continue  # This `Propose` was a reply, not a question.
                item = view.calendar[slot]
                if isinstance(item, Errand) and item.blocked:  # A plain no, which the leader will not press.
                    self.direct[agent].append(Available(slot, False))
                    continue
                self.direct[agent].append(Cost(slot, costs[slot]))
                if costs[slot] is None and isinstance(item, Errand) and self._would_swap(agent, item):
                    self.direct[agent].append(Propose(slot))

    def _would_swap(self, asker: int, errand: Errand) -> bool:
        """Whether to offer a swap: even on a full calendar, the errand can take the slot that a moved meeting frees."""
        if self.view.is_participant or errand.cost > self.prior.cheap:
            return False
        return any(isinstance(other, Meeting) and asker in other.participants for other in self.view.calendar)

    def _lead(self) -> None:
        view = self.view
        slot = confirmed(view)
        if slot is not None and free_text.is_withdrawn(view, slot):
            if not requested_moves(view):  # A move cannot be called off.
                self.again = free_text.keep_looking(view)
            return
        sent = (said for message in view.messages if message.sender == view.agent for said in message.statements)
        if slot is not None and (Confirm in map(type, sent) or helpers.can_book(view, slot, {})):
            self.announcements.append(Send(view.others, [Confirm(slot)]))  # Another agent's may have missed someone.
            return

        planner = Planner(view, self.talk, self.prior, self.memory)
        best = planner.best
        if view.sweeps_left > (plans.SWEEPS_TO_MOVE if best and best.delegated else 1):
            sweeps = int(_ASKING_SHARE * (view.sweep + view.sweeps_left)) - view.sweep
            if self._ask(planner, max(1, sweeps)):
                return
        if not best and (again := free_text.keep_looking(view)):
            self.again = again
            return
        slot = best.slots[0] if best else self._unrefused()
        if slot is not None:
            self.announcements.append(Send(view.others, [Confirm(slot)]))
            self._announce(best)

    def _unrefused(self) -> int | None:
        """Return the cheapest slot that nobody has refused, as a fallback when no plan is known to work."""
        totals = {slot: float(own) for slot, own in enumerate(self.view.clearing_costs()) if own is not None}
        for slot in totals:
            totals[slot] += sum([self.talk.costs.get((agent, slot), 0) for agent in self.view.others])
        return min((slot for slot in totals if totals[slot] < inf), key=totals.__getitem__, default=None)

    def _answer_press(self, slot: int, judged: int | None) -> None:
        view, meeting = self.view, self.view.calendar[slot]
        reply, chosen = self.direct[view.meeting.leader], confirmed(view)
        if not isinstance(meeting, Meeting) or view.meeting.leader in meeting.participants:
            if chosen is None:
                reply.append(Available(slot, False))
        elif any(agent < view.agent for agent in view.others if agent in meeting.participants):
            if chosen is None:  # The lowest-numbered attendee searches, and will ask this seat.
                reply.append(Available(slot, True))
        elif judged is None and chosen is None:
            reply += [Propose(slot), *self._search(slot)]
        elif judged is not None and chosen == slot and slot not in requested_moves(view):
            # Plan from the messages before the verdict, to get exactly the plan that the verdict promised.
            then = Talk(view._replace(messages=view.messages[:judged]), self.prior)
            self._announce(Planner(view, then, self.prior, self.memory, slot).best)

    def _search(self, slot: int) -> list[Statement]:
        """Return the verdict, or queue more questions. Sending either keeps the talk phase open for the leader."""
        planner = Planner(self.view, self.talk, self.prior, self.memory, slot)
        found, sweeps = planner.best is not None, self.view.sweeps_left - plans.SWEEPS_TO_JUDGE
        return [] if not found and sweeps > 0 and self._ask(planner, sweeps) else [Available(slot, found)]

    def _ask(self, planner: Planner, sweeps: int) -> bool:
        """Ask about the plans that rank above the best settled one. Return whether there are any."""
        questions: dict[Cell, None] = {}
        presses: dict[Cell, None] = {}
        width, unsettled = planner.width(sweeps), False
        for plan in planner.ranked():
            if plan.settled or len(questions) + len(presses) >= width:
                break
            unsettled = True
            # If time allows, ask one agent at a time: one high cost can rule the plan out.
            questions |= dict.fromkeys(plan.questions[: ceil(len(plan.questions) / sweeps)])
            presses |= dict.fromkeys(() if plan.questions else plan.presses)
        for agent, slot in questions:
            self.direct[agent].append(Propose(slot))
        for agent, slot in presses:
            self.direct[agent].append(Available(slot, True))
        return unsettled

    def _announce(self, plan: Plan | None) -> None:
        for source, target in pairwise(plan.slots if plan else ()):
            # A seat carries out only the moves in its messages, so even a one-person meeting's move must be sent.
            to = other_attendees(self.view, source) or self.view.others[:1]
            self.announcements.append(Send(to, [Move(source, target)]))
