"""Cross-play: how a team does with one focal seat among partners of one policy."""

from dataclasses import dataclass

from calbench_env.metrics.intervals import Estimate
from calbench_eval.tournaments.figures import OWN_FIGURES, TEAM_FIGURES, SeatingResults, estimates

CROSSPLAY_FIGURES = tuple(name.replace("own_", "focal_") for name in (*TEAM_FIGURES, *OWN_FIGURES))


@dataclass(frozen=True)
class CrossPlay:
    """One ordered pair of policies on one kind of task, averaged over the focal policy's seats."""

    setting: str
    focal: str
    partners: str
    tasks: int
    """The tasks behind the figures. One on which any game of the tournament was lost is left out."""
    games: int
    errored: int
    """Games that were lost, through no fault of a policy."""
    bounded: int
    """Games in which the oracle ran out of time."""
    focal_crashed: int
    """Games that the focal policy crashed. They count in the figures. In self-play, all crashes are here."""
    partners_crashed: int
    figures: dict[str, Estimate | None]
    """The team's figures, and the focal seat's own, whose names start with `focal_`."""


def crossplay(setting: str, results: SeatingResults, focal: str, partners: str) -> CrossPlay:
    seatings, means = results.design.rotations(focal, partners), results.means
    whole = means.keys() >= set(seatings)
    seats = [means[each][means[each]["agent"] == seat] for seat, each in enumerate(seatings)] if whole else []
    figures = dict(zip(CROSSPLAY_FIGURES, estimates(seats, [*TEAM_FIGURES, *OWN_FIGURES]).values(), strict=True))
    crashes = results.crashes(focal, seatings), 0 if partners == focal else results.crashes(partners, seatings)
    tasks = results.tasks if whole else 0
    return CrossPlay(setting, focal, partners, tasks, *results.counts(seatings), *crashes, figures)
