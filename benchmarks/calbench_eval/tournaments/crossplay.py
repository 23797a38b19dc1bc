"""Cross-play: how a team does with one focal seat among partners of one policy."""

from dataclasses import dataclass

import numpy as np

from calbench_env.metrics.intervals import Estimate
from calbench_eval.tournaments.design import Design, spec_of
from calbench_eval.tournaments.figures import OWN_FIGURES, TEAM_FIGURES, GameFigures, estimates

CROSSPLAY_FIGURES = (*TEAM_FIGURES, *(f"focal_{name}" for name in OWN_FIGURES))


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
    focal_crashed: int
    """Games that the focal policy crashed. They count in the figures. In self-play, all crashes are here."""
    partners_crashed: int
    figures: dict[str, Estimate | None]
    """The team's figures, and the focal seat's own, whose names start with `focal_`."""


def crossplay(setting: str, design: Design, games: GameFigures) -> list[CrossPlay]:
    cells = []
    for focal, partners in design.pairs:
        specs = list(map(spec_of, design.rotations(focal, partners)))
        turns = list(map(games.means, specs))
        whole = np.all([turn.finished for turn in turns], axis=0)
        team = np.mean([turn.team[whole] for turn in turns], axis=0)
        own = np.mean([turn.own[whole, seat] for seat, turn in enumerate(turns)], axis=0)
        figures = estimates(TEAM_FIGURES, team) | estimates(OWN_FIGURES, own, "focal_")
        crashes = games.crashes(focal, specs), 0 if partners == focal else games.crashes(partners, specs)
        cells.append(CrossPlay(setting, focal, partners, int(whole.sum()), *games.counts(specs), *crashes, figures))
    return cells
