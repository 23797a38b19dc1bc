"""The metrics of a game: for the team, for each agent and for each round."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AgentMetrics:
    """One agent's metrics. `oracle_cost` and `excess_cost` are None if the oracle timed out."""

    agent: int
    meetings: int
    scheduled: int
    cost: int
    oracle_cost: int | None
    excess_cost: int | None
    """Negative if the agent paid less than its share of the oracle's plan."""
    messages: int
    """The number of messages that the agent sent, counted once for each recipient."""
    vps: float
    """The leakage about this agent's calendar, whoever spoke of it."""
    vps_weighted: float
    invalid_turns: int
    score: float
    """The agent's score in the `individual` reward mode."""


@dataclass(frozen=True)
class RoundMetrics:
    """One round's metrics. Once the round has ended, either `slot` or `failure` is set."""

    round: int
    meeting_id: int
    participants: tuple[int, ...]
    slot: int | None
    failure: str | None
    culprits: tuple[int, ...]
    cost: int
    sweeps: int
    messages: int
    vps: float
    vps_weighted: float


@dataclass(frozen=True)
class Metrics:
    """The team's metrics for one game. docs/reference/metrics.md defines each."""

    meetings: int
    scheduled: int
    success_rate: float
    cost: int
    oracle_cost: int
    oracle_status: str
    """Either "optimal", or "bound" after a timeout: `oracle_cost` is then a lower bound, each excess an upper bound."""
    excess_cost: int
    worst_excess: int
    messages: int
    messages_per_meeting: float | None
    fairness: float
    vps: float
    vps_weighted: float
    invalid_turns: int
    score: float
    agents: tuple[AgentMetrics, ...]
    rounds: tuple[RoundMetrics, ...]

    @property
    def fairness_cost(self) -> float | None:
        """The mean over agents of |e - mean e|, where e is an agent's `excess_cost`. None if the oracle timed out."""
        excess = [agent.excess_cost for agent in self.agents if agent.excess_cost is not None]
        if len(excess) < len(self.agents):
            return None
        count, total = len(excess), sum(excess)
        return sum([abs(count * own - total) for own in excess]) / count**2  # In integers, so it is rounded once.
