"""Lets a run resume when a model's server has a new address."""

from collections.abc import Collection
from typing import Any

from calbench_agents.llm.settings import OPENAI_URL

Identities = dict[str, dict[str, dict[str, Any]]]
"""By team and seat, the identity of each model."""


def at_first_addresses(models: Identities, stored: Identities, moved_from: Collection[str]) -> Identities:
    """`models`, with the stored address for each seat whose server is said to have moved from there."""

    def restored(now: dict[str, Any], then: dict[str, Any]) -> dict[str, Any]:
        if not then or then.get("base_url", OPENAI_URL) not in moved_from:
            return now
        address = {"base_url": then["base_url"]} if "base_url" in then else {}
        return {name: value for name, value in now.items() if name != "base_url"} | address

    return {
        team: {seat: restored(model, stored.get(team, {}).get(seat, {})) for seat, model in seats.items()}
        for team, seats in models.items()
    }
