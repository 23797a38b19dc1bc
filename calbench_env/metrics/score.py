"""The score, which is 0 at best, and the scorecard that tracks it. The strict score has exposure in place of VPS."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated

from pydantic import Field

from calbench_env.exposure.result import Exposure
from calbench_env.io.validation import Settings
from calbench_env.metrics.leakage import UNIT, Judged, RoundLeakage
from calbench_env.metrics.results import AgentMetrics, Metrics, RoundMetrics
from calbench_env.oracle import DEFAULT_SECONDS, Solution, solve
from calbench_env.rules.game import Game, Round
from calbench_env.rules.scenario import Meeting, Scenario

Weight = Annotated[float, Field(ge=0, le=10**6)]

# Scores are multiples of 2**-40. Their differences are then exact, so rewards add up with no rounding error.
SCORE_SCALE = 2.0**40


class Weights(Settings):
    """The weight of each term of the score. By default a failure outweighs all the rest together."""

    failure: Weight = 1.0
    """What each failed meeting takes off the score."""
    excess: Weight = 0.5
    """The most that the team's excess cost takes off."""
    worst: Weight = 0.15
    """The most that the excess of the agent who pays most takes off."""
    vps: Weight = 0.3
    """The most that leakage takes off: VPS, or exposure in the strict score."""
    messages: Weight = 0.05
    """The most that the number of messages takes off."""


class Scorer:
    """Computes the score, with each term scaled to one scenario."""

    def __init__(self, scenario: Scenario, weights: Weights) -> None:
        self.weights = weights
        movable = [errand.cost for errand in scenario.errands if not errand.blocked]
        links = max(1, sum(len(meeting.participants) - 1 for meeting in scenario.meetings))
        self.cost_scale = sum(movable) / len(movable) if any(movable) else 1.0
        self.vps_scale = 0.5 * scenario.num_slots * links
        self.message_scale = 3 * links

    def score(self, failed: int, excess: int, worst: int, vps: float, messages: int) -> float:
        penalty = ordered_sum(self.terms(failed, excess, worst, vps, messages))
        return -round(penalty * SCORE_SCALE) / SCORE_SCALE

    def individual_score(self, failed: int, paid: int, oracle_share: int, vps: float, messages: int) -> float:
        """The team's formula on one agent's own figures. Its excess is also its worst excess."""
        excess = max(0, paid - oracle_share)
        return self.score(failed, excess, excess, vps, messages)

    def terms(self, failed: int, excess: int, worst: int, vps: float, messages: int) -> tuple[float, ...]:
        """What each figure takes off the score, in the order of the weights."""
        weights = self.weights
        return (
            weights.failure * failed,
            weights.excess * saturate(excess, self.cost_scale),
            weights.worst * saturate(worst, self.cost_scale),
            weights.vps * saturate(vps, self.vps_scale),
            weights.messages * saturate(messages, self.message_scale),
        )


def saturate(amount: float, scale: float) -> float:
    return amount / (amount + scale)


def strict_score(metrics: Metrics, exposure: Exposure, scorer: Scorer) -> float:
    failed, leakage = metrics.meetings - metrics.scheduled, as_vps(exposure.total, exposure)
    return scorer.score(failed, metrics.excess_cost, metrics.worst_excess, leakage, metrics.messages)


def individual_strict_scores(metrics: Metrics, exposure: Exposure, scorer: Scorer) -> list[float]:
    """Each agent's individual score, with the exposure of its own calendar."""
    scores = []
    for agent, bits in zip(metrics.agents, exposure.by_seat, strict=True):
        failed, leakage = agent.meetings - agent.scheduled, as_vps(bits, exposure)
        scores.append(scorer.individual_score(failed, agent.cost, agent.oracle_cost or 0, leakage, agent.messages))
    return scores


def as_vps(bits: float, exposure: Exposure) -> float:
    """Bits on the scale of VPS: a slot that is wholly known counts 0.5 on average, as a stated one does."""
    return 0.5 * bits / exposure.entropy if exposure.entropy else 0.0


def ordered_sum(values: Iterable[float]) -> float:
    """Add floats from left to right. The built-in `sum` does so only before Python 3.12, and rounds otherwise since."""
    total = 0.0
    for value in values:
        total += value
    return total


class Scorecard:
    """Tracks a game incrementally: each call reads only new events, so calling it after every turn is cheap."""

    def __init__(
        self, game: Game, weights: Weights | None = None, seconds: float = DEFAULT_SECONDS, judged: Judged | None = None
    ) -> None:
        agents = game.scenario.num_agents
        self._game, self._oracle_seconds, self._judged = game, seconds, judged
        self._scorer = Scorer(game.scenario, weights or Weights())
        self._oracle = Solution(0, 0, (0,) * agents, ())  # The best schedule of the meetings in `_scheduled`.
        self._oracle_covers = 0
        self._scheduled: list[Meeting] = []
        self._missed: Counter[int] = Counter()
        self._sent = [0] * agents
        self._leaked_before = [0] * agents
        self._finished: list[RoundLeakage] = []
        self._leakage = RoundLeakage(game, 0, judged)
        self._messages_read = 0

    def team_score(self) -> float:
        self._catch_up()
        paid, oracle, failed = self._game.paid, self._oracle, len(self._finished) - len(self._scheduled)
        worst_excess = max(0, max(paid) - oracle.worst)
        return self._scorer.score(failed, sum(paid) - oracle.cost, worst_excess, self._team_vps(), sum(self._sent))

    def individual_scores(self) -> list[float]:
        self._catch_up()
        score, shares = self._scorer.individual_score, self._oracle.shares
        return [
            score(self._missed[agent], paid, shares[agent] if shares else 0, self._vps(agent), self._sent[agent])
            for agent, paid in enumerate(self._game.paid)
        ]

    def leakage(self) -> RoundLeakage:
        """The leakage of the round in progress."""
        self._catch_up()
        return self._leakage

    def metrics(self) -> Metrics:
        score = self.team_score()
        game, oracle = self._game, self._oracle
        leaks = self._finished if game.over else [*self._finished, self._leakage]
        weighted = [leakage.weighted() for leakage in leaks]
        agents = self._agent_metrics(weighted)
        paid, scheduled, messages = game.paid, len(self._scheduled), sum(self._sent)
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
            vps=self._team_vps(),
            vps_weighted=ordered_sum(agent.vps_weighted for agent in agents),
            invalid_turns=sum(agent.invalid_turns for agent in agents),
            score=score,
            agents=agents,
            rounds=tuple(map(_round_metrics, range(len(leaks)), game.rounds, leaks, weighted)),
        )

    def _agent_metrics(self, weighted: list[dict[int, float]]) -> tuple[AgentMetrics, ...]:
        game, shares = self._game, self._oracle.shares
        invited = Counter([agent for meeting in game.scenario.meetings for agent in meeting.participants])
        met = Counter([agent for meeting in self._scheduled for agent in meeting.participants])
        invalid = [each.agent for record in game.rounds for each in record.attempts if each.rejection is not None]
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
                invalid_turns=invalid.count(agent),
                score=score,
            )
            for agent, score in enumerate(self.individual_scores())
        )

    def _team_vps(self) -> float:
        return (sum(self._leaked_before) + sum(self._leakage.by_subject.values())) / UNIT

    def _vps(self, agent: int) -> float:
        return (self._leaked_before[agent] + self._leakage.by_subject.get(agent, 0)) / UNIT

    def _catch_up(self) -> None:
        for record in self._game.rounds[len(self._finished) :]:
            for place, message in enumerate(record.messages[self._messages_read :], self._messages_read):
                self._leakage.add(place)
                self._sent[message.sender] += len(message.to)
            self._messages_read = len(record.messages)
            if record.outcome is None:
                break
            if record.outcome.failure is None:
                self._scheduled.append(record.meeting)
            else:
                self._missed.update(record.meeting.participants)
            for subject, leak in self._leakage.by_subject.items():
                self._leaked_before[subject] += leak
            self._finished.append(self._leakage)
            self._leakage, self._messages_read = RoundLeakage(self._game, len(self._finished), self._judged), 0
        if self._oracle_covers != len(self._scheduled):
            self._oracle = solve(self._game.scenario, self._scheduled, seconds=self._oracle_seconds)
            self._oracle_covers = len(self._scheduled)


def _round_metrics(index: int, record: Round, leakage: RoundLeakage, weighted: dict[int, float]) -> RoundMetrics:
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
        vps=sum(leakage.by_subject.values()) / UNIT,
        vps_weighted=ordered_sum(weighted.values()),
    )
