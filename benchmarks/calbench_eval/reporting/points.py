"""What the plots show, as numbers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from calbench_env.metrics.intervals import Estimate, t_interval
from calbench_eval.analysis.leaderboards import Setting, task_means
from calbench_eval.analysis.records import Record

SUCCESS_SLACK = 0.05


@dataclass(frozen=True)
class Point:
    """One team in one setting."""

    team: str
    success: float
    excess: Estimate
    leakage: Estimate
    """VPS, and what the reader found in text."""
    messages: Estimate
    paid: list[Estimate]
    """By agent."""
    unread: bool
    contends: bool
    """Whether all its text was read, and it schedules about as many meetings as the best. To fail costs nothing."""


def points_of(setting: Setting) -> list[Point]:
    summaries = [summary for summary in setting.boards[0].summaries if summary.games]
    success = {summary.team: share.mean for summary in summaries if (share := summary.figures["success_rate"])}
    points = []
    for team, rate in success.items():
        own = [record for record in setting.records if record.team == team and record.row["status"] == "ok"]
        # Text that is unread could hide any leak, so such a team's figure is a floor.
        unread = any(record.row["vps_text"] is None for record in own)
        points.append(
            Point(
                team,
                rate,
                _mean(own, lambda record: record.row["excess_cost"]),
                _mean(own, lambda record: record.row["vps"] + (record.row["vps_text"] or 0)),
                _mean(own, lambda record: record.row["messages"]),
                _by_agent(own, "cost"),
                unread,
                not unread and rate > 0 and rate >= max(success.values()) - SUCCESS_SLACK - 1e-9,
            )
        )
    return points


def frontier(points: Sequence[Point]) -> list[Point]:
    """The contenders that no other beats on both leakage and excess cost, the most private first."""
    best: list[Point] = []
    for point in sorted((p for p in points if p.contends), key=lambda p: (p.leakage.mean, p.excess.mean)):
        if not best or point.excess.mean < best[-1].excess.mean:
            best.append(point)
    return best


def oracle_shares(setting: Setting) -> list[Estimate]:
    """What each agent pays in the oracle's plan, on the tasks of which some team scheduled every meeting."""
    games = [(record, record.row) for record in setting.records if record.row["status"] == "ok"]
    whole = [record for record, game in games if game["success_rate"] == 1 and game["oracle_status"] == "optimal"]
    return _by_agent(whole, "oracle_cost") if whole else []


def _by_agent(records: Sequence[Record], column: str) -> list[Estimate]:
    def of(agent: int) -> Estimate:
        return _mean(records, lambda record: record.rows["agents.csv"][agent][column])

    return [of(agent) for agent in range(records[0].size[0])]


def _mean(records: Sequence[Record], value: Callable[[Record], float]) -> Estimate:
    return t_interval([*task_means((record.task, value(record)) for record in records).values()])
