"""Measures exposure: for each cell and observer, how likely are the contents that the observer can rule out?

The mediator is its reference, as the oracle is for cost: nobody talks, and each participant is told the slot that IMAP
would choose.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from math import fsum, inf, log2
from random import Random
from typing import NamedTuple

from calbench_env.exposure.cells import Content, Prior, changed_calendar, contents_of, entropy, prior_of, sample_cells
from calbench_env.exposure.replay import Recording
from calbench_env.exposure.result import Exposed, Exposure
from calbench_env.rules.actions import Reschedule, Schedule, Turn
from calbench_env.rules.game import Game, Player, Rules, play_to_end
from calbench_env.rules.resolution import apply_batch
from calbench_env.rules.scenario import Calendar, Meeting, Scenario, clearing_costs
from calbench_env.rules.view import DECISION, View

DEFAULT_CELLS = 20
"""The default sample. benchmarks/speed/exposure_bias.py measures how much it biases the strict score."""
TOURNAMENT_CELLS = 10
"""The default sample of a tournament, which plays many more games."""

Noticing = Callable[[int, Calendar], Mapping[int, int]]
"""Given a seat and another opening calendar for it: the other agents who would notice, each with the first round."""


def measure_exposure(
    game: Game,
    makers: Sequence[Callable[[], Player]],
    prior: Prior | None = None,
    cells: int | None = None,
    seed: int = 0,
) -> Exposure:
    """Measure a finished game. `makers[seat]()` gives a fresh policy, already reset with the seat's seed.

    With `cells`, only that many are drawn, from `seed`. Raises `NotReproducibleError` if a fresh policy, shown its
    seat's views again, does not play the same turns.
    """
    return exposure_of(game.scenario, Recording(game, makers).who_notices, prior, cells, seed)


def worst_exposure(scenario: Scenario, prior: Prior | None = None, cells: int | None = None, seed: int = 0) -> Exposure:
    """The most that a game can expose: in the first round, every other agent learns what every cell holds."""
    agents = set(range(scenario.num_agents))
    return exposure_of(scenario, lambda seat, _: dict.fromkeys(agents - {seat}, 0), prior, cells, seed)


def exposure_of(scenario: Scenario, noticing: Noticing, prior: Prior | None, cells: int | None, seed: int) -> Exposure:
    """Try every other content in every cell, or in a sample of `cells`, and turn who notices into bits."""
    prior = prior_of(scenario) if prior is None else prior
    contents, sample = contents_of(scenario, prior), None
    if cells is not None and cells < len(contents):
        sample = sample_cells(scenario, cells, int(Random(seed).random() * len(contents)))
    parts: list[Exposed] = []
    for seat, slot in sample or contents:
        others = (content for content in prior if content != contents[seat, slot])
        noticed = {content: noticing(seat, changed_calendar(scenario, (seat, slot), content)) for content in others}
        parts += [Exposed(number, seat, observer, slot, bits) for number, observer, bits in _gains(noticed, prior)]
    size = (scenario.num_agents, scenario.num_slots, len(scenario.meetings))
    return Exposure(*size, entropy(prior), len(contents), sample, tuple(sorted(parts)))


def _gains(noticed: Mapping[Content, Mapping[int, int]], prior: Prior) -> Iterator[tuple[int, int, float]]:
    """Yield a round, an observer, and the bits that the round adds to what that observer could rule out before."""
    rarest = min(prior.values())  # Less is left only if a caller's prior lacks what the cell really holds.
    possible: dict[int, float] = defaultdict(lambda: fsum(prior.values()))
    for observer, number in sorted({pair for rounds in noticed.values() for pair in rounds.items()}):
        left = [share for content, share in prior.items() if noticed.get(content, {}).get(observer, inf) > number]
        before, possible[observer] = possible[observer], max(fsum(left), rarest)
        if before > possible[observer]:
            yield number, observer, log2(before / possible[observer])


class _Told(NamedTuple):
    """A policy that books the mediator's slot for each round."""

    slots: Sequence[int | None]

    def act(self, view: View) -> Turn:
        slot = self.slots[view.round]
        return _batch(view.calendar, slot) if view.phase is DECISION and slot is not None else []


def mediated_game(scenario: Scenario, rules: Rules) -> Game:
    game, told = Game(scenario, rules), _Told(list(_slots(scenario.opening_calendars, scenario.meetings)))
    play_to_end(game, [told] * scenario.num_agents)
    return game


def mediator_exposure(
    scenario: Scenario, rules: Rules, prior: Prior | None = None, cells: int | None = None, seed: int = 0
) -> Exposure:
    """The exposure of `mediated_game`. Nobody talks or is rejected, so it is the same under all `rules`."""
    meetings, real = scenario.meetings, list(_slots(scenario.opening_calendars, scenario.meetings))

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
