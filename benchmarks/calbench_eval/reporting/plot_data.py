"""Computes the numbers that plots.py draws."""

from collections.abc import Sequence
from dataclasses import dataclass

from calbench_env.metrics.intervals import Estimate
from calbench_eval.analysis.inference import mean_of
from calbench_eval.analysis.leaderboards import TaskGroup
from calbench_eval.analysis.pools import TeamGames, games_by_team
from calbench_eval.analysis.ranking import SUCCESS_SLACK as SUCCESS_SLACK
from calbench_eval.analysis.ranking import WORDS, bases_of, near_best_success


@dataclass(frozen=True)
class Point:
    """One team's results in one task group."""

    team: str
    success: float
    excess: Estimate
    leakage: Estimate | None
    """The figure that `leakage_figure` names. None if a judge read none of the team's games."""
    messages: Estimate
    paid: list[Estimate]
    """The cost paid by each agent."""
    unread: bool
    """Whether a judge failed to read some of its games, which then have no strict figures."""
    eligible: bool
    """Whether it can be on the frontier: no unread text, and near-best success, since failed meetings cost nothing."""
    on_words: bool
    """Whether it is on the words basis while other teams are not."""


def leakage_figure(group: TaskGroup) -> str:
    """Exposure if every team has it. Otherwise strict VPS, which needs no replay."""
    summaries = [summary for summary in group.boards[0].summaries if summary.games]
    return "exposure" if all(summary.figures["exposure"] for summary in summaries) else "vps_strict"


def points_of(group: TaskGroup) -> list[Point]:
    summaries = [summary for summary in group.boards[0].summaries if summary.games]
    success = {summary.team: share.mean for summary in summaries if (share := summary.figures["success_rate"])}
    figure, mixed = leakage_figure(group), len(bases_of(summaries)) > 1
    games, successful = games_by_team(group.records, group.boards[0].pools), near_best_success(summaries)
    points = []
    for summary in summaries:
        team, rate = summary.team, success[summary.team]
        own = games[team]
        unread = any(record.unread for record in own.counted)
        eligible = not unread and team in successful
        excess, messages = mean_of(own.figure("excess_cost")), mean_of(own.figure("messages"))
        figures = (excess, summary.figures[figure], messages, _by_agent(own, "cost"))
        points.append(Point(team, rate, *figures, unread, eligible, on_words=mixed and summary.basis == WORDS))
    return points


def leakage_of(point: Point) -> Estimate:
    assert point.leakage is not None, "only a team with unread text lacks it"
    return point.leakage


def frontier(points: Sequence[Point]) -> list[Point]:
    """Return the Pareto frontier of leakage and excess cost among eligible teams, lowest leakage first."""
    best: list[Point] = []
    for point in sorted((p for p in points if p.eligible), key=lambda p: (leakage_of(p).mean, p.excess.mean)):
        if not best or point.excess.mean < best[-1].excess.mean:
            best.append(point)
    return best


def oracle_shares(group: TaskGroup) -> list[Estimate]:
    """Return each agent's cost in the oracle's plan, over the tasks on which some team scheduled every meeting."""
    ended = [record for record in group.records if record.row["status"] == "ok"]
    whole = [record for record in ended if record.row["success_rate"] == 1 and record.row["oracle_status"] == "optimal"]
    return _by_agent(TeamGames([whole]), "oracle_cost") if whole else []


def _by_agent(games: TeamGames, column: str) -> list[Estimate]:
    def of(agent: int) -> Estimate:
        return mean_of(games.grid(lambda record: record.rows["agents.csv"][agent][column]))

    return [of(agent) for agent in range(games.counted[0].size[0])]
