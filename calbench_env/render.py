"""Games as text and as pictures. These show every calendar, so they are for people, never for policies."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from calbench_env.encoding.layout import level
from calbench_env.rules.game import Attempt, Game, Round
from calbench_env.rules.player import Action, Phase, Reschedule, Schedule
from calbench_env.rules.scenario import Calendar, Item, Meeting
from calbench_env.rules.statements import Available, Confirm, Cost, Score, Statement, slots_of

LEGEND = ". free   12 an errand's cost   # blocked   M3 a meeting"
_SLOTS_PER_ROW = 16

_WHITE, _INK, _GREY = (255, 255, 255), (30, 34, 42), (140, 145, 155)
_FREE, _BLOCKED, _MEETING = (243, 245, 248), (70, 74, 82), (52, 110, 200)
_CHEAP, _COSTLY = (253, 240, 210), (235, 125, 60)
_NAMED, _CONFIRMED = (130, 70, 190), (20, 150, 90)

_LEFT, _TOP, _MARGIN, _BOTTOM = 84, 56, 12, 32
_CELL_WIDTH, _CELL_HEIGHT = 40, 28
_MIN_WIDTH, _MAX_GRID_WIDTH = 640, 6400
_KEY = "Numbers: errand costs   #: blocked   M: meeting   Outlines: named this round (purple), confirmed (green)"


def printable(text: str) -> str:
    """Escape control characters, so that the text cannot control a terminal or start a new line."""
    return text if text.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def block(heading: str, text: str) -> list[str]:
    """Quote multi-line text under a heading. Each line gets a prefix, so that it cannot pass for our own output."""
    return [f"  {printable(heading)}:", *(f"    | {printable(line)}".rstrip() for line in text.split("\n"))]


def cell(item: Item | None) -> str:
    if item is None:
        return "."
    if isinstance(item, Meeting):
        return f"M{item.id}"
    return "#" if item.blocked else str(item.cost)


def headline(game: Game) -> str:
    if game.over:
        done = sum(record.outcome is not None and record.outcome.failure is None for record in game.rounds)
        return f"Game over: {done} of {len(game.rounds)} meetings scheduled, cost {sum(game.paid)}"
    sweep = f", sweep {game.sweep}" if game.phase is Phase.TALK else ""
    return f"{_title(len(game.rounds) - 1, game.rounds[-1])} | {game.phase}{sweep} | agent {game.agent} to act"


def render_text(game: Game) -> str:
    return "\n".join([headline(game), *_grid(game.calendars), LEGEND, *_events(game.rounds[-1])])


def transcript(game: Game) -> str:
    lines = [f"Task {printable(game.scenario.task_id)}", *_grid(game.rounds[0].calendars), LEGEND]
    for index, record in enumerate(game.rounds):
        lines += ["", _title(index, record), *_events(record)]
    return "\n".join([*lines, "", headline(game), *_grid(game.calendars)])


def _title(index: int, record: Round) -> str:
    return f"Round {index}: meeting M{record.meeting.id} for {counted('agent', record.meeting.participants)}"


def counted(noun: str, numbers: Sequence[int]) -> str:
    """Format a noun with its numbers, as in "agent 1" or "slots 2, 5"."""
    return f"{noun}{'s' if len(numbers) > 1 else ''} {', '.join(map(str, numbers))}"


def _grid(calendars: Sequence[Calendar]) -> Iterator[str]:
    rows = {"slot": [str(slot) for slot in range(len(calendars[0]))]}
    rows |= {f"agent {agent}": [cell(item) for item in calendar] for agent, calendar in enumerate(calendars)}
    margin = max(map(len, rows))
    width = 1 + max(len(text) for cells in rows.values() for text in cells)
    for start in range(0, len(calendars[0]), _SLOTS_PER_ROW):
        for name, cells in rows.items():
            yield name.ljust(margin) + "".join(text.rjust(width) for text in cells[start : start + _SLOTS_PER_ROW])


def _events(record: Round) -> Iterator[str]:
    for attempt in record.attempts:
        stage = f"sweep {attempt.sweep}" if attempt.phase is Phase.TALK else str(attempt.phase)
        for done in describe_attempt(attempt):
            yield f"  {stage:<9} agent {attempt.agent} {done}"
    if record.outcome and record.outcome.failure:
        yield f"  Failed: {record.outcome.failure} ({counted('agent', record.outcome.culprits)})"
    elif record.outcome:
        payers = [f"agent {agent} pays {cost}" for agent, cost in sorted(record.costs.items()) if cost]
        yield f"  Scheduled in slot {record.outcome.slot}; {', '.join(payers) or 'nobody pays'}"


def describe_attempt(attempt: Attempt) -> list[str]:
    if attempt.rejection is not None:
        return [f"is rejected: {printable(attempt.rejection)}"]
    done = [describe_action(action) for action in attempt.actions]
    if attempt.phase is Phase.TALK:
        return done
    return [", ".join(done) or ("declines" if attempt.phase is Phase.DECISION else "moves nothing")]


def describe_action(action: Action) -> str:
    if isinstance(action, Schedule):
        return f"schedules slot {action.slot}"
    if isinstance(action, Reschedule):
        return f"moves slot {action.from_slot} to {action.to_slot}"
    parts = list(phrases(action.statements))
    if action.text:
        parts.append('"' + printable(action.text.replace("\\", "\\\\").replace('"', '\\"')) + '"')
    return f"to {', '.join(map(str, action.to))}: {'; '.join(parts) or '(nothing)'}"


def phrases(statements: Iterable[Statement]) -> Iterator[str]:
    """Describe statements, grouping consecutive ones of the same kind: `cost 0=1 1=100 2=cannot`."""
    for (kind, about), run in groupby(statements, lambda statement: (statement.kind, statement.about)):
        subject = "" if about is None else f" (about agent {about})"
        yield f"{kind}{subject} {' '.join(map(_detail, run))}".rstrip()


def _detail(statement: Statement) -> str:
    match statement:
        case Available(slot, yes):
            return f"{slot}={'yes' if yes else 'no'}"
        case Cost(slot, value) | Score(slot, value):
            return f"{slot}={'cannot' if value is None else value}"
    return "->".join(map(str, slots_of(statement)))


def render_image(game: Game) -> NDArray[np.uint8]:
    """Return an RGB array of shape (height, width, 3). Its size depends only on the numbers of agents and slots."""
    from PIL import Image, ImageDraw, ImageFont  # Imported late, since nothing else needs Pillow.

    agents, slots = game.scenario.num_agents, game.scenario.num_slots
    step = min(_CELL_WIDTH, _MAX_GRID_WIDTH // slots)
    labelled = step == _CELL_WIDTH
    size = (max(_MIN_WIDTH, _LEFT + slots * step + _MARGIN), _TOP + agents * _CELL_HEIGHT + _BOTTOM)
    image = Image.new("RGB", size, _WHITE)
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(12)
    draw.text((_MARGIN, _MARGIN), headline(game), _INK, ImageFont.load_default(14))
    draw.text((_MARGIN, size[1] - _MARGIN), _KEY, _GREY, font, anchor="ls")
    for slot in range(0, slots, 1 if labelled else _CELL_WIDTH):
        draw.text((_LEFT + (slot + 0.5) * step, _TOP - 10), str(slot), _GREY, font, anchor="mm")

    outlines = {}
    for message in () if game.over else game.rounds[-1].messages:
        for statement in message.statements:
            for slot in slots_of(statement):
                outlines[message.subject_of(statement), slot] = _CONFIRMED if type(statement) is Confirm else _NAMED
    for agent, calendar in enumerate(game.calendars):
        top = _TOP + agent * _CELL_HEIGHT
        middle = top + _CELL_HEIGHT / 2 - 1
        name = f"> agent {agent}" if agent == game.agent and not game.over else f"agent {agent}"
        draw.text((_LEFT - 8, middle), name, _INK if agent in game.active else _GREY, font, anchor="rm")
        for slot, item in enumerate(calendar):
            left, fill = _LEFT + slot * step, _fill(item)
            box = (left, top, left + step - 2, top + _CELL_HEIGHT - 2)
            draw.rectangle(box, fill, outlines.get((agent, slot)), width=2)
            if item is not None and labelled:
                text = cell(item) if len(cell(item)) <= 5 or isinstance(item, Meeting) else f"{item.cost:.0e}"
                ink = _WHITE if fill in (_BLOCKED, _MEETING) else _INK
                draw.text((left + step / 2 - 1, middle), text, ink, font, anchor="mm")
    return np.array(image)


def _fill(item: Item | None) -> tuple[int, ...]:
    if item is None:
        return _FREE
    if isinstance(item, Meeting):
        return _MEETING
    if item.blocked:
        return _BLOCKED
    heat = min(1.0, level(item.cost))
    return tuple(round(cheap + heat * (costly - cheap)) for cheap, costly in zip(_CHEAP, _COSTLY, strict=True))
