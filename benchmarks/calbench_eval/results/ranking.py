"""The rules of ranking, which the terminal, the report and its tables share. See docs/reference/leakage.md."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from math import inf
from typing import NamedTuple

from calbench_eval.results.summary import Summary

STRICT, SCORE = "score_strict", "score"
SCORE_NAMES = {STRICT: "strict score", SCORE: "score"}
SCORE_NOTES = {
    STRICT: "The strict score charges for exposure: what others could work out, by any route.",
    SCORE: "The score charges only for what was said (VPS), so a code can win it.",
}
BOUND_MARK, SAMPLED_MARK = "*", "~"
SUCCESS_SLACK = 0.05
NOT_MEASURED = "its exposure was not measured; repeat its run without --no-exposure"


class Entry(NamedTuple):
    """A row of a block."""

    summary: Summary
    rank: int | None = None
    is_reference: bool = False
    """Whether it is shown only for comparison: the mediator, or a team of programs beside teams with a model."""


class Block(NamedTuple):
    """Teams that are ranked against each other, the best first, with the rows that are shown beside them."""

    ranked_by: str
    title: str
    entries: list[Entry]


def with_ranks(summaries: Sequence[Summary]) -> list[Summary]:
    """The same summaries, in the same order, with `rank` and `ranked_by`. Each setting is ranked on its own."""
    found = []
    for _, group in groupby(summaries, lambda summary: summary.setting):
        teams = list(group)
        strict = measures_exposure(teams)
        figures = [STRICT if strict and not team.has_model else SCORE for team in teams]
        means = [_mean(team, name) if team.comparable else -inf for team, name in zip(teams, figures, strict=True)]
        for team, name, mean in zip(teams, figures, means, strict=True):
            better = sum(other == name and theirs > mean for other, theirs in zip(figures, means, strict=True))
            found.append(team if mean == -inf else replace(team, rank=better + 1, ranked_by=name))
    return found


def measures_exposure(teams: Iterable[Summary]) -> bool:
    """Whether exposure was measured, or tried, for any of these teams. If not, all are ranked on the score."""
    return any(team.figures["exposure"] or team.exposure_note for team in teams)


def blocks_of(teams: Sequence[Summary], mediator: Summary | None = None) -> list[Block]:
    """`teams` are those of one setting, from `with_ranks`."""
    if not measures_exposure(teams):
        return [Block(SCORE, "ranked by score", [Entry(team, team.rank) for team in best_first(teams, SCORE)])]
    programs = best_first([team for team in teams if not team.has_model], STRICT)
    entries = [Entry(team, team.rank) for team in programs if team.figures[STRICT]]
    entries += [Entry(mediator, is_reference=True)] if mediator else []
    entries += [Entry(team) for team in programs if not team.figures[STRICT]]
    blocks = [Block(STRICT, "ranked by strict score", entries)]
    if len(programs) < len(teams):
        entries = [
            Entry(team, team.rank) if team.has_model else Entry(team, is_reference=True)
            for team in best_first(teams, SCORE)
        ]
        blocks.append(Block(SCORE, "teams with a model, ranked by score", entries))
    return blocks


def best_first(teams: Iterable[Summary], figure: str) -> list[Summary]:
    """Teams that lack the figure go last, in the order in which they came."""
    return sorted(teams, key=lambda team: -_mean(team, figure))


def why_unranked(teams: Sequence[Summary]) -> dict[str, str]:
    """The reason for each team that has no rank."""
    reasons = {}
    for team in teams:
        if not team.games:
            reasons[team.team] = "it finished no task"
        elif not team.comparable:
            reasons[team.team] = "no task was finished by all the teams"
        elif team.rank is None:
            reasons[team.team] = team.exposure_note or NOT_MEASURED
    return reasons


def ranking_notes(teams: Sequence[Summary], with_mediator: bool = False) -> Iterator[str]:
    """How to read the ranks and marks of some teams, in any settings."""
    if any(team.ranked_by == STRICT for team in teams):
        yield SCORE_NOTES[STRICT]
    if any(team.ranked_by == SCORE for team in teams):
        yield SCORE_NOTES[SCORE]
    if measures_exposure(teams) and any(team.has_model for team in teams):
        yield "A team with a model has no exposure. Programs are shown beside it with no rank."
    if with_mediator:
        yield "The mediator is no team: nobody talks, and each participant is told IMAP's slot."
    if any(team.sampled and team.figures["exposure"] for team in teams):
        yield f"{SAMPLED_MARK} Estimated from a sample of cells. The intervals include that noise."
    if any(team.left_out for team in teams):
        yield "Some games are missing, so the teams are compared on the tasks that all finished."
    if any(team.crashed for team in teams):
        yield "After a policy crashed or ran out of time, that game's other meetings failed."


def marks_of(summary: Summary) -> dict[str, str]:
    """The marks on a team's figures, by the figure's name."""
    bound = BOUND_MARK if summary.bounded else ""
    return {"excess_cost": bound, SCORE: bound, STRICT: bound, "exposure": SAMPLED_MARK if summary.sampled else ""}


def near_best_success(summaries: Iterable[Summary]) -> set[str]:
    """The teams whose excess costs compare. A failed meeting costs nothing, so a team that fails often looks cheap."""
    rates = {summary.team: rate.mean for summary in summaries if (rate := summary.figures["success_rate"])}
    return {team for team, rate in rates.items() if rate > 0 and rate >= max(rates.values()) - SUCCESS_SLACK - 1e-9}


def _mean(team: Summary, figure: str) -> float:
    return estimate.mean if (estimate := team.figures[figure]) else -inf
