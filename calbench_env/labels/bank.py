"""The bank of labels, each with its tier and the terms that would give it away."""

import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

TIERS = ("public", "neutral", "sensitive")
UNRATED = "unrated"


@dataclass(frozen=True)
class Label:
    text: str
    tier: str
    terms: tuple[str, ...]


@cache
def bank() -> dict[str, Label]:
    """Return every label in the bank, keyed by its text."""
    tiers = tomllib.loads(Path(__file__).with_name("bank.toml").read_text(encoding="utf-8"))
    return {text: Label(text, tier, tuple(terms)) for tier in TIERS for text, terms in tiers[tier].items()}


def look_up(text: str) -> Label:
    """Find a label in the bank. Any other label is unrated, and its only term is its whole text."""
    return bank().get(text) or Label(text, UNRATED, (text,))
