"""How often each team shows each behaviour."""

from collections import Counter
from dataclasses import dataclass, field

from calbench_eval.analysis.runs import LoadedRuns
from calbench_eval.behaviours.findings import Behaviour


@dataclass
class Rate:
    """Pooled over all of a team's games in which it was looked for."""

    count: int = 0
    chances: int = 0
    games: int = 0
    """Those in which it shows."""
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
