"""How a tournament is shown: in blocks that each have one score. The terminal and the report share this."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from calbench_eval.results.ranking import BOUND_MARK, SAMPLED_MARK, SCORE, SCORE_NAMES, SCORE_NOTES, STRICT
from calbench_eval.tournaments.crossplay import CrossPlay
from calbench_eval.tournaments.design import Design, spec_of
from calbench_eval.tournaments.figures import GameFigures
from calbench_eval.tournaments.ratings import RATING_OF, Rating, fitted_seatings


class Column(NamedTuple):
    name: str
    heading: str
    places: int


_COSTS = Column("own_cost", "own cost", 1), Column("own_excess_cost", "own excess", 1)
_MESSAGES = Column("own_messages", "own messages", 1)
_COLUMNS = {
    STRICT: (Column("rating", "strict rating", 3), *_COSTS, Column("own_exposure", "own exposure", 1), _MESSAGES),
    SCORE: (Column("score_rating", "score rating", 3), *_COSTS, Column("own_vps", "own VPS", 1), _MESSAGES),
}


@dataclass(frozen=True)
class Block:
    """Policies that are compared on one score, on one kind of task."""

    setting: str
    ranked_by: str
    title: str
    order: list[str]
    """From the best rating to the worst, and then those that have none."""
    cells: dict[tuple[str, str], CrossPlay]
    """Cross-play, by the focal policy and that of its partners."""
    ratings: list[Rating]
    sampled: bool
    reasons: list[str]
    """A sentence for each policy that belongs to this block and has no rank or no exposure."""
    notes: list[str]
    """How to read the figures."""

    @property
    def score_name(self) -> str:
        return SCORE_NAMES[self.ranked_by]

    @property
    def columns(self) -> Sequence[Column]:
        return _COLUMNS[self.ranked_by]

    @property
    def rating_note(self) -> str:
        if self.ranked_by == SCORE:
            return "A score rating is what a seat adds to its team's score, against the mean of all the policies."
        return (
            "A strict rating is what a seat adds to its team's strict score, against the mean of the ranked programs, "
            "at the tables that have exposure."
        )

    def rank(self, rating: Rating) -> str:
        return str(rating.rank) if rating.ranked_by == self.ranked_by else "-"

    def marks(self, entry: CrossPlay | Rating, figure: str) -> str:
        if figure == "own_exposure":
            return SAMPLED_MARK if self.sampled else ""
        return BOUND_MARK if entry.bounded and figure in (self.ranked_by, RATING_OF[self.ranked_by]) else ""


def blocks_of(
    setting: str, design: Design, games: GameFigures, cells: Sequence[CrossPlay], ratings: Sequence[Rating]
) -> list[Block]:
    """Programs have a block on the strict score. Models have one on the score, which shows the programs too."""
    rated = {each.policy: each for each in ratings}
    unranked = games.without_exposure | {each.policy: each.why_unranked for each in ratings if each.why_unranked}

    def block(ranked_by: str, title: str, shown: Sequence[str], ranked: Sequence[str]) -> Block:
        def place(policy: str) -> tuple[float, bool]:
            rating = rated[policy].figures[RATING_OF[ranked_by]] if rated else None
            return -round(rating.mean, 9) if rating else inf, policy in unranked

        order = sorted(shown, key=place)
        matrix = {(cell.focal, cell.partners): cell for cell in cells if {cell.focal, cell.partners} <= set(shown)}
        own = [rated[policy] for policy in order if rated]
        lacks = "rank" if rated else "exposure"
        reasons = [f"{name} has no {lacks}: {unranked[name]}." for name in order if name in unranked and name in ranked]
        notes = [*_score_notes(ranked_by, games), *_game_notes(design, games, matrix, own)]
        if rated and fitted_seatings(design, games, ranked_by).keys() - set(design.tables):
            notes.append("Few of the mixed tables can be used, so the ratings are fitted to cross-play's games too.")
        return Block(setting, ranked_by, title, order, matrix, own, games.sampled, reasons, notes)

    if not games.measures_exposure:
        return [block(SCORE, "ranked by score", design.policies, design.policies)]
    programs = [policy for policy in design.policies if policy not in games.with_model]
    found = [block(STRICT, "ranked by strict score", programs, programs)]
    if games.with_model:
        found.append(block(SCORE, "policies with a model, ranked by score", design.policies, list(games.with_model)))
    return found


def _score_notes(ranked_by: str, games: GameFigures) -> Iterator[str]:
    yield "Means over tasks, with 95% intervals."
    if ranked_by == SCORE:
        yield SCORE_NOTES[SCORE]
        if games.measures_exposure:
            yield "A policy with a model has no exposure. Programs are shown beside it with no rank."
        return
    yield SCORE_NOTES[STRICT]
    if games.gaps:
        yield f"{len(games.gaps)} seating(s) have no exposure, such as {': '.join(min(games.gaps.items()))}."
    if games.sampled:
        yield f"{SAMPLED_MARK} Exposure is estimated from a sample of cells. The intervals include that noise."


def _game_notes(
    design: Design, games: GameFigures, cells: Mapping[tuple[str, str], CrossPlay], ratings: Sequence[Rating]
) -> Iterator[str]:
    specs = [spec_of(seating) for own in design.groups().values() for seating in own]
    if not games.are_balanced(specs):
        yield "The tournament is unfinished, so the policies have not had the same seats and tasks."
    if lost := games.counts(specs)[1]:
        yield f"{lost:,} game(s) were lost, through no fault of a policy."
    if games.left_out:
        yield f"{games.left_out:,} task(s) are left out for all, since some of their games are missing."
    if crashes := [f"{name} in {count:,}" for name in design.policies if (count := games.crashes(name, specs))]:
        yield f"Crashed or ran out of time, which fails a game's other meetings: {', '.join(crashes)} game(s)."
    if any(cell.bounded for cell in cells.values()) or any(rating.bounded for rating in ratings):
        yield f"{BOUND_MARK} The oracle ran out of time in some games. Their scores are bounds, with no own excess."
