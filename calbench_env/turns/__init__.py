"""Encodes a whole turn as one action, for `actions="turns"`. See docs/reference/turns.md."""

from calbench_env.turns.encoder import TurnEncoder
from calbench_env.turns.layout import (
    Claim,
    Say,
    TurnAction,
    TurnLayout,
    TurnObservation,
    TurnPairFeature,
    TurnPeerFeature,
)

__all__ = [
    "Claim",
    "Say",
    "TurnAction",
    "TurnEncoder",
    "TurnLayout",
    "TurnObservation",
    "TurnPairFeature",
    "TurnPeerFeature",
]
