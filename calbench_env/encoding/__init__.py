"""Encodes views as observation vectors and turns as integer actions. See docs/reference/environment.md."""

from calbench_env.encoding.encoder import Encoder, spell
from calbench_env.encoding.features import peers
from calbench_env.encoding.layout import (
    GlobalAction,
    GlobalFeature,
    Layout,
    PairFeature,
    PeerFeature,
    SlotAction,
    SlotFeature,
)

__all__ = [
    "Encoder",
    "GlobalAction",
    "GlobalFeature",
    "Layout",
    "PairFeature",
    "PeerFeature",
    "SlotAction",
    "SlotFeature",
    "peers",
    "spell",
]
