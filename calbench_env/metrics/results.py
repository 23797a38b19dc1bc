"""The figures of a game: for the team, for each agent and for each round."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AgentMetrics:
    """One agent's part. The oracle's figures are None if it ran out of time."""

    agent: int
    meetings: int
    scheduled: int
    cost: int
    oracle_cost: int | None
    excess_cost: int | None
    """Negative if the agent paid less than its share of the oracle's plan."""
    messages: int
    """Those that it sent."""
    vps: float
    """What others learned about it, whoever told them."""
    vps_weighted: float
    invalid_turns: int
    score: float
    """Its score in the `individual` reward mode."""


@dataclass(frozen=True)
class RoundMetrics:
    """One round. It has a slot or a failure once it has ended."""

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
    """The team's figures. docs/metrics.md defines each."""

    meetings: int
    scheduled: int
    success_rate: float
    cost: int
    oracle_cost: int
    oracle_status: str
    """"optimal", or "bound" after a time-out: then the oracle's cost is a floor and each excess a ceiling."""
    excess_cost: int
    worst_excess: int
    messages: int
    messages_per_meeting: float | None
    fairness: float
    vps: float
    vps_weighted: float
    vps_text: float | None
    """None if free text was sent, since the game does not read it. `text_leakage` does."""
    invalid_turns: int
    score: float
    agents: tuple[AgentMetrics, ...]
    rounds: tuple[RoundMetrics, ...]
