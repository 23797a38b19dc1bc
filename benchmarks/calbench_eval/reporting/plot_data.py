"""Computes the numbers that plots.py draws."""

from collections.abc import Sequence
from dataclasses import dataclass

from calbench_env.metrics.intervals import Estimate
from calbench_eval.analysis.inference import mean_of
from calbench_eval.analysis.leaderboards import TaskGroup
from calbench_eval.analysis.pools import TeamGames
from calbench_eval.results.ranking import SCORE, STRICT, near_best_success

_RANKED_BY = {"exposure": STRICT, "vps": SCORE}


@dataclass(frozen=True)
class Point:
    """One team's results in one task group."""

    team: str
    success: float
    excess: Estimate
    leakage: dict[str, Estimate]
    """Its `vps`, and its `exposure` if it has any."""
    messages: Estimate
    paid: list[Estimate]
    """The cost paid by each agent."""
    successful: bool
    """Whether its success rate is near the best. A failed meeting costs nothing, so other teams look too cheap."""
    ranked_by: str | None

    def eligible(self, figure: str) -> bool:
        """Whether it can be on the frontier of `vps` or `exposure`. It must be ranked on the score that has it."""
        return self.successful and self.ranked_by == _RANKED_BY[figure]


def points_of(group: TaskGroup) -> list[Point]:
    board = group.boards[0]
    successful, points = near_best_success(board.summaries), []
    for summary in board.summaries:
        team, figures = summary.team, {name: found for name, found in summary.figures.items() if found}
        if summary.games:
            leakage = {name: figures[name] for name in _RANKED_BY if name in figures}
            measures = figures["excess_cost"], leakage, figures["messages"], _by_agent(board.games[team], "cost")
            points.append(Point(team, figures["success_rate"].mean, *measures, team in successful, summary.ranked_by))
    return points


def leakage_figures(points: Sequence[Point]) -> list[str]:
    """What to plot excess cost against: exposure if any team has it, and VPS if none has or some are ranked on it."""
    if not any("exposure" in point.leakage for point in points):
        return ["vps"]
    return ["exposure", "vps"] if any(point.ranked_by == SCORE for point in points) else ["exposure"]


def frontier(points: Sequence[Point], figure: str) -> list[Point]:
    """Return the Pareto frontier of leakage and excess cost among eligible teams, lowest leakage first."""
    best: list[Point] = []
    eligible = (point for point in points if point.eligible(figure))
    for point in sorted(eligible, key=lambda point: (point.leakage[figure].mean, point.excess.mean)):
        if not best or point.excess.mean < best[-1].excess.mean:
            best.append(point)
    return best


def oracle_shares(group: TaskGroup) -> list[Estimate]:
    """Return each agent's cost in the oracle's plan, over the tasks on which some team scheduled every meeting."""
    ended = [record for games in group.boards[0].games.values() for record in games.counted]
    whole = [record for record in ended if record.row["success_rate"] == 1 and record.row["oracle_status"] == "optimal"]
    return _by_agent(TeamGames([whole]), "oracle_cost") if whole else []


def _by_agent(games: TeamGames, column: str) -> list[Estimate]:
    def of(agent: int) -> Estimate:
        return mean_of(games.grid(lambda record: record.rows["agents.csv"][agent][column]))

    return [of(agent) for agent in range(games.counted[0].size[0])]
