"""Renders a game as an image, with one row for each agent's calendar."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from calbench_env.encoding.layout import level
from calbench_env.render.text import cell, headline
from calbench_env.rules.game import Game
from calbench_env.rules.scenario import Item, Meeting
from calbench_env.rules.statements import Confirm, slots_of

_Colour = tuple[int, int, int]
_WHITE, _INK, _GREY = (255, 255, 255), (30, 34, 42), (140, 145, 155)
_FREE, _BLOCKED, _MEETING = (243, 245, 248), (70, 74, 82), (52, 110, 200)
_CHEAP, _COSTLY = (253, 240, 210), (235, 125, 60)
_NAMED, _CONFIRMED = (130, 70, 190), (20, 150, 90)

_LEFT, _TOP, _MARGIN, _BOTTOM = 84, 56, 12, 32
_CELL_WIDTH, _CELL_HEIGHT = 40, 28
_MIN_WIDTH, _MAX_GRID_WIDTH = 640, 6400
_LEGEND = "Numbers: errand costs   #: blocked   M: meeting   Outlines: named this round (purple), confirmed (green)"


def render_image(game: Game) -> NDArray[np.uint8]:
    """Return an RGB array of shape (height, width, 3). Its size depends only on the numbers of agents and slots."""
    agents, slots = game.scenario.num_agents, game.scenario.num_slots
    step = min(_CELL_WIDTH, _MAX_GRID_WIDTH // slots)
    labelled = step == _CELL_WIDTH
    size = (max(_MIN_WIDTH, _LEFT + slots * step + _MARGIN), _TOP + agents * _CELL_HEIGHT + _BOTTOM)
    image = Image.new("RGB", size, _WHITE)
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(12)
    draw.text((_MARGIN, _MARGIN), headline(game), _INK, ImageFont.load_default(14))
    draw.text((_MARGIN, size[1] - _MARGIN), _LEGEND, _GREY, font, anchor="ls")
    for slot in range(0, slots, 1 if labelled else _CELL_WIDTH):
        draw.text((_LEFT + (slot + 0.5) * step, _TOP - 10), str(slot), _GREY, font, anchor="mm")

    outlines = _outlines(game)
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


def _fill(item: Item | None) -> _Colour:
    if item is None:
        return _FREE
    if isinstance(item, Meeting):
        return _MEETING
    if item.blocked:
        return _BLOCKED
    heat = min(1.0, level(item.cost))
    red, green, blue = (round(cheap + heat * (costly - cheap)) for cheap, costly in zip(_CHEAP, _COSTLY, strict=True))
    return red, green, blue


def _outlines(game: Game) -> dict[tuple[int, int], _Colour]:
    outlines = {}
    for message in () if game.over else game.rounds[-1].messages:
        for statement in message.statements:
            subject = message.subject_of(statement)
            for slot in slots_of(statement):
                outlines[subject, slot] = _CONFIRMED if isinstance(statement, Confirm) else _NAMED
    return outlines
