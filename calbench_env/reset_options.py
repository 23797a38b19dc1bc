"""The one rule for the `options` of every environment's `reset`."""

from collections.abc import Collection, Mapping
from typing import Any

from calbench_env.errors import FieldError, brief
from calbench_env.scenarios.settings import GeneratorSettings
from calbench_env.settings import EnvSettings

_ONE_SEAT = 'the one-seat environments, gymnasium.make("calbench_env:CalBench-v0") and text_seat_env()'
_TAKEN_BY = {"seat": _ONE_SEAT, "teammates": _ONE_SEAT, "reset_mask": "Gymnasium vector environments"}
# The text environments are built on this module, so it cannot import their settings.
_TEXT_SETTINGS = ("channels", "statements", "share_costs", "prompts", "instructions", "prompt_version")
_SETTINGS = {"scenarios", "labels", "nosy", *_TEXT_SETTINGS, *EnvSettings.model_fields, *GeneratorSettings.model_fields}


def read_options(options: Mapping[str, Any] | None, obeyed: Collection[str] = ("scenario",)) -> dict[str, Any]:
    """Return the options that are in `obeyed` and are not None.

    Another environment's option, or the name of a setting, is an error, since the caller expects it to take effect.
    Any other key is ignored, since wrappers and API checkers pass their own.
    """
    if not isinstance(options, Mapping | None):
        raise FieldError("options", f"should be a dict, got {brief(options)}")
    given = {name: value for name, value in (options or {}).items() if value is not None}
    for name in given:
        if name in _SETTINGS:
            raise FieldError(name, "is a setting, not an option of reset(); give it when you make the environment")
        if name in _TAKEN_BY and name not in obeyed:
            raise FieldError(name, f"is not an option of this environment's reset(); it is for {_TAKEN_BY[name]}")
    return {name: given[name] for name in obeyed if name in given}
