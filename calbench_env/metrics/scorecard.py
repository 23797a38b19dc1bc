"""Computes a game's score and metrics at any point of play."""

from calbench_env.metrics.leakage import UNIT, Judged, RoundLeakage
from calbench_env.metrics.results import AgentMetrics, Metrics, RoundMetrics
from calbench_env.metrics.score import Scorer, Weights
from calbench_env.metrics.sums import ordered_sum
from calbench_env.oracle import DEFAULT_SECONDS, Solution, solve
from calbench_env.rules.calendar import Meeting
from calbench_env.rules.game import Game, Round


class Scorecard:
    """Tracks a game incrementally: each call reads only new events, so calling it after every turn is cheap."""

    def __init__(
        self,
        game: Game,
        weights: Weights | None = None,
        oracle_seconds: float = DEFAULT_SECONDS,
        judged: Judged | None = None,
    ) -> None:
        agents = game.scenario.num_agents
        self._game = game
        self._scorer = Scorer(game.scenario, weights or Weights())
        self._oracle_seconds = oracle_seconds
        self._oracle = Solution(0, 0, (0,) * agents, ())
        self._oracle_covers = 0
        self._scheduled: list[Meeting] = []
        self._missed = [0] * agents
        self._sent = [0] * agents
        self._rounds_read = 0
        self._messages_read = 0
        self._judged = judged
        self._leakage = RoundLeakage(game, 0, judged)
        # For each finished round: the leakage by subject, unweighted and weighted.
        self._closed: list[tuple[dict[int, int], dict[int, float]]] = []
        self._leaked_before = [0] * agents

    def team_score(self) -> float:
        self._catch_up()
        paid, vps = self._game.paid, (sum(self._leaked_before) + sum(self._leakage.by_subject.values())) / UNIT
        return self._scorer.score(
            self._rounds_read - len(self._scheduled),
            sum(paid) - self._oracle.cost,
            max(0, max(paid) - self._oracle.worst),
            vps,
            sum(self._sent),
        )

    def individual_scores(self) -> list[float]:
        """Apply the team's formula to each seat's own metrics. A seat's excess is also its worst excess."""
        self._catch_up()
        shares = self._oracle.shares
        scores = []
        for agent, paid in enumerate(self._game.paid):
            excess = max(0, paid - (shares[agent] if shares else 0))
            scores.append(self._scorer.score(self._missed[agent], excess, excess, self._vps(agent), self._sent[agent]))
        return scores

    def leakage(self) -> RoundLeakage:
        """The leakage of the round in progress."""
        self._catch_up()
        return self._leakage

    def metrics(self) -> Metrics:
        score = self.team_score()
        game, oracle = self._game, self._oracle
        leaks = [*self._closed]
        if not game.over:
            leaks.append(self._round_leaks())
        agents = self._agent_metrics([weighted for _, weighted in leaks])
        paid, scheduled, messages = game.paid, len(self._scheduled), sum(self._sent)
        vps = sum(sum(plain.values()) for plain, _ in leaks) / UNIT
        return Metrics(
            meetings=len(game.scenario.meetings),
            scheduled=scheduled,
            success_rate=scheduled / len(game.scenario.meetings),
            cost=sum(paid),
            oracle_cost=oracle.cost,
            oracle_status="optimal" if oracle.optimal else "bound",
            excess_cost=sum(paid) - oracle.cost,
            worst_excess=max(0, max(paid) - oracle.worst),
            messages=messages,
            messages_per_meeting=messages / scheduled if scheduled else None,
            fairness=min(paid) / max(paid) if any(paid) else 1.0,
            vps=vps,
            vps_weighted=ordered_sum(agent.vps_weighted for agent in agents),
            invalid_turns=sum(agent.invalid_turns for agent in agents),
            score=score,
            agents=agents,
            rounds=tuple(_round_metrics(index, record, *leaks[index]) for index, record in enumerate(game.rounds)),
        )

    def _agent_metrics(self, weighted: list[dict[int, float]]) -> tuple[AgentMetrics, ...]:
        game, shares = self._game, self._oracle.shares
        invited, met, invalid = [0] * len(game.paid), [0] * len(game.paid), [0] * len(game.paid)
        for counts, meetings in ((invited, game.scenario.meetings), (met, self._scheduled)):
            for meeting in meetings:
                for agent in meeting.participants:
                    counts[agent] += 1
        for record in game.rounds:
            for attempt in record.attempts:
                if attempt.rejection is not None:
                    invalid[attempt.agent] += 1
        return tuple(
            AgentMetrics(
                agent=agent,
                meetings=invited[agent],
                scheduled=met[agent],
                cost=game.paid[agent],
                oracle_cost=shares[agent] if shares else None,
                excess_cost=game.paid[agent] - shares[agent] if shares else None,
                messages=self._sent[agent],
                vps=self._vps(agent),
                vps_weighted=ordered_sum([leaks.get(agent, 0.0) for leaks in weighted]),
                invalid_turns=invalid[agent],
                score=score,
            )
            for agent, score in enumerate(self.individual_scores())
        )

    def _vps(self, agent: int) -> float:
        return (self._leaked_before[agent] + self._leakage.by_subject.get(agent, 0)) / UNIT

    def _round_leaks(self) -> tuple[dict[int, int], dict[int, float]]:
        return self._leakage.by_subject, self._leakage.weighted()

    def _catch_up(self) -> None:
        for record in self._game.rounds[self._rounds_read :]:
            for place, message in enumerate(record.messages[self._messages_read :], self._messages_read):
                self._leakage.add(place)
                self._sent[message.sender] += len(message.to)
            self._messages_read = len(record.messages)
            if record.outcome is not None:
                self._close(record, succeeded=record.outcome.failure is None)
        if self._oracle_covers != len(self._scheduled):
            self._oracle = solve(self._game.scenario, self._scheduled, seconds=self._oracle_seconds)
            self._oracle_covers = len(self._scheduled)

    def _close(self, record: Round, succeeded: bool) -> None:
        if succeeded:
            self._scheduled.append(record.meeting)
        else:
            for agent in record.meeting.participants:
                self._missed[agent] += 1
        for subject, leak in self._leakage.by_subject.items():
            self._leaked_before[subject] += leak
        self._closed.append(self._round_leaks())
        self._rounds_read += 1
        self._leakage = RoundLeakage(self._game, self._rounds_read, self._judged)
        self._messages_read = 0


def _round_metrics(index: int, record: Round, plain: dict[int, int], weighted: dict[int, float]) -> RoundMetrics:
    outcome = record.outcome
    return RoundMetrics(
        round=index,
        meeting_id=record.meeting.id,
        participants=record.meeting.participants,
        slot=outcome.slot if outcome else None,
        failure=outcome.failure.value if outcome and outcome.failure else None,
        culprits=outcome.culprits if outcome else (),
        cost=sum(record.costs.values()),
        sweeps=record.attempts[-1].sweep + 1 if record.attempts else 0,
        messages=sum([len(message.to) for message in record.messages]),
        vps=sum(plain.values()) / UNIT,
        vps_weighted=ordered_sum(weighted.values()),
    )
