"""A tournament's part of the report: its cross-play and ratings on each kind of task, as the page and files show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from calbench_env.metrics.intervals import Estimate
from calbench_eval.analysis.tournaments import LoadedTournament
from calbench_eval.reporting.table_formats import Cell, PaperTable, estimate_cell, two_lines
from calbench_eval.results.summary import setting_title
from calbench_eval.tournaments.blocks import Block
from calbench_eval.tournaments.crossplay import CrossPlay
from calbench_eval.tournaments.ratings import Rating

SHADES = 12


@dataclass(frozen=True)
class TournamentBoard:
    name: str
    """The start of its files' names."""
    title: str
    block: Block
    tournament: LoadedTournament

    @property
    def cells(self) -> dict[tuple[str, str], CrossPlay]:
        return self.block.cells

    def score(self, focal: str, partners: str) -> Estimate | None:
        return self.cells[focal, partners].figures[self.block.ranked_by]

    @cached_property
    def score_range(self) -> tuple[float, float]:
        """The ends of the heat map's scale. Below -1 meetings fail, and one such policy would hide all other gaps."""
        means = [score.mean for pair in self.cells if (score := self.score(*pair))] or [0.0]
        return max(min(means), -1.0) if max(means) > -1 else min(means), max(means)

    def shade(self, score: float) -> int:
        """From 0 for the worst cell to `SHADES` - 1 for the best."""
        low, high = self.score_range
        return round((SHADES - 1) * (max(0.0, score - low) / (high - low) if high > low else 1))


def tournament_boards(tournaments: Sequence[LoadedTournament]) -> list[TournamentBoard]:
    boards = []
    for number, each in enumerate(tournaments, 1):
        suffix, where = (f"-tournament{number}", f", in {each.run}") if len(tournaments) > 1 else ("", "")
        for setting, blocks in groupby(each.standings.blocks, lambda block: block.setting):
            for kind, block in zip(("", "-models"), blocks, strict=False):
                boards.append(TournamentBoard(setting + suffix + kind, setting_title(setting) + where, block, each))
    return boards


def tournament_paper_tables(board: TournamentBoard) -> Iterator[tuple[str, PaperTable]]:
    def cell(entry: CrossPlay | Rating, name: str, places: int) -> Cell:
        return estimate_cell(entry.figures[name], places, block.marks(entry, name), signed=name.endswith("rating"))

    block = board.block
    notes = [*block.reasons, *block.notes]
    if block.cells:
        rows: list[list[str | Cell]] = [
            [focal, *(cell(block.cells[focal, partners], block.ranked_by, 3) for partners in block.order)]
            for focal in block.order
        ]
        title = f"{board.title}: the team's {block.score_name}, with one focal seat (rows) among partners (columns)"
        yield f"{board.name}-crossplay", PaperTable(title, ["Focal", *block.order], rows, notes)
    if block.ratings:
        rows = [
            [block.rank(each), each.policy, *(cell(each, name, places) for name, _, places in block.columns)]
            for each in block.ratings
        ]
        headings = [two_lines(heading[0].upper() + heading[1:]) for _, heading, _ in block.columns]
        title = f"{board.title}: {len(board.tournament.standings.design.tables)} mixed tables, {block.title}"
        table = PaperTable(title, ["Rank", "Policy", *headings], rows, [block.rating_note, *notes], text_columns=2)
        yield f"{board.name}-ratings", table
