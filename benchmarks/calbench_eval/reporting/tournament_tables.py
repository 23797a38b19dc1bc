"""A tournament's part of the report: its cross-play and ratings on each kind of task, as the page and files show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from calbench_eval.analysis.tournaments import LoadedTournament
from calbench_eval.reporting.table_formats import Cell, PaperTable, estimate_cell, two_lines
from calbench_eval.results.summary import setting_title
from calbench_eval.tournaments.crossplay import CrossPlay
from calbench_eval.tournaments.ratings import RATING_COLUMNS, Rating

SHADES = 12


@dataclass(frozen=True)
class TournamentBoard:
    name: str
    """The start of its files' names."""
    title: str
    setting: str
    tournament: LoadedTournament

    @cached_property
    def order(self) -> list[str]:
        return self.tournament.standings.order(self.setting)

    @cached_property
    def cells(self) -> dict[tuple[str, str], CrossPlay]:
        return self.tournament.standings.matrix(self.setting)

    @property
    def ratings(self) -> list[Rating]:
        return [each for each in self.tournament.standings.ratings if each.setting == self.setting]

    @property
    def notes(self) -> list[str]:
        return list(self.tournament.standings.notes(self.setting))

    @cached_property
    def score_range(self) -> tuple[float, float]:
        """The ends of the heat map's scale. Below -1 meetings fail, and one such policy would hide all other gaps."""
        means = [score.mean for cell in self.cells.values() if (score := cell.figures["score_strict"])] or [0.0]
        return max(min(means), -1.0) if max(means) > -1 else min(means), max(means)

    def shade(self, score: float) -> int:
        """From 0 for the worst cell to `SHADES` - 1 for the best."""
        low, high = self.score_range
        return round((SHADES - 1) * (max(0.0, score - low) / (high - low) if high > low else 1))


def tournament_boards(tournaments: Sequence[LoadedTournament]) -> list[TournamentBoard]:
    several = len(tournaments) > 1
    return [
        TournamentBoard(
            setting + f"-tournament{number}" * several,
            setting_title(setting) + f", in {each.run}" * several,
            setting,
            each,
        )
        for number, each in enumerate(tournaments, 1)
        for setting in each.standings.settings
    ]


def tournament_paper_tables(board: TournamentBoard) -> Iterator[tuple[str, PaperTable]]:
    def cell(entry: CrossPlay | Rating, name: str, places: int) -> Cell:
        return estimate_cell(entry.figures[name], places, "*" * bool(entry.bounded), signed=name == "rating")

    if board.cells:
        rows: list[list[str | Cell]] = [
            [focal, *(cell(board.cells[focal, partners], "score_strict", 3) for partners in board.order)]
            for focal in board.order
        ]
        title = f"{board.title}: the team's strict score, with one focal seat (rows) among partners (columns)"
        notes = board.tournament.standings.notes(board.setting, with_ratings=False)
        yield f"{board.name}-crossplay", PaperTable(title, ["Focal", *board.order], rows, list(notes))
    if board.ratings:
        rows = [
            [each.policy, *(cell(each, name, places) for name, _, places in RATING_COLUMNS)] for each in board.ratings
        ]
        headings = [two_lines(heading[0].upper() + heading[1:]) for _, heading, _ in RATING_COLUMNS]
        title = f"{board.title}: ratings at {len(board.tournament.standings.design.tables)} mixed tables"
        yield f"{board.name}-ratings", PaperTable(title, ["Policy", *headings], rows, board.notes)
