"""The mediator: nobody talks, and each participant is told the slot that IMAP would choose.

It is the reference for exposure, as the oracle is for cost: it shows what such a schedule alone gives away.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from calbench_env.exposure.cells import Prior
from calbench_env.exposure.measure import exposure_of
from calbench_env.exposure.result import Exposure
from calbench_env.rules.actions import Reschedule, Schedule, Turn
from calbench_env.rules.calendar import Calendar, Meeting, clearing_costs
from calbench_env.rules.game import Game, Rules
from calbench_env.rules.player import play_to_end
from calbench_env.rules.resolution import apply_batch
from calbench_env.rules.scenario import Scenario
from calbench_env.rules.view import DECISION, View


class _Told(NamedTuple):
    """A policy that books the mediator's slot for each round."""

    slots: Sequence[int | None]

    def act(self, view: View) -> Turn:
        slot = self.slots[view.round]
        return _batch(view.calendar, slot) if view.phase is DECISION and slot is not None else []


def mediated_game(scenario: Scenario, rules: Rules) -> Game:
    """The finished game, which has no messages."""
    game, told = Game(scenario, rules), _Told(list(_slots(scenario.opening_calendars, scenario.meetings)))
    play_to_end(game, [told] * scenario.num_agents)
    return game


def mediator_exposure(
    scenario: Scenario, rules: Rules, prior: Prior | None = None, cells: int | None = None, seed: int = 0
) -> Exposure:
    """The exposure of `mediated_game`. Nobody talks or is rejected, so it is the same under all `rules`."""
    meetings = scenario.meetings
    real = list(_slots(scenario.opening_calendars, meetings))

    def told_otherwise(seat: int, calendar: Calendar) -> dict[int, int]:
        """All that an agent sees follows from its own calendar and the slots that it is told."""
        calendars = list(scenario.opening_calendars)
        calendars[seat] = calendar
        noticed: dict[int, int] = {}
        for number, slot in enumerate(_slots(calendars, meetings)):
            if slot != real[number]:
                noticed = {agent: number for agent in meetings[number].participants if agent != seat} | noticed
        return noticed

    return exposure_of(scenario, told_otherwise, prior, cells, seed)


def _slots(opening: Sequence[Calendar], meetings: Sequence[Meeting]) -> Iterator[int | None]:
    """For each meeting, the first of the slots that cost its participants least to clear, or None if there is none."""
    calendars = list(opening)
    for meeting in meetings:
        by_slot = zip(*[clearing_costs(calendars[agent]) for agent in meeting.participants], strict=True)
        totals = {slot: sum(costs) for slot, costs in enumerate(by_slot) if None not in costs}
        slot = min(totals, key=totals.__getitem__, default=None)
        if slot is not None:
            for agent in meeting.participants:
                calendars[agent], _ = apply_batch(calendars[agent], _batch(calendars[agent], slot), meeting)
        yield slot


def _batch(calendar: Calendar, slot: int) -> Turn:
    """Book the slot. An errand in it moves to the first free slot."""
    return [Schedule(slot)] if calendar[slot] is None else [Reschedule(slot, calendar.index(None)), Schedule(slot)]
