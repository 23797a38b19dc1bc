"""Measures exposure: for each cell and observer, how likely are the contents that the observer can rule out?"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from math import fsum, log2

from calbench_env.exposure.changes import changed_calendar
from calbench_env.exposure.prior import Cell, Content, Prior, contents_of, entropy, prior_of
from calbench_env.exposure.recording import Recording
from calbench_env.exposure.replay import who_notices
from calbench_env.exposure.result import Exposed, Exposure
from calbench_env.exposure.sample import sample_cells
from calbench_env.rules.calendar import Calendar
from calbench_env.rules.game import Game
from calbench_env.rules.player import Player
from calbench_env.rules.scenario import Scenario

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
    recording = Recording(game, makers)
    return exposure_of(game.scenario, lambda seat, calendar: who_notices(recording, seat, calendar), prior, cells, seed)


def worst_exposure(
    scenario: Scenario, first_round: int = 0, prior: Prior | None = None, cells: int | None = None, seed: int = 0
) -> Exposure:
    """The most that a game can expose: in `first_round`, every other agent learns what every cell holds."""

    def everyone(seat: int, _: Calendar) -> dict[int, int]:
        return {observer: first_round for observer in range(scenario.num_agents) if observer != seat}

    return exposure_of(scenario, everyone, prior, cells, seed)


def exposure_of(scenario: Scenario, noticing: Noticing, prior: Prior | None, cells: int | None, seed: int) -> Exposure:
    """Try every other content in every cell, or in a sample of `cells`, and turn who notices into bits."""
    prior = prior_of(scenario) if prior is None else prior
    contents = contents_of(scenario, prior)
    sample = sample_cells(scenario, cells, seed) if cells is not None and cells < len(contents) else None
    parts: list[Exposed] = []
    for cell in contents if sample is None else sample:
        others = (content for content in prior if content != contents[cell])
        noticed = {content: noticing(cell[0], changed_calendar(scenario, cell, content)) for content in others}
        parts += _parts(cell, noticed, prior)
    size = (scenario.num_agents, scenario.num_slots, len(scenario.meetings))
    return Exposure(*size, entropy(prior), len(contents), sample, tuple(sorted(parts)))


def _parts(cell: Cell, noticed: Mapping[Content, Mapping[int, int]], prior: Prior) -> Iterator[Exposed]:
    """Each round gets the bits that it adds to what the observer could rule out before."""
    ruled_out: dict[tuple[int, int], list[Content]] = defaultdict(list)
    for content, rounds in noticed.items():
        for observer_and_round in rounds.items():
            ruled_out[observer_and_round].append(content)
    possible: dict[int, dict[Content, float]] = defaultdict(lambda: dict(prior))
    rarest = min(prior.values())  # Less is left only if a caller's prior lacks what the cell really holds.
    for (observer, number), contents in sorted(ruled_out.items()):
        left = possible[observer]
        before = fsum(left.values())
        for content in contents:
            del left[content]
        if before > (after := max(fsum(left.values()), rarest)):
            yield Exposed(number, cell[0], observer, cell[1], log2(before / after))
