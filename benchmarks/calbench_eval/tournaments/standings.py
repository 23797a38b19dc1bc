"""Collects a tournament's games, and gives its two tables. A run and a report share this, so they agree."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from calbench_eval.results.estimate_columns import estimate_columns, with_ends
from calbench_eval.results.summary import setting_of
from calbench_eval.tournaments.blocks import Block, blocks_of
from calbench_eval.tournaments.crossplay import CROSSPLAY_FIGURES, CrossPlay, crossplay
from calbench_eval.tournaments.design import Design
from calbench_eval.tournaments.figures import GameFigures
from calbench_eval.tournaments.ratings import RATING_FIGURES, Rating, ratings

_COUNTS = ("tasks", "games", "errored", "bounded")
COLUMNS = {
    "crossplay": [
        *["setting", "focal", "partners", *with_ends(CROSSPLAY_FIGURES)],
        *[*_COUNTS, "focal_crashed", "partners_crashed"],
    ],
    "ratings": [
        *["setting", "policy", "rank", "ranked_by", *with_ends(RATING_FIGURES)],
        *[*_COUNTS, "crashed", "has_model", "why_unranked"],
    ],
}


class Standings(NamedTuple):
    design: Design
    crossplay: list[CrossPlay]
    ratings: list[Rating]
    blocks: list[Block]

    def rows(self) -> dict[str, list[dict[str, Any]]]:
        """The rows of each table in `COLUMNS`."""
        return {"crossplay": _rows(self.crossplay), "ratings": _rows(self.ratings)}


class StandingsBuilder:
    """Tasks with uniform costs and with varied ones are never averaged together."""

    def __init__(self, design: Design) -> None:
        self._design = design
        self._games: dict[str, GameFigures] = {}

    def add(self, spec: str, task: str, game: Mapping[str, Any], agents: Sequence[Mapping[str, Any]]) -> None:
        if (setting := setting_of(game)) not in self._games:
            self._games[setting] = GameFigures(self._design)
        self._games[setting].add(spec, task, game, agents)

    def standings(self) -> Standings:
        found = Standings(self._design, [], [], [])
        for setting, games in sorted(self._games.items()):
            cells, rated = crossplay(setting, self._design, games), ratings(setting, self._design, games)
            found.crossplay.extend(cells)
            found.ratings.extend(rated)
            found.blocks.extend(blocks_of(setting, self._design, games, cells, rated))
        return found


def _rows(entries: Iterable[CrossPlay | Rating]) -> list[dict[str, Any]]:
    return [vars(entry) | estimate_columns(entry.figures) for entry in entries]
