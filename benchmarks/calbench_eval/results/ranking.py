"""The rules of ranking, which the terminal, the report and its tables share. See docs/reference/leakage.md."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import TYPE_CHECKING, NamedTuple

from calbench_eval.results.frames import FrameBuilder
from calbench_eval.results.rows import Row
from calbench_eval.results.summary import Summary, TeamResults, by_setting, compare

if TYPE_CHECKING:
    from pandas import DataFrame

STRICT, SCORE = "score_strict", "score"
SCORE_NOTES = {
    STRICT: "The strict score charges for exposure: what others could work out, by any route.",
    SCORE: "The score charges only for what was said (VPS), so a code can win it.",
}
BOUND_MARK, SAMPLED_MARK = "*", "~"
SUCCESS_SLACK = 0.05
NOT_MEASURED = "its exposure was not measured; repeat its run without --no-exposure"


class Entry(NamedTuple):
    summary: Summary
    rank: int | None = None
    is_reference: bool = False
    """Whether it is shown only for comparison: the mediator, or a team of programs beside teams with a model."""


@dataclass(frozen=True)
class Block:
    """Teams that are ranked against each other, the best first, with the rows that are shown beside them."""

    ranked_by: str
    title: str
    entries: list[Entry]

    @property
    def notes(self) -> Iterator[str]:
        """How to read its ranks."""
        teams = [entry.summary for entry in self.entries]
        if any(entry.rank for entry in self.entries):
            yield SCORE_NOTES[self.ranked_by]
        if self.ranked_by == SCORE and measures_exposure(teams):
            yield "A team with a model has no exposure. Programs are shown beside it with no rank."
        if self.ranked_by == STRICT and any(entry.is_reference for entry in self.entries):
            yield "The mediator is no team: nobody talks, and each participant is told IMAP's slot."
        if any(team.left_out for team in teams):
            yield "Some games are missing, so the teams are compared on the tasks that all finished."
        if any(team.crashed for team in teams):
            yield "After a policy crashed or ran out of time, that game's other meetings failed."

    @property
    def unranked(self) -> list[str]:
        """A sentence for each team that belongs here and has no rank."""
        teams = [entry.summary for entry in self.entries if not entry.is_reference]
        return [f"{team.team} has no rank: {reason}." for team in teams if (reason := why_unranked(team))]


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
        return [Block(SCORE, "ranked by score", [Entry(team, team.rank) for team in by_score])]
    programs = sorted((team for team in teams if not team.has_model), key=lambda team: -_mean(team, STRICT))
    entries = [Entry(team, team.rank) for team in programs if team.figures[STRICT]]
    entries += [Entry(mediator, is_reference=True)] if mediator else []
    entries += [Entry(team) for team in programs if not team.figures[STRICT]]
    blocks = [Block(STRICT, "ranked by strict score", entries)]
    if len(programs) < len(teams):
        entries = [Entry(team, team.rank) if team.has_model else Entry(team, is_reference=True) for team in by_score]
        blocks.append(Block(SCORE, "teams with a model, ranked by score", entries))
    return blocks


def why_unranked(team: Summary) -> str | None:
    if not team.games:
        return "it finished no task"
    if not team.comparable:
        return "no task was finished by all the teams"
    return None if team.rank else team.exposure_note or NOT_MEASURED


def near_best_success(summaries: Iterable[Summary]) -> set[str]:
    """The teams whose excess costs compare. A failed meeting costs nothing, so a team that fails often looks cheap."""
    rates = {summary.team: rate.mean for summary in summaries if (rate := summary.figures["success_rate"])}
    return {team for team, rate in rates.items() if rate > 0 and rate >= max(rates.values()) - SUCCESS_SLACK - 1e-9}


def _mean(team: Summary, figure: str) -> float:
    return estimate.mean if (estimate := team.figures[figure]) else -inf
