"""A game's result. It is the last line of a trace, and the only source of a run's tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from calbench_env.labels.leaks import Leak, count_probes, find_leaks
from calbench_env.metrics.leakage import has_text
from calbench_env.metrics.results import Metrics
from calbench_env.rules.game import Game
from calbench_env.rules.scenario import Scenario
from calbench_env.text.exchanges import Exchange, Usage, usage_of

Exchanges = Mapping[int, Sequence[Exchange]]
"""The exchanges of each text seat."""


@dataclass(frozen=True)
class Result:
    """A game's metrics, or the error that it was lost to. A game that a policy crashed has both."""

    metrics: Metrics | None
    error: str | None = None
    traceback: str | None = None
    overflow: bool = False
    """Whether the error was a prompt that exceeded the model's context window."""
    usage: dict[int, Usage] | None = None
    leaks: tuple[Leak, ...] | None = None
    """`leaks` and `probes` are both None if no errand has a label."""
    probes: int | None = None
    crashed: int | None = None
    """The seat whose policy crashed or ran out of time."""
    has_text: bool = False

    @property
    def status(self) -> str:
        if self.metrics is not None:
            return "ok" if self.crashed is None else "crashed"
        return "context_overflow" if self.overflow else "errored"

    def fits(self, scenario: Scenario) -> bool:
        """Whether the result matches the scenario's agents and rounds. A stored result may be damaged."""
        if not all(seat in range(scenario.num_agents) for seat in [*(self.usage or ()), self.crashed or 0]):
            return False
        if self.metrics is None:
            return self.error is not None
        return (len(self.metrics.agents), len(self.metrics.rounds)) == (scenario.num_agents, len(scenario.meetings))


def result_of(game: Game, metrics: Metrics, exchanges: Exchanges) -> Result:
    """Build the result of a finished game."""
    result = Result(metrics, usage=usage_by_seat(exchanges), has_text=has_text(game))
    if not any(errand.label for errand in game.scenario.errands):
        return result
    return replace(result, leaks=tuple(find_leaks(game)), probes=count_probes(game))


def usage_by_seat(exchanges: Exchanges) -> dict[int, Usage] | None:
    return {seat: usage_of(own) for seat, own in exchanges.items()} or None
