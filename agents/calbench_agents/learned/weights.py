"""Shim."""

from calbench_agents.learned.policy import (  # noqa: F401
    EMERGENT,
    FORMAT,
    FORMAT_VERSION,
    POLICY_FILE,
    SEAT_FILE,
    SHIPPED,
    TURN_FORMAT,
    AnyNetwork,
    load_network,
    pack_network,
    parse_network,
    pinned_weights,
    read_weights,
    unpack_weights,
)
