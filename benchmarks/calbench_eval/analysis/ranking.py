"""The order of teams, and the marks and notes on their strict figures, which the terminal and the report share."""

from collections.abc import Iterable, Iterator, Sequence
from math import inf

from calbench_eval.results.summary import Summary

REPLAY, WORDS = "replay", "words"
WORDS_MARK, SAMPLED_MARK = "w", "~"
SUCCESS_SLACK = 0.05


def ranked(summaries: Iterable[Summary]) -> list[Summary]:
    """From the best strict score to the worst. Teams that have none go last."""
    return sorted(summaries, key=lambda summary: -score.mean if (score := summary.figures["score_strict"]) else inf)


def near_best_success(summaries: Iterable[Summary]) -> set[str]:
    """The teams whose excess costs compare. A failed meeting costs nothing, so a team that fails often looks cheap."""
    rates = {summary.team: rate.mean for summary in summaries if (rate := summary.figures["success_rate"])}
    return {team for team, rate in rates.items() if rate > 0 and rate >= max(rates.values()) - SUCCESS_SLACK - 1e-9}


def bases_of(summaries: Iterable[Summary]) -> set[str]:
    """The bases of the teams that have a strict score."""
    return {summary.basis for summary in summaries if summary.figures["score_strict"]}


def marks_of(summary: Summary, table: Sequence[Summary]) -> dict[str, str]:
    """The marks on a team's figures, by the figure's name, when it is shown among the teams of `table`."""
    bound = "*" * bool(summary.bounded)
    words = WORDS_MARK * (summary.basis == WORDS and len(bases_of(table)) > 1)
    return {
        "excess_cost": bound,
        "score": bound,
        "score_strict": bound + words,
        "vps_strict": words,
        "exposure": SAMPLED_MARK * bool(summary.sampled),
    }


def basis_notes(table: Sequence[Summary]) -> Iterator[str]:
    """Say which basis the strict scores have, and explain their marks. Each note fits in 80 columns."""
    bases = bases_of(table)
    if REPLAY in bases:
        yield "Ranked by strict score, on the replay basis: it prices words and exposure."
    elif bases:
        yield "Ranked by strict score, on the words basis, which a code can fool."
    if len(bases) > 1:
        yield f"{WORDS_MARK} On the words basis: the team has no exposure, so a code can fool this figure."
    exposed = [summary for summary in table if summary.figures["exposure"]]
    if any(summary.sampled for summary in exposed):
        yield f"{SAMPLED_MARK} Exposure is estimated from a sample of cells, so the strict score errs low."
    # A note means that exposure was tried, so the flag would not help that team.
    if not exposed and any(summary.games and not summary.exposure_note for summary in table):
        yield "No team has exposure. calbench eval --exposure measures it."
