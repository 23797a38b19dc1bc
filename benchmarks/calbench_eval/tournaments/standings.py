"""Collects a tournament's games, and gives its two tables. A run and a report share this, so they agree."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

REPLAY, WORDS, SCORE_WORDS = "replay", "words", "score"
from calbench_eval.results.estimate_columns import estimate_columns, with_ends
from calbench_eval.results.summary import setting_of
from calbench_eval.tournaments.crossplay import CROSSPLAY_FIGURES, CrossPlay, crossplay
from calbench_eval.tournaments.design import Design, spec_of
from calbench_eval.tournaments.figures import GameFigures
from calbench_eval.tournaments.ratings import RATING_FIGURES, Rating, ratings

_COUNTS = ("tasks", "games", "errored", "bounded", "basis")
COLUMNS = {
    "crossplay": ["setting", "focal", "partners", *with_ends(CROSSPLAY_FIGURES), *_COUNTS],
    "ratings": ["setting", "policy", *with_ends(RATING_FIGURES), *_COUNTS],
}


class Standings(NamedTuple):
    design: Design
    crossplay: list[CrossPlay]
    ratings: list[Rating]
    sampled: bool
    """Whether any exposure is estimated from a sample of cells."""
    unfinished: set[str]
    """The settings in which some seatings have played fewer games than others."""

    @property
    def settings(self) -> list[str]:
        return sorted({each.setting for own in (self.crossplay, self.ratings) for each in own})

    def order(self, setting: str) -> list[str]:
        """The policies from the best rating to the worst, or in alphabetical order if there are no ratings."""
        return [each.policy for each in self.ratings if each.setting == setting] or list(self.design.policies)

    def matrix(self, setting: str) -> dict[tuple[str, str], CrossPlay]:
        """Cross-play by the focal policy and that of its partners."""
        return {(cell.focal, cell.partners): cell for cell in self.crossplay if cell.setting == setting}

    def notes(self, setting: str, with_ratings: bool = True) -> Iterator[str]:
        """How to read the figures."""
        own = [each for table in (self.crossplay, self.ratings) for each in table if each.setting == setting]
        yield "Means over tasks, with 95% intervals."
        if setting in self.unfinished:
            yield "The tournament is unfinished, so the policies have not had the same seats and tasks."
        if self.ratings and with_ratings:
            yield "A rating is what a seat adds to its team's strict score, against the mean of these policies."
        if own[0].basis == WORDS:
            yield "Some or all games have no exposure, so all are on the words basis, which a code can fool."
        elif self.sampled:
            yield "Exposure is estimated from a sample of cells, so the strict score errs low."
        if any(each.bounded for each in own):
            yield "* The oracle ran out of time in some games. There the scores are bounds, and seats have no excess."
        if any(each.errored for each in own):
            yield "Games that did not end are left out, which flatters a policy that fails on hard tasks."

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
            self._games[setting] = GameFigures(self._design.seats)
        self._games[setting].add(spec, task, game, agents)

    def standings(self) -> Standings:
        groups = sorted(self._games.items())
        specs = [spec_of(seating) for own in self._design.groups().values() for seating in own]
        return Standings(
            self._design,
            [cell for setting, games in groups for cell in crossplay(setting, self._design, games)],
            [rating for setting, games in groups for rating in ratings(setting, self._design, games)],
            any(games.sampled for games in self._games.values()),
            {setting for setting, games in groups if not games.are_balanced(specs)},
        )


def _rows(entries: Iterable[CrossPlay | Rating]) -> list[dict[str, Any]]:
    return [vars(entry) | estimate_columns(entry.figures) for entry in entries]
