"""Finds and loads a recipe's file, and applies changes to it, with those that they imply."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from calbench_env.errors import FieldError, InputError, suggest
from calbench_env.io.files import StrPath, load_toml
from calbench_training.recipe import Recipe, Turns, merged

_CRITIC_SHARE = 0.04  # Of PPO's steps, for a network that can already play.


def built_in_recipes() -> dict[str, Path]:
    # A wheel has the recipes inside the package, and a clone has them beside it.
    package = Path(__file__).parent
    return {path.stem: path for folder in (package.parent, package) for path in sorted(folder.glob("recipes/*.toml"))}


def load_recipe(source: StrPath, changes: Mapping[str, Any] | None = None) -> Recipe:
    """Load a built-in recipe by name, or a TOML file. `changes` is nested like the file, and overrides its settings.

    If `changes` brings a teacher, teammates or lies, and no statements, the network gains those that other policies
    use. If it brings a teacher or starting weights, `ppo.critic_first` defaults to 4% of the steps.
    """
    known, changes = built_in_recipes(), changes or {}
    path = known.get(source, Path(source)) if isinstance(source, str) else Path(source)
    if not path.exists() and not path.suffix:
        raise InputError(f"{source} is neither a file nor a built-in recipe; {suggest(str(source), known)}")
    settings = load_toml(path, Recipe().version)
    match settings:
        case {"turns": {"statements": [*own]}} if _needs_statements(changes):
            usual = Turns().statements
            settings["turns"]["statements"] = [*usual, *(kind for kind in own if kind not in usual)]
    try:
        recipe = Recipe(**merged(settings, changes))
    except FieldError as error:
        if _is_set(error.field, changes):
            raise
        raise InputError(f"{path}: {error}") from None
    ppo, starts = recipe.ppo, {"start_from": recipe.start_from, "imitation.teacher": recipe.imitation.teacher}
    if "critic_first" in ppo.model_fields_set or not any(starts[name] for name in starts if _is_set(name, changes)):
        return recipe
    first = int(_CRITIC_SHARE * ppo.steps) if ppo.steps > ppo.envs * ppo.rollout_steps else 0  # The actor needs a turn.
    return recipe.model_copy(update={"ppo": ppo.model_copy(update={"critic_first": first})})


def _needs_statements(changes: object) -> bool:
    """Whether settings, which have not been validated yet, bring a teacher, teammates or lies."""
    match changes:
        case {"teammates": str(spec)} | {"teacher": str(spec)} if spec != "none":
            return True
        case {"truthful": False}:
            return True
        case Mapping():
            return any(map(_needs_statements, changes.values()))
    return isinstance(changes, list | tuple) and any(map(_needs_statements, changes))


def _is_set(field: str, changes: Mapping[str, Any]) -> bool:
    first, _, rest = field.partition("[")[0].partition(".")
    return first in changes and (not rest or not isinstance(changes[first], Mapping) or _is_set(rest, changes[first]))
