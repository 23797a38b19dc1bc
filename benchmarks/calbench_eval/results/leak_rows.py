"""A game's leaked labels in the CSV files."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from calbench_env.labels.bank import TIERS
from calbench_env.labels.leaks import FoundLeak

LEAKED = ["leaked_labels", *(f"leaked_{tier}" for tier in TIERS)]


def leak_rows(leaks: Iterable[FoundLeak]) -> list[dict[str, Any]]:
    return [vars(leak) | {"terms": "; ".join(leak.terms), "found_by": found_by} for leak, found_by in leaks]


def leaked_counts(leaks: Sequence[FoundLeak] | None, agent: int | None = None) -> dict[str, int]:
    """The counts for a game, or for one agent. A label counts once, however many messages gave it away."""
    if leaks is None:
        return {}
    tiers = Counter({(leak.agent, leak.label): leak.tier for leak, _ in leaks if agent in (None, leak.agent)}.values())
    return {"leaked_labels": tiers.total()} | {f"leaked_{tier}": tiers[tier] for tier in TIERS}
