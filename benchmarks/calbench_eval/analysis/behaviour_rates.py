"""How often each team shows each behaviour."""

from collections import Counter
from dataclasses import dataclass, field

from calbench_eval.analysis.runs import LoadedRuns
from calbench_eval.behaviours.findings import Behaviour


@dataclass
class Rate:
    """One behaviour of one team, pooled over all the games that were searched for it."""

    count: int = 0
    chances: int = 0
    games: int = 0
    """The number of games with at least one finding."""
    causes: Counter[str] = field(default_factory=Counter)

    @property
    def rate(self) -> float | None:
        return self.count / self.chances if self.chances else None


def rates_of(runs: LoadedRuns) -> dict[str, dict[Behaviour, Rate]]:
    rates = {team: {behaviour: Rate() for behaviour in Behaviour} for team in runs.teams}
    for record in runs.records:
        for behaviour, (findings, chances) in record.occurrences.items():
            rate = rates[record.team][behaviour]
            rate.count += len(findings)
            rate.chances += chances
            rate.games += bool(findings)
            rate.causes.update(finding.cause for finding in findings if finding.cause)
    return rates
