"""Checks what a user gives the vector environment. Compiled code has no bounds checks, so nothing bad may reach it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from calbench_env.errors import FieldError, InputError, brief, errors_in, require_known
from calbench_env.oracle import solve
from calbench_env.rules.scenario import Scenario
from calbench_env.scenarios.files import parse_scenario, scenario_to_json
from calbench_env.scenarios.generator import GeneratorSettings
from calbench_env.settings import EnvSettings
from calbench_env.vector.arrays import NONE
from calbench_env.vector.kernel import first_outside

Origin = GeneratorSettings | list[Scenario]

_CHANGEABLE = ("weights", "max_sweeps")
_DENSITIES = {"density", "density_choices"}


def reset_mask(given: object, games: int) -> NDArray[np.bool_]:
    mask = np.ones(games, np.bool_) if given is None else np.array(given)
    if mask.shape != (games,) or mask.dtype != np.bool_:
        got = f"{mask.dtype} of shape {mask.shape}"
        raise FieldError("reset_mask", f"should be {games} Booleans, one for each game, got {got}")
    return mask


def playable(scenario: Scenario, oracle_seconds: float) -> Scenario:
    """Return a scenario if it is well formed and feasible. Its constructor checks neither."""
    with errors_in(f"task {brief(scenario.task_id)}"):
        parse_scenario(scenario_to_json(scenario))
        for meeting in (*scenario.meetings, *dict(scenario.prior_meetings)):
            if list(meeting.participants) != sorted(meeting.participants):
                raise InputError(f"the participants of meeting {meeting.id} are not in ascending order")
        solve(scenario, seconds=oracle_seconds)
    return scenario


def action_shape(actions: NDArray[Any], shape: tuple[int, ...]) -> None:
    if actions.shape != shape or actions.dtype.kind not in "iu":
        wanted = f"integers of shape {shape}, a row" if len(shape) > 1 else f"{shape[0]} integers, one"
        raise InputError(f"actions should be {wanted} for each game, got {actions.dtype} of shape {actions.shape}")


def in_space(actions: NDArray[Any], nvec: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the actions as the kernel needs them. `nvec` is the number of choices for each entry of an action."""
    checked: NDArray[np.int64] = np.require(actions, np.int64, ["C", "A", "W"])
    rows = checked.reshape(-1, len(nvec))
    if (game := first_outside(rows, nvec)) != NONE:
        entry = np.argmax((rows[game] < 0) | (rows[game] >= nvec))
        problem = f"entry {entry} of the action is {rows[game, entry]}, outside 0 to {nvec[entry] - 1}"
        raise InputError(f"game {game}: {problem}")
    return checked


def unmasked(actions: NDArray[np.int64], masks: NDArray[np.int8]) -> None:
    if not (legal := masks[np.arange(len(actions)), actions]).all():
        raise InputError(f"game {legal.argmin()}: action {actions[legal.argmin()]} is masked out")


def updated(settings: EnvSettings, origin: Origin, changes: dict[str, Any]) -> tuple[EnvSettings, Origin]:
    """Return the settings and the origin of scenarios after the changes, or raise a `FieldError`."""
    for name in changes:
        if name in EnvSettings.model_fields.keys() - _CHANGEABLE or name == "scenarios":
            raise FieldError(name, "cannot change; only the generator's settings, weights and max_sweeps can")
    require_known(changes, [*_CHANGEABLE, *GeneratorSettings.model_fields])
    settings = EnvSettings(**dict(settings) | {name: changes[name] for name in _CHANGEABLE if name in changes})
    generator = {name: value for name, value in changes.items() if name not in _CHANGEABLE}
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
