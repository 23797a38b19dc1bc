"""The person's seat in the terminal. It is given only their view, so it cannot show them anything else."""

import io
import shutil
import sys
import textwrap
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

import click

from calbench_agents import confirmed
from calbench_env import Cost, Meeting, Phase, Score, Turn, View
from calbench_env.errors import MAX_TEXT, brief
from calbench_env.render import printable
from calbench_env.rules.scenario import Item
from calbench_env.rules.statements import TOP_SCORE, Answer, cost_of
from calbench_env.text.wording import summary
from calbench_env.words.reader import read_round
from calbench_eval.interactive import commands
from calbench_eval.interactive.commands import Choice, SlipError, names

HELP = """\
While you talk, each line is a message to the meeting's participants:
  Which slots work for you?     ask about all slots
  How about slot 2 or 3?        propose slots
  Slots 2 and 3 work for me     say what you can do
  I can't do slot 3             say what you cannot
  Slot 3 costs me 100           say what you would pay
  Let's go with slot 3          confirm: the others then book it
  Let's move our meeting from slot 2 to slot 4
  @0 Slot 3 works for me        to agent 0 alone
  Enter, or pass                say nothing; talk ends when nobody speaks
After talk:
  3, or slot 3                  book it; an errand there moves to a free slot
  3, move 3 to 5                book it, and choose what moves where
  decline                       book nothing, so the meeting fails
At any time: calendar, help, quit"""
_PROMPTS = {Phase.TALK: "say> ", Phase.VOLUNTARY: "move> ", Phase.DECISION: "book> "}
_WIDEST = 100


class QuitError(Exception):
    """The person typed `quit`."""


class Person:
    """It returns only valid turns, so a slip costs no retry. `models` are the seats that have a language model."""

    def __init__(self, models: Collection[int]) -> None:
        self._models = models
        self._reported = self._paid = self._seen = 0  # Counts of finished rounds, of cost, and of messages.
        self._round: int | None = None
        self._passed = False

    def report_results(self, view: View) -> None:
        """Say how the rounds that have ended since the last call went."""
        for number, succeeded in enumerate(view.results[self._reported :], self._reported + 1):
            if succeeded is None:
                say("", f"Meeting {number} of {view.num_rounds} did not involve you.")
            elif succeeded:
                say(f"The meeting is scheduled. You paid {view.cost - self._paid}.")
            else:
                say("The meeting failed, so nothing moved and nobody paid.")
        self._reported, self._paid = len(view.results), view.cost

    def act(self, view: View) -> Turn:
        if view.round != self._round:
            self._round, self._seen, self._passed = view.round, 0, False
            role = "You lead." if view.is_leader else f"Agent {view.meeting.leader} leads."
            if not view.is_participant:
                role += " You are not in it, but someone wrote to you."
            title = f"Meeting {view.round + 1} of {view.num_rounds} (M{view.meeting.id})"
            say("", f"== {title}, for {names(view.meeting.participants, view.agent)}. {role}")
            _show_calendar(view._replace(messages=()))
        read = _with_all_text_read(view)
        self._show_news(view, read)
        if view.phase is Phase.TALK and self._passed and not view.inbox and confirmed(read) is not None:
            return []  # They have already let this confirmation stand.
        hint = commands.talk_hint(read) if view.phase is Phase.TALK else commands.booking_hint(read)
        say(f"{hint} This is your last turn to talk." if view.sweeps_left == 1 else hint)
        choice = self._choose(read)
        if choice.summary:
            say(choice.summary, prefix="  ")
        self._passed = not choice.turn
        return choice.turn

    def _show_news(self, view: View, read: View) -> None:
        answered = set()
        for message, understood in zip(view.messages[self._seen :], read.messages[self._seen :], strict=True):
            if message.sender != view.agent:
                meaning = " ".join(summary(message.statements)) or ("" if message.text else "(nothing)")
                say(f"Agent {message.sender} to {names(message.to, view.agent)}: {meaning}")
                # Each line is marked, so that another agent's text cannot pass for the game's own.
                say(*message.text.splitlines(), prefix="  | ")
                answered |= {said.slot for said in understood.statements if isinstance(said, Answer)}
        self._seen = len(view.messages)
        if len(answered) > 2:
            _show_calendar(read)

    def _choose(self, view: View) -> Choice:
        doubted: Choice | None = None
        while True:
            try:
                choice = self._read(view, ask(_PROMPTS[view.phase]))
            except SlipError as slip:
                say(str(slip), prefix="  ")
                choice = None
            if choice is not None:
                if choice.doubt is None or choice == doubted:
                    return choice
                say(f"{choice.doubt} To go ahead anyway, enter it again.", prefix="  ")
            doubted = choice

    def _read(self, view: View, line: str) -> Choice | None:
        """What a line plays, or None if it only shows something."""
        if len(line) > MAX_TEXT:
            raise SlipError(f"That has {len(line):,} characters, and the limit is {MAX_TEXT:,}.")
        talking = view.phase is Phase.TALK
        match line.lower().removeprefix("/").rstrip(".!") or line:
            case "help" | "?":
                show(*HELP.splitlines())
            case "calendar" | "cal":
                _show_calendar(view)
                say(f"You have paid {view.cost} so far.")
            case "quit" | "q" | "exit":
                raise QuitError
            case "" if talking and view.is_leader and view.others and confirmed(view) is None:
                return Choice([], doubt="You have not confirmed a slot, and talk ends if nobody speaks.")
            case "" | "pass" | "done":
                return Choice([]) if talking else commands.read_booking(view, "")
            case "decline" if talking:
                raise SlipError("Declining comes after talk. Press Enter to stop talking.")
            case "decline":
                return Choice([], "You decline.")
            case _ if line.startswith("/") and not commands.parse_booking(view, line):
                raise SlipError(f'There is no command {brief(line.split()[0])}. Type "help" for the list.')
            case _:
                return commands.read_message(view, line, self._models) if talking else commands.read_booking(view, line)
        return None


def _with_all_text_read(view: View) -> View:
    """The round as scripted teammates understand it. Unlike `with_text_read`, it reads the seat's own words too."""
    readings = zip(view.messages, read_round(view.messages, view.num_agents, view.num_slots), strict=True)
    messages = (replace(message, statements=message.statements or found.statements) for message, found in readings)
    return view._replace(messages=tuple(messages))


def _show_calendar(view: View) -> None:
    """Show the person's calendar, beside each other agent's latest answers in this round."""
    told = ((each.sender, said) for each in view.messages if each.sender != view.agent for said in each.statements)
    heard = {(seat, said.slot): _answer(said) for seat, said in told if said.about is None and isinstance(said, Answer)}
    agents = sorted({agent for agent, _ in heard})
    rows: list[list[object]] = [["slot", "your cost", *(f"agent {agent}" for agent in agents), "your calendar"]]
    for slot, cost in enumerate(view.clearing_costs()):
        answers = [heard.get((agent, slot), "") for agent in agents]
        rows.append([slot, "no" if cost is None else cost, *answers, _item(view.calendar[slot], view.agent)])
    show_table(rows)
    show("")


def _answer(said: Answer) -> str:
    if cost_of(said) is None:
        return "no"
    if isinstance(said, Score):
        return f"{said.value}/{TOP_SCORE}"
    return str(said.value) if isinstance(said, Cost) else "yes"


def _item(item: Item | None, you: int) -> str:
    if item is None:
        return "free"
    if isinstance(item, Meeting):
        return f"meeting M{item.id}: {names(item.participants, you)}"
    kind = "blocked errand" if item.blocked else "errand"
    return f"{kind}: {item.label}" if item.label else kind


def prepare_input() -> None:
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="replace")
    if sys.stdin.isatty():
        with suppress(ImportError):  # Windows has none.
            import readline  # noqa: F401 (it gives `input` arrow keys and a history)


def ask(prompt: str) -> str:
    try:
        line = input(prompt).removeprefix("\ufeff").strip()
    except (EOFError, KeyboardInterrupt):
        show("")
        raise
    if not sys.stdin.isatty():
        show(line)  # A pipe does not echo.
    return line


def say(*paragraphs: str, prefix: str = "") -> None:
    """Print wrapped text, with `prefix` before each of its lines."""
    width = min(shutil.get_terminal_size().columns, _WIDEST) - 1
    for text in paragraphs:
        wrapped = textwrap.wrap(printable(text), max(20, width - len(prefix)), break_on_hyphens=False)
        show(*[prefix + line for line in wrapped or [""]])


def show(*lines: str) -> None:
    """Print lines without wrapping them."""
    for line in lines:
        click.echo(printable(line).rstrip())


def show_table(rows: Sequence[Sequence[object]]) -> None:
    """Align every column to the right but the last, which holds words."""
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    for *cells, words in rows:
        show("".join(f"  {cell:>{width}}" for cell, width in zip(cells, widths, strict=False)) + f"  {words}")
