"""All that CalBench knows of the files of earlier releases. Stored files are upgraded as they load, never rewritten."""

import warnings
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from math import fsum
from typing import Any

from calbench_env.rules.game import Game
from calbench_env.version import __version__

_Json = Mapping[str, Any]
RELEASED_PROMPTS = "db9fe14f778ec920feda9fd853f95781c29d6e5cabf558cac0ed4b8ade9adae6"
"""The entry `prompts` of run.json in release 0.1. The wording that it stands for has not changed since."""


def lacks_prompt_versions(manifest: _Json) -> bool:
    """In release 0.1, version 1 of the prompts was the default, and run.json left it out."""
    teams = (manifest.get("models") or {}).values()
    return any("prompt_version" not in model for seats in teams for model in seats.values())


def comparable_policy_code(code: dict[str, str], specs: Collection[str], manifest: _Json | None) -> dict[str, str]:
    """Today's `policy_code`, to compare with a stored one. In release 0.1, only `specs` were digested as today."""
    if manifest is None or not (manifest.get("version") == 1 or "policy_helpers" in manifest):
        return code
    unchecked = {name: then for name, then in manifest.get("policy_code", {}).items() if name not in specs}
    return unchecked | {name: now for name, now in code.items() if name in specs}


def earlier_default_teams(manifest: _Json | None, defaults: tuple[str, ...]) -> tuple[str, ...] | None:
    """The teams of a stored run that lacks only the last default teams, `learned` and `emergent`, which came later."""
    teams = tuple((manifest or {}).get("teams", ()))
    return teams if teams in (defaults[:-2], defaults[:-1]) else None


def may_score_otherwise(header: _Json, trace: bytes) -> bool:
    """Whether an earlier release wrote a trace, and it may hold words or a crash."""
    signs = (b'"text":', b'"about":', b'"traceback":"')
    return header.get("package_version") != __version__ and any(sign in trace for sign in signs)


def repriced_figures(game: Game, release: str) -> set[str]:
    """The figures that may differ from the stored ones, because another release priced this game's words."""
    messages = [message for record in game.rounds for message in record.messages]
    has_words = any(message.text or any(said.about is not None for said in message.statements) for message in messages)
    figures = {"vps", "vps_weighted", "score"}
    return figures if has_words and release != __version__ else set()


@dataclass(frozen=True)
class ExposureV1:
    """What release 0.1 measured: how much each seat's own messages depend on its calendar. It is in no score."""

    num_agents: int
    num_slots: int
    sampled: int | None
    skipped: dict[int, str]
    parts: tuple[tuple[int, int, int, int, float], ...]  # Each has a round, a seat, an observer, a slot and the bits.

    @property
    def by_seat(self) -> list[float | None]:
        scale = 1.0 if self.sampled is None else self.num_agents * self.num_slots / self.sampled
        return [
            None if seat in self.skipped else scale * fsum(bits for _, own, *_, bits in self.parts if own == seat)
            for seat in range(self.num_agents)
        ]


def upgrade_trace_result(header: _Json, result: dict[str, Any], game: Game) -> dict[str, Any]:
    """A trace's last record, given its first record and its replayed turns.

    In version 1 a crash named no seat. It stays a lost game if the seat to act may not be at fault: any policy may have
    failed before the first turn, and a model's client at any turn.
    """
    stopped = header["version"] == 1 and result.get("traceback") and not game.over
    if stopped and game.rounds[0].attempts and str(game.agent) not in header.get("models", {}):
        return result | {"crashed": game.agent}
    return result


# The settings that only release 0.1's trainers had, by table.
_RETIRED = {
    "env": ("actions",),
    "ppo": ("value_weight", "free_talk"),
    "turns": ("curriculum", "advance_at", "patience", "price_at", "price_ramp", "central_critic", "brevity"),
}


def upgrade_recipe(stored: dict[str, Any]) -> dict[str, Any]:
    """Turn the retired settings that have an equivalent into the table `curriculum`. Drop others, with a warning."""
    recipe = {table: given for table, given in stored.items() if table != "turns" or given is not None}
    old: dict[str, Any] = {}
    for table, names in _RETIRED.items():
        if isinstance(given := stored.get(table), dict):
            recipe[table] = {name: value for name, value in given.items() if name not in names}
            old |= {f"{table}.{name}": value for name, value in given.items() if name in names}
    curriculum: dict[str, Any] = {}
    if old.get("env.actions") == "turns":
        del old["env.actions"]
    if old.pop("turns.curriculum", True) is False:
        curriculum |= {"sweeps_grow": (0, 0), "channel_opens": 0}
    with suppress(ArithmeticError, KeyError, TypeError):
        if (start := min(1, old["ppo.free_talk"] / stored["ppo"].get("steps", 2_000_000))) > 0:
            curriculum["prices_rise"] = start, min(1, start + old.get("turns.price_ramp", 0))
            old.pop("turns.price_ramp", None)
        del old["ppo.free_talk"]
    if old:
        warnings.warn(f"the trainer no longer has the settings {', '.join(old)}, and ignores them", stacklevel=2)
    if curriculum and isinstance(given := stored.get("curriculum", {}), dict):
        if both := [f"curriculum.{name}" for name in curriculum if name in given]:
            warnings.warn(f"a retired setting is overridden by {', '.join(both)}; remove one of them", stacklevel=2)
        recipe["curriculum"] = curriculum | given
    return recipe
