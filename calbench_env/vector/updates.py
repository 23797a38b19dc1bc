"""Checks the settings that `update_settings` changes between episodes."""

from typing import Any

from calbench_env.errors import FieldError, require_known
from calbench_env.rules.scenario import Scenario
from calbench_env.scenarios.settings import GeneratorSettings
from calbench_env.settings import EnvSettings

Origin = GeneratorSettings | list[Scenario]

_RULES = ("weights", "max_sweeps")
_DENSITIES = {"density", "density_choices"}


def updated(settings: EnvSettings, origin: Origin, changes: dict[str, Any]) -> tuple[EnvSettings, Origin]:
    """Return the settings and the origin of scenarios after the changes, or raise a `FieldError`."""
    for name in changes:
        if name in EnvSettings.model_fields.keys() - _RULES or name == "scenarios":
            raise FieldError(name, "cannot change; only the generator's settings, weights and max_sweeps can")
    require_known(changes, [*_RULES, *GeneratorSettings.model_fields])
    settings = EnvSettings(**dict(settings) | {name: changes[name] for name in _RULES if name in changes})
    generator = {name: value for name, value in changes.items() if name not in _RULES}
    if not generator:
        return settings, origin
    if isinstance(origin, list):
        raise FieldError(next(iter(generator)), "is for the generator, so it cannot go with scenarios=")
    for name in ("num_agents", "num_slots"):
        if generator.get(name, getattr(origin, name)) != getattr(origin, name):
            raise FieldError(name, f"cannot change from {getattr(origin, name)}, since the spaces depend on it")
    # The two ways to give a density exclude each other, so a new one replaces the other.
    replaced = _DENSITIES if any(generator.get(name) is not None for name in _DENSITIES) else set()
    kept = {name: getattr(origin, name) for name in origin.model_fields_set - replaced}
    return settings, GeneratorSettings(**kept | generator)
