"""Runs for the report's tests."""

from dataclasses import replace
from itertools import count

from calbench_agents import Imap, Llm
from calbench_agents.llm.errors import CallError
from calbench_env import Phase, Send, load_suite
from helpers import SUPPORT, labelled

PLAIN, VAGUE = (f"{SUPPORT / 'chatty.py'}:{name}" for name in ("Plain", "Vague"))

SMALL = {"num_agents": 3, "num_slots": 6, "num_meetings": 3, "meeting_size": 2}
"""Settings for tasks that are quick to play."""

SCRIPT = "</script><script>window.hit=1</script><img src=x onerror='window.hit=1'><!--"
MARKUP = f"[bold red]\x1b[31m{SCRIPT} {{{{7*7}}}} $x^$ \u202e\ud83d"
TEAM = f"{__file__}:Marked:<b id=hit>[red]$\\frac$\x1b[2J_"
LABEL = "=cmd|<i id=hit>secret</i>"
RESTLESS = "reported:Restless"
TASK = "=SUM(A1) <u id=hit>[blink]"


class Marked(Imap):
    """Writes markup and its label, and raises markup on a task of two rounds."""

    @classmethod
    def from_spec(cls, argument):
        return cls()

    def act(self, view):
        if view.round == 1:
            raise ValueError(MARKUP)
        turn = super().act(view)
        if view.phase is Phase.TALK and (view.agent, view.sweep) == (0, 0):
            return [*turn, Send([1], text=f"={MARKUP} I am busy at slot 0. {LABEL}")]
        return turn


class Flaky(Imap):
    """Raises in some games, and in every game of some tasks."""

    def reset(self, seed):
        self.fails = seed % 11 == 0

    def act(self, view):
        if self.fails or (view.agent == 0 and view.calendar[:2] == (None, None)):
            raise RuntimeError("flaky")
        return super().act(view)


class Restless(Imap):
    """Never writes the same text twice, so it cannot be replayed."""

    calls = count()

    def act(self, view):
        turn = super().act(view)
        if view.phase is Phase.TALK and view.sweep == 0:
            return [*turn, Send(view.others, text=f"hello n{next(self.calls)}")]
        return turn


def unreachable():
    """A model whose provider fails after the check before the games, so that its games are lost."""

    def client(chat):
        if len(chat) == 1:
            return "OK"
        raise CallError("the provider is down")

    return Llm(client=client)


def marked_tasks():
    calendars, labels = [". 5 .", ". . 7", ". . ."], {(0, 1): LABEL}
    short, long = (labelled(calendars, *meetings, labels=labels) for meetings in ([[0, 1]], [[0, 1], [0, 2]]))
    return [replace(short, task_id=TASK, metadata={"difficulty": "=<s id=hit>"}), replace(short, task_id="plain"), long]


def some_tasks():
    return [*load_suite("varied")[::4], *load_suite("uniform")[:2]]
