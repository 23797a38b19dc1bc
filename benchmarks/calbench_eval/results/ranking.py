"""The rules of ranking, which the terminal and the report share. See docs/reference/leakage.md."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import TYPE_CHECKING

from calbench_eval.results.rows import Row
from calbench_eval.results.summary import FrameBuilder, Summary, TeamResults, by_setting, compare
from calbench_eval.results.tables import SCORE, STRICT, estimate_columns

if TYPE_CHECKING:
    from pandas import DataFrame

SCORE_NOTES = {
    STRICT: "The strict score charges for exposure: what others could work out, by any route.",
    SCORE: "The score charges only for what was said (VPS), so a code can win it.",
}
MODELS_NOTE = "A team with a model has no exposure. Programs are shown beside it with no rank."
NOT_MEASURED = "its exposure was not measured; repeat its run without --no-exposure"
SUCCESS_SLACK = 0.05
_TROUBLES = {"crashed": "crashed", "errored": "errored", "overflowed": "out of context", "unread": "unread"}
_NOTES = {
    "left_out": "Some games are missing, so the teams are compared on the tasks that all finished.",
    "crashed": "After a policy crashed or ran out of time, that game's other meetings failed.",
}


@dataclass(frozen=True)
class Block:
    """Teams that are ranked against each other."""

    ranked_by: str
    title: str
    rows: list[Row]
    """As in leaderboard.csv, the best first. One that `is_reference` is shown only for comparison."""
    notes: list[str]
    unranked: list[str]
    """A sentence for each team that belongs here and has no rank."""


def summarise(
    games: "DataFrame", mediator: Iterable[Row] = (), ranked: Collection[str] | None = None
) -> tuple[list[Summary], list[Summary]]:
    """The teams' summaries in each setting, and the mediator's. If `ranked` is given, only those teams have ranks."""
    by_task, summaries, references = {row["task_id"]: row for row in mediator}, list[Summary](), list[Summary]()
    for setting, own in by_setting(games):
        teams = compare(setting, own)
        ranks = with_ranks([team.summary for team in teams if ranked is None or team.summary.team in ranked])
        by_name = {summary.team: summary for summary in ranks}
        summaries += [by_name.get(team.summary.team, team.summary) for team in teams]
        references += filter(None, [mediator_beside(teams, by_task)])
    return summaries, references


def mediator_beside(teams: Sequence[TeamResults], rows: Mapping[str, Row]) -> Summary | None:
    """The mediator on the tasks that these teams are compared on, if `rows` has its game on each."""
    team = max(teams, key=lambda team: len(team.tasks))
    if not (team.summary.comparable and rows.keys() >= set(team.tasks)):
        return None
    builder = FrameBuilder()
    for task in team.tasks:
        builder.add(rows[task], task=task)
    # The mediator's stored rows may lack the cost of an errand.
    games = builder.frames().games.assign(seeds=1, errand_cost=team.errand_cost)
    return compare(team.summary.setting, games)[0].summary


def with_ranks(teams: Sequence[Summary]) -> list[Summary]:
    """The summaries of one setting, in the same order, with `rank` and `ranked_by`."""
    strict, found = measures_exposure(teams), []
    scores = [STRICT if strict and not team.has_model else SCORE for team in teams]
    means = [_mean(team, score) if team.comparable else -inf for team, score in zip(teams, scores, strict=True)]
    for team, score, mean in zip(teams, scores, means, strict=True):
        better = sum(other == score and theirs > mean for other, theirs in zip(scores, means, strict=True))
        found.append(team if mean == -inf else replace(team, rank=better + 1, ranked_by=score))
    return found


def measures_exposure(teams: Iterable[Summary]) -> bool:
    """Whether exposure was measured, or tried, for any of these teams. If not, all are ranked on the score."""
    return any(team.figures["exposure"] or team.exposure_note for team in teams)


def blocks_of(teams: Sequence[Summary], mediator: Summary | None = None) -> list[Block]:
    """`teams` are those of one setting, from `with_ranks`."""
    by_score = sorted(teams, key=lambda team: -_mean(team, SCORE))
    if not measures_exposure(teams):
        return [_block(SCORE, "ranked by score", [row_of(team) for team in by_score])]
    programs = sorted((team for team in teams if not team.has_model), key=lambda team: -_mean(team, STRICT))
    rows, notes = [row_of(team) for team in programs], []
    if mediator:
        rows.insert(sum(STRICT in row for row in rows), row_of(mediator, is_reference=True))
        notes.append("The mediator is no team: nobody talks, and each participant is told IMAP's slot.")
    blocks = [_block(STRICT, "ranked by strict score", rows, *notes)]
    if len(programs) < len(teams):
        rows = [row_of(team, is_reference=not team.has_model) for team in by_score]
        blocks.append(_block(SCORE, "teams with a model, ranked by score", rows, MODELS_NOTE))
    return blocks


def row_of(team: Summary, is_reference: bool = False) -> Row:
    """Its row of leaderboard.csv. `team_detail` counts the games that went wrong."""
    row = vars(team) | estimate_columns(team.figures) | {"is_reference": is_reference, "why_unranked": None}
    if is_reference:
        return row | {"rank": None, "team_detail": ""}
    if not team.games:
        row["why_unranked"] = "it finished no task"
    elif not team.comparable:
        row["why_unranked"] = "no task was finished by all the teams"
    elif not team.rank:
        row["why_unranked"] = team.exposure_note or NOT_MEASURED
    return row | {"team_detail": ", ".join(f"{row[name]:,} {word}" for name, word in _TROUBLES.items() if row[name])}


def _block(score: str, title: str, rows: list[Row], *more: str) -> Block:
    notes = [SCORE_NOTES[score]] if any(row["rank"] for row in rows) else []
    notes += [*more, *(note for count, note in _NOTES.items() if any(row[count] for row in rows))]
    unranked = [f"{row['team']} has no rank: {row['why_unranked']}." for row in rows if row["why_unranked"]]
    return Block(score, title, rows, notes, unranked)


def near_best_success(summaries: Iterable[Summary]) -> set[str]:
    """The teams whose excess costs compare. A failed meeting costs nothing, so a team that fails often looks cheap."""
    rates = {summary.team: rate.mean for summary in summaries if (rate := summary.figures["success_rate"])}
    return {team for team, rate in rates.items() if rate > 0 and rate >= max(rates.values()) - SUCCESS_SLACK - 1e-9}


def _mean(team: Summary, figure: str) -> float:
    return estimate.mean if (estimate := team.figures[figure]) else -inf
