"""A run that does not set `max_sweeps` takes it from the weights that play in it."""

import warnings
from collections.abc import Mapping

from calbench_agents import Learned
from calbench_agents.learned.sweeps import DEFAULT_SWEEPS
from calbench_env.errors import FieldError
from calbench_env.settings import GameSettings
from calbench_eval.results.folder import Manifest


def with_trained_sweeps(
    settings: GameSettings, policies: Mapping[str, object], stored: Manifest | None
) -> GameSettings:
    """The settings, with the `max_sweeps` nearest to the default that all the weights were trained for."""
    trained = {
        name: policy.network.sweeps
        for name, policy in policies.items()
        if isinstance(policy, Learned) and policy.network.sweeps is not None
    }
    unfit = [name for name, sweeps in trained.items() if DEFAULT_SWEEPS not in sweeps]
    if not unfit or "max_sweeps" in settings.model_fields_set:
        return settings
    if (stored or {}).get("settings", {}).get("max_sweeps") == DEFAULT_SWEEPS:
        return settings  # A run that was begun with the default keeps it.
    count = DEFAULT_SWEEPS
    for sweeps in trained.values():
        count = sweeps.nearest(count)
    if not all(count in sweeps for sweeps in trained.values()):
        each = ", ".join(f"{name} for {sweeps}" for name, sweeps in trained.items())
        raise FieldError("max_sweeps", f"must be given, since the weights were trained for different games: {each}")
    warnings.warn(
        f"{unfit[0]} was trained for {trained[unfit[0]]}, so every team plays with {count} in place of "
        f"{DEFAULT_SWEEPS}; to choose, give --max-sweeps (max_sweeps in Python)",
        stacklevel=2,
    )
    return settings.model_copy(update={"max_sweeps": count})
