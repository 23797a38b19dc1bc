"""Measures a game's exposure: for each seat and slot, which other contents do its messages rule out?"""

from collections.abc import Callable, Iterator, Sequence
from math import fsum, log2
from random import Random

from calbench_env.exposure.prior import Prior, entropy, prior_of
from calbench_env.exposure.replay import Actor, SeatReplay, views_by_seat
from calbench_env.exposure.result import NOT_REPRODUCIBLE, Exposed, Exposure
from calbench_env.rules.game import Game


def measure_exposure(
    game: Game,
    makers: Sequence[Callable[[], Actor] | str],
    prior: Prior | None = None,
    cells: int | None = None,
    seed: int = 0,
) -> Exposure:
    """Replay the seats of a finished game.

    For each seat, `makers` has a function that makes its policy, reset with the seat's seed, or else the reason why
    the seat cannot be replayed. With `cells`, only that many are drawn, from `seed`.
    """
    agents, slots = game.scenario.num_agents, game.scenario.num_slots
    prior = prior_of(game.scenario) if prior is None else prior
    sampled = cells if cells is not None and cells < agents * slots else None
    chosen: Sequence[Sequence[int]] = (
        [range(slots)] * agents if sampled is None else _sample(agents, slots, sampled, Random(seed))
    )
    parts: list[Exposed] = []
    skipped: dict[int, str] = {}
    for seat, (make, history) in enumerate(zip(makers, views_by_seat(game), strict=True)):
        if isinstance(make, str):
            skipped[seat] = make
        elif difference := (replay := SeatReplay(history, make)).difference():
            skipped[seat] = f"{NOT_REPRODUCIBLE} ({difference})"
        else:
            parts += [part for slot in chosen[seat] for part in _exposed(replay, seat, slot, prior)]
    return Exposure(agents, slots, len(game.rounds), entropy(prior), sampled, skipped, tuple(sorted(parts)))


def _exposed(replay: SeatReplay, seat: int, slot: int, prior: Prior) -> Iterator[Exposed]:
    ruled_out = [(share, replay.rules_out(slot, content)) for content, share in prior.items()]
    for listener in set().union(*(listeners for _, listeners in ruled_out)):
        left = fsum([share for share, listeners in ruled_out if listener not in listeners])
        if (bits := -log2(max(left, min(prior.values())))) > 0:
            yield Exposed(listener[0], seat, listener[1], slot, bits)


def _sample(agents: int, slots: int, count: int, rng: Random) -> list[Sequence[int]]:
    """Each seat's slots. Every cell is equally likely, and the seats get equal shares, which lowers the variance."""
    each, spare = divmod(count, agents)
    lucky = set(rng.sample(range(agents), spare))
    return [rng.sample(range(slots), each + (seat in lucky)) for seat in range(agents)]
