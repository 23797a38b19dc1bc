"""Shim."""

from calbench_agents.learned.network import (  # noqa: F401
    CLOSED,
    CONTENT,
    NAMED,
    NAMED_LAST,
    POSITION,
    ROLES,
    WITH_A_VALUE,
    Inputs,
    Integers,
    Kind,
    TrainedOn,
    TurnNetwork,
    Vocabulary,
    input_sizes,
    network_inputs,
)
