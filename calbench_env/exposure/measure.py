"""Measures exposure: for each cell and observer, how likely are the contents that the observer can rule out?

The mediator is its reference, as the oracle is for cost: nobody talks, and each participant is told the slot that IMAP
would choose.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from math import fsum, inf, log2
from numbers import Integral, Real
from random import Random
from typing import Any, Literal

from calbench_env.errors import MAX_COST, FieldError, brief
from calbench_env.exposure.replay import Makers, Recording
from calbench_env.exposure.result import Exposed, Exposure
from calbench_env.rules.game import Game, Rules, apply_batch
from calbench_env.rules.player import DECISION, Reschedule, Schedule, Turn
from calbench_env.rules.scenario import Calendar, Errand, Meeting, Scenario, clearing_costs, renumbered, shared_errand

Cell = tuple[int, int]  # A seat and a slot that holds no meeting at the start.
Content = Literal["free", "blocked"] | int  # What a cell holds. A number is the cost of a movable errand.
Prior = Mapping[Content, float]  # How likely each content is.

_COST_GROUPS = 4
DEFAULT_CELLS = 20
"""The default sample. benchmarks/speed/exposure_bias.py measures how much it biases the strict score."""
TOURNAMENT_CELLS = 10  # The default sample of a tournament, which plays many more games.

Noticing = Callable[[int, Calendar], Mapping[int, int]]
"""Given a seat and another opening calendar for it: the other agents who would notice, each with the first round."""


def contents_of(scenario: Scenario, prior: Collection[Content] = ()) -> dict[Cell, Content]:
    """What each cell holds. A cost that `prior` does not list is replaced by the cost that stands for its group."""
    groups = _cost_groups(sorted(errand.cost for errand in scenario.errands if not errand.blocked))
    contents: dict[Cell, Content] = {}
    for seat, calendar in enumerate(scenario.calendars):
        for slot, item in enumerate(calendar):
            if item is None:
                contents[seat, slot] = "free"
            elif isinstance(item, Errand):
                cost = item.cost
                contents[seat, slot] = "blocked" if item.blocked else cost if cost in prior else groups[cost]
    return contents


def prior_of(scenario: Scenario) -> dict[Content, float]:
    """The task's `cell_prior`, if it states what its cells were drawn from, or else each content's share of them."""
    if isinstance(stated := scenario.metadata.get("cell_prior"), dict):  # JSON holds a cost as text.
        return checked_prior({int(key) if str(key).isdecimal() else key: share for key, share in stated.items()})
    return _normalised(Counter(contents_of(scenario).values()))


def checked_prior(given: Any) -> dict[Content, float]:
    """A caller's prior, scaled to add up to 1."""
    pairs = given.items() if isinstance(given, Mapping) else ()
    known = (0 <= int(key) <= MAX_COST if isinstance(key, Integral) else key in ("free", "blocked") for key, _ in pairs)
    finite = (isinstance(weight, Real) and 0 <= float(weight) < inf for _, weight in pairs)
    if not (all(known) and all(finite) and any(weight for _, weight in pairs)):
        raise FieldError("prior", f"should map 'free', 'blocked' or costs to probabilities, got {brief(given)}")
    return _normalised({int(key) if isinstance(key, Integral) else key: float(weight) for key, weight in given.items()})


def entropy(prior: Prior) -> float:
    return fsum(share * log2(1 / share) for share in prior.values())


def sample_cells(scenario: Scenario, count: int, start: int) -> tuple[Cell, ...]:
    """A systematic sample of `count` cells. If `start` is drawn from all cells' indices, each cell is equally likely.

    Cells that tend to expose alike are put side by side, and are then taken at even steps. So each content, and each
    seat within it, gets its fair share of the sample.
    """
    contents = contents_of(scenario)
    attends = Counter(agent for meeting in scenario.meetings for agent in meeting.participants)
    leads = Counter(meeting.leader for meeting in scenario.meetings)

    def likeness(cell: Cell) -> tuple[float, ...]:
        content, seat = contents[cell], cell[0]
        cost = -inf if content == "free" else inf if content == "blocked" else content
        return cost, attends[seat], leads[seat], *cell

    order = sorted(contents, key=likeness)
    return tuple(sorted(order[(start + step * len(order)) // count] for step in range(count)))


def changed_calendar(scenario: Scenario, cell: Cell, content: Content) -> Calendar:
    """The seat's opening calendar with this content. It is renumbered, or its ids would show a policy the change."""
    seat, slot = cell
    calendar = scenario.opening_calendars[seat]
    old, new = calendar[slot], None
    if content != "free":
        errand = old if isinstance(old, Errand) else shared_errand(0, 1, False, _new_label(scenario, seat))
        cost = errand.cost if isinstance(content, str) else content
        new = shared_errand(errand.id, cost, content == "blocked", errand.label)
    changed = (*calendar[:slot], new, *calendar[slot + 1 :])
    return changed if old and new else renumbered(changed)


def changed_tasks(scenario: Scenario, count: int, seed: int) -> list[Scenario]:
    """`count` tasks that each differ in one cell of an agent who attends a meeting, or all such if there are fewer.

    The agents take turns, so that a few tasks cover as many of them as possible. A changed task may be infeasible.
    """
    rng, prior, contents = Random(seed), prior_of(scenario), contents_of(scenario)
    ranked = []
    for seat in scenario.attendees:
        changes = [(cell, other) for cell in contents if cell[0] == seat for other in prior if other != contents[cell]]
        drawn = rng.sample(changes, min(count, len(changes)))
        ranked += [(turn + rng.random(), change) for turn, change in enumerate(drawn)]
    tasks = []
    for _, (cell, content) in sorted(ranked, key=lambda pair: pair[0])[:count]:
        calendars = list(scenario.calendars)
        calendars[cell[0]] = changed_calendar(scenario, cell, content)
        tasks.append(replace(scenario, calendars=tuple(calendars)))
    return tasks


def _new_label(scenario: Scenario, seat: int) -> str | None:
    """A label from elsewhere in the task, if the seat's errands have labels. It repeats one of them only if it must."""
    own = {item.label for item in scenario.calendars[seat] if isinstance(item, Errand)}
    if own == {None}:
        return None
    labels = [errand.label for errand in scenario.errands if errand.label]
    return min(labels, key=own.__contains__, default=None)


def _normalised(weights: Prior) -> dict[Content, float]:
    total = fsum(weights.values())
    return {content: weight / total for content, weight in weights.items() if weight}


def _cost_groups(costs: list[int]) -> dict[int, int]:
    """Map each of the sorted costs to the lower median of its group. Up to four distinct costs are a group each."""
    counts = Counter(costs)
    if len(counts) <= _COST_GROUPS:
        return {cost: cost for cost in counts}
    edges = [0, *accumulate(counts.values())]  # A cut may fall only between two different costs.
    last = len(edges) - 1

    def halfway(low: int, high: int) -> int:
        middle = (edges[low] + edges[high]) / 2
        above = min(bisect_left(edges, middle, low + 1, high), high - 1)
        return min(max(above - 1, low + 1), above, key=lambda cut: abs(edges[cut] - middle))

    # The most even sizes have the least sum of squares. Given the middle cut, the best others halve its two sides.
    choices = ([edges[cut] for cut in (0, halfway(0, at), at, halfway(at, last), last)] for at in range(2, last - 1))
    best = min(choices, key=lambda cuts: sum((end - start) ** 2 for start, end in pairwise(cuts)))
    return {cost: costs[(start + end - 1) // 2] for start, end in pairwise(best) for cost in costs[start:end]}


def measure_exposure(
    game: Game, makers: Makers, prior: Prior | None = None, cells: int | None = None, seed: int = 0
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


def mediated_game(scenario: Scenario, rules: Rules) -> Game:
    """The game in which nobody talks, and each participant books the mediator's slot."""
    game, slots = Game(scenario, rules), list(_slots(scenario.opening_calendars, scenario.meetings))
    while not game.over:
        slot = slots[len(game.rounds) - 1]
        game.play(_batch(game.calendars[game.agent], slot) if game.phase is DECISION and slot is not None else [])
    return game


def mediator_exposure(
    scenario: Scenario, prior: Prior | None = None, cells: int | None = None, seed: int = 0
) -> Exposure:
    """The exposure of `mediated_game`, worked out without playing it."""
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
