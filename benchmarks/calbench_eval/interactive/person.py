"""The person's seat. It is given only their view, so it cannot show them anything else."""

from collections.abc import Collection

from calbench_agents import Policy, confirmed
from calbench_env import Available, Cost, Phase, Score, Turn, View
from calbench_env.errors import brief
from calbench_env.limits import MAX_TEXT
from calbench_eval.interactive.booking import booking_parts, doubt_about_moves, read_booking
from calbench_eval.interactive.hints import HELP, hint
from calbench_eval.interactive.slips import Choice, SlipError
from calbench_eval.interactive.talking import read_message
from calbench_eval.interactive.terminal import Terminal
from calbench_eval.interactive.wording import calendar_table, describe_statements, names, with_all_text_read

_PROMPTS = {Phase.TALK: "say> ", Phase.VOLUNTARY: "move> ", Phase.DECISION: "book> "}
_ALIASES = {"?": "help", "cal": "calendar", "q": "quit", "exit": "quit", "done": "pass"}


class QuitError(Exception):
    """The person typed `quit`."""


class Person(Policy):
    """It returns only valid turns, so a slip costs no retry. `models` are the seats that have a language model."""

    def __init__(self, terminal: Terminal, models: Collection[int] = ()) -> None:
        self._terminal, self._models = terminal, models
        self._reported = self._paid = self._seen = 0  # Counts of finished rounds, of cost, and of messages.
        self._round: int | None = None
        self._passed = False

    def report_results(self, view: View) -> None:
        """Say how the rounds that have ended since the last call went."""
        for number, succeeded in enumerate(view.results[self._reported :], self._reported + 1):
            if succeeded is None:
                self._terminal.say("", f"Meeting {number} of {view.num_rounds} did not involve you.")
            elif succeeded:
                self._terminal.say(f"The meeting is scheduled. You paid {view.cost - self._paid}.")
            else:
                self._terminal.say("The meeting failed, so nothing moved and nobody paid.")
        self._reported, self._paid = len(view.results), view.cost

    def act(self, view: View) -> Turn:
        read = with_all_text_read(view)
        if view.round != self._round:
            self._round, self._seen, self._passed = view.round, 0, False
            self._open_round(view)
        self._show_news(view, read)
        if view.phase is Phase.TALK and self._passed and not view.inbox and confirmed(read) is not None:
            return []  # They have already let this confirmation stand.
        self._terminal.say(hint(read))
        choice = self._choose(read)
        if choice.summary:
            self._terminal.say(choice.summary, prefix="  ")
        self._passed = not choice.turn
        return choice.turn

    def _open_round(self, view: View) -> None:
        meeting = view.meeting
        role = "You lead." if view.is_leader else f"Agent {meeting.leader} leads."
        role += " You are not in it, but someone wrote to you." * (not view.is_participant)
        title = f"Meeting {view.round + 1} of {view.num_rounds} (M{meeting.id})"
        self._terminal.say("", f"== {title}, for {names(meeting.participants, view.agent)}. {role}")
        self._terminal.show(*calendar_table(view._replace(messages=())), "")

    def _show_news(self, view: View, read: View) -> None:
        answered = set()
        for message, understood in zip(view.messages[self._seen :], read.messages[self._seen :], strict=True):
            if message.sender == view.agent:
                continue
            meaning = describe_statements(message.statements) or ("" if message.text else "(an empty message)")
            self._terminal.say(f"Agent {message.sender} to {names(message.to, view.agent)}: {meaning}")
            # Each line is marked, so that another agent's text cannot pass for the game's own.
            self._terminal.say(*message.text.splitlines(), prefix="  | ")
            answered |= {said.slot for said in understood.statements if isinstance(said, Available | Cost | Score)}
        self._seen = len(view.messages)
        if len(answered) > 2:
            self._terminal.show("", *calendar_table(read), "")

    def _choose(self, view: View) -> Choice:
        doubted: Turn | None = None
        while True:
            line = self._terminal.ask(_PROMPTS[view.phase])
            try:
                choice = self._read(view, line)
            except SlipError as slip:
                self._terminal.say(str(slip), prefix="  ")
                choice = None
            if choice is not None and (choice.doubt is None or choice.turn == doubted):
                return choice
            if choice is not None:
                self._terminal.say(f"{choice.doubt} To go ahead anyway, enter it again.", prefix="  ")
            doubted = None if choice is None else choice.turn

    def _read(self, view: View, line: str) -> Choice | None:
        """What a line plays, or None if it only shows something."""
        if len(line) > MAX_TEXT:
            raise SlipError(f"That has {len(line):,} characters, and the limit is {MAX_TEXT:,}.")
        word = line.lower().removeprefix("/").rstrip(".!") or line
        match _ALIASES.get(word, word):
            case "help":
                self._terminal.show(*HELP.splitlines())
            case "calendar":
                self._terminal.show(*calendar_table(view), f"  You have paid {view.cost} so far.")
            case "quit":
                raise QuitError
            case "" | "pass":
                return _passing(view, spelled_out=bool(word))
            case "decline":
                return _declining(view)
            case _ if line.startswith("/") and booking_parts(line) is None:
                raise SlipError(f'There is no command {brief(line.split()[0])}. Type "help" for the list.')
            case _:
                return read_message(view, line, self._models) if view.phase is Phase.TALK else read_booking(view, line)
        return None


def _passing(view: View, spelled_out: bool) -> Choice:
    if view.phase is Phase.DECISION:
        raise SlipError("Type a slot's number to book it, or decline to let the meeting fail.")
    if view.phase is Phase.VOLUNTARY:
        return Choice([], "You move nothing.", doubt_about_moves(view, None, {}))
    if view.is_leader and view.others and confirmed(view) is None and not spelled_out:
        return Choice([], "", "You have not confirmed a slot, and talk ends if nobody speaks.")
    return Choice([], "")


def _declining(view: View) -> Choice:
    if view.phase is Phase.TALK:
        raise SlipError("Declining comes after talk. Press Enter to stop talking.")
    return Choice([], "You decline." if view.phase is Phase.DECISION else "You move nothing.")
