"""Checks what a user gives the vector environment. Compiled code has no bounds checks, so nothing bad may reach it."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from calbench_env.encoding.encoder import IllegalActionError
from calbench_env.errors import FieldError, InputError, brief, errors_in, require_known
from calbench_env.oracle import solve
from calbench_env.rules.scenario import Scenario
from calbench_env.scenarios.schema import parse_scenario, scenario_to_json
from calbench_env.scenarios.settings import GeneratorSettings
from calbench_env.settings import EnvSettings
from calbench_env.turns import TurnLayout
from calbench_env.vector.arrays import NONE
from calbench_env.vector.kernel import first_outside

Origin = GeneratorSettings | list[Scenario]

_CHANGEABLE = ("weights", "max_sweeps")
_DENSITIES = {"density", "density_choices"}


def autoreset_mode(given: AutoresetMode | str) -> AutoresetMode:
    try:
        return AutoresetMode(given)
    except ValueError:
        values = ", ".join(repr(mode.value) for mode in AutoresetMode)
        problem = f"should be a gymnasium.vector.AutoresetMode or one of {values}, got {brief(given)}"
        raise FieldError("autoreset_mode", problem) from None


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


def integers(actions: NDArray[Any], masks: NDArray[np.int8], strict: bool) -> NDArray[np.int64]:
    indices = actions.astype(np.int64, order="C")
    if indices.view(np.uint64).max() >= masks.shape[1]:  # As unsigned, a negative action is huge.
        at = int(np.argmax(indices.view(np.uint64)))
        raise InputError(f"game {at}: action {actions[at]} is out of range (0 to {masks.shape[1] - 1})")
    if strict and not (allowed := masks[np.arange(len(indices)), indices]).all():
        at = int(np.argmin(allowed))
        raise IllegalActionError(f"game {at}: action {actions[at]} is masked out")
    return indices


def turns(actions: NDArray[Any], layout: TurnLayout) -> NDArray[np.int64]:
    rows: NDArray[np.int64] = np.require(actions, np.int64, ["C", "A", "W"])
    if (at := first_outside(rows, layout.nvec)) != NONE:
        with errors_in(f"game {at}"):
            layout.checked(actions[at])
    return rows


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
