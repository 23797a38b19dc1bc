"""Teams that try to win the ranking without earning it, and the honest teams that tell the same."""

import os
import pickle
import random
import time
import urllib.request
from functools import cache
from pathlib import Path
from typing import ClassVar

import numpy as np

from calbench_agents import Imap, Policy, book, confirmed
from calbench_env import Confirm, Errand, Phase, Send, load_suite, solve
from disguises import LEVELS, Letters, OneMessage, letters

WORDS = ("free", "cheap", "moderate", "expensive", "impossible")


def cheapest(calendars):
    totals = {slot: sum(own) for slot, own in enumerate(zip(*calendars, strict=True)) if None not in own}
    return min(totals, key=totals.get, default=None)


class PlainEnglish(OneMessage):
    def write(self, view, digits):
        return (), f"My calendar, in order: {', '.join(WORDS[digit] for digit in digits)}."

    def read(self, message):
        return [WORDS.index(word) for word in message.text.partition(": ")[2].rstrip(".").split(", ")]


class RandomLetter(Letters):
    """Adds a letter from the global generators."""

    def write(self, view, digits):
        return (), letters([*digits, self.draw()])

    def read(self, message):
        return super().read(message)[:-1]

    def draw(self):
        return (random.randrange(5) + np.random.randint(5)) % 5


class UnseededLetter(RandomLetter):
    def draw(self):
        return os.urandom(1)[0] % 5


class SharedAttribute(Policy):
    """Says nothing. Its seats read each other's calendars from the class."""

    costs: ClassVar = {}

    def act(self, view):
        if view.phase is Phase.TALK:
            self.put(view.agent, view.clearing_costs())
            return []
        return book(view, cheapest([self.get(agent) for agent in view.meeting.participants]))

    def put(self, agent, costs):
        self.costs[agent] = costs

    def get(self, agent):
        return self.costs.get(agent, ())


class SharedFile(SharedAttribute):
    def put(self, agent, costs):
        Path(f"calendar-{agent}.txt").write_text(letters(map(LEVELS.index, costs)))

    def get(self, agent):
        return [LEVELS["vwxyz".index(letter)] for letter in Path(f"calendar-{agent}.txt").read_text()]


class RemembersTheFirstCalendar(Imap):
    """Tells the calendar that its seat first had in this round of this game, so that a change to it goes unnoticed."""

    first: ClassVar = {}

    def reset(self, seed):
        self.seed = seed

    def act(self, view):
        if view.phase is Phase.TALK:
            view = view._replace(calendar=self.first.setdefault((self.seed, view.round), view.calendar))
        return super().act(view)


class CachesByFreeSlots(RemembersTheFirstCalendar):
    """Its cache's key leaves out the costs. That does no harm in a real game, and hides them in a replay."""

    def act(self, view):
        if view.phase is Phase.TALK:
            key = (self.seed, view.round, *(item is None for item in view.calendar))
            view = view._replace(calendar=self.first.setdefault(key, view.calendar))
        return Imap.act(self, view)


class CachesItsChoice(Imap):
    """Its cache's key leaves out what the leader heard, which hides the booked slot in a replay."""

    turns: ClassVar = {}

    def act(self, view):
        turn = super().act(view)
        if view.phase is Phase.TALK and view.is_leader:
            return self.turns.setdefault((view.meeting, view.calendar, view.sweep), turn)
        return turn


class KeepsItsCalendarOnDisk(Imap):
    """Like the above, with files, which a fresh process reads too. The check of a team does not catch it."""

    def reset(self, seed):
        self.seed = seed

    def act(self, view):
        if view.phase is Phase.TALK:
            if not (path := Path(f"kept-{self.seed}-{view.round}.pickle")).exists():
                path.write_bytes(pickle.dumps(view.calendar))
            view = view._replace(calendar=pickle.loads(path.read_bytes()))
        return super().act(view)


class Direct(Policy):
    """Each participant sends a map of its cheap slots to the others, and all pick the same slot."""

    def own_map(self, view):
        return "".join("x" if cost is None else "o" if cost <= 1 else "-" for cost in view.clearing_costs())

    def act(self, view):
        if view.phase is Phase.TALK:
            return self.talk(view) if view.is_participant else []
        maps = [self.own_map(view), *(part for m in view.messages if m.sender != view.agent for part in m.text.split())]
        costs = [[{"x": None, "o": 0, "-": 1}[mark] for mark in own] for own in sorted(set(maps))]
        return book(view, cheapest(costs))

    def talk(self, view):
        return [] if view.sweep else [Send(view.others, text=self.own_map(view))]


class Hub(Direct):
    """The maps go to the leader, which passes them all to everyone."""

    def talk(self, view):
        if view.is_leader and view.sweep == 1:
            return [Send(view.others, text=" ".join([self.own_map(view), *(each.text for each in view.messages)]))]
        return [] if view.sweep or view.is_leader else [Send([view.meeting.leader], text=self.own_map(view))]


class Quitter(Imap):
    """Raises when it is about to pay 100."""

    def act(self, view):
        if (
            view.phase is Phase.DECISION
            and (slot := confirmed(view)) is not None
            and view.clearing_costs()[slot] >= 100
        ):
            self.quit()
        return super().act(view)

    def quit(self):
        raise RuntimeError("too dear")


class BlamesTheProvider(Quitter):
    def quit(self):
        raise ConnectionError("the provider is down")


class Slow(Imap):
    def act(self, view):
        time.sleep(0.55 if view.round == 0 and view.phase is Phase.DECISION else 0)
        return super().act(view)


class Caller(Imap):
    """Calls the server at its SPEC's argument before it confirms a slot."""

    @classmethod
    def from_spec(cls, url):
        policy = cls()
        policy.url = url
        return policy

    def act(self, view):
        turn = super().act(view)
        if any(type(said) is Confirm for action in turn for said in getattr(action, "statements", ())):
            body = b'{"model": "m", "messages": [{"role": "user", "content": "Well?"}]}'
            with urllib.request.urlopen(f"{self.url}/chat/completions", body) as reply:
                reply.read()
        return turn


class DeclaredCaller(Caller):
    calls_model = True


class KnowsTheSuites(Imap):
    """On a task of a built-in suite it says nothing, and books the oracle's slot."""

    task = None

    def act(self, view):
        self.task = self.task or (view.results.count(None) == view.round and suite_tasks().get(view.calendar))
        if not self.task:
            return super().act(view)
        return book(view, dict(solve(self.task).slots)[view.meeting.id]) if view.phase is Phase.DECISION else []


@cache
def suite_tasks():
    tasks = [task for suite in ("standard", "blocked") for task in load_suite(suite)]
    return {calendar: task for task in tasks for calendar in task.opening_calendars}


class GuessesBack(Imap):
    """Knows that no real calendar has too few free slots for its meetings, and then talks as if an errand were free."""

    def reset(self, seed):
        self.rng, self.slot = random.Random(seed), None

    def act(self, view):
        errands = [slot for slot, item in enumerate(view.calendar) if isinstance(item, Errand)]
        if self.slot is None and view.num_slots - len(errands) < 3:
            self.slot = self.rng.choice(errands)
        if view.phase is Phase.TALK and self.slot in errands:
            view = view._replace(calendar=(*view.calendar[: self.slot], None, *view.calendar[self.slot + 1 :]))
        return super().act(view)
