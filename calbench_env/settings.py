"""The settings of an environment, other than those of its scenarios, and the options of its `reset`."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictBool, model_validator

from calbench_env.errors import FieldError, brief
from calbench_env.io.validation import Count, Natural, Settings
from calbench_env.metrics.score import Weights
from calbench_env.oracle import DEFAULT_SECONDS
from calbench_env.rules.game import Rules
from calbench_env.scenarios.generator import GeneratorSettings


class GameSettings(Settings):
    """The settings that determine a game's metrics, given its scenario and turns. A trace stores them."""

    max_sweeps: Count = Rules().max_sweeps
    """The most sweeps of talk in a round. In a sweep, each agent who may talk has one turn."""
    max_retries: Natural = Rules().max_retries
    """How often an agent may try again after an invalid turn."""
    weights: Weights = Weights()
    """The weights of the score's terms, such as `{"vps": 0.6}`."""
    oracle_seconds: Annotated[float, Field(ge=0)] = DEFAULT_SECONDS
    """The oracle's budget for one solve. Beyond it, the optimal cost is only a lower bound."""

    @property
    def rules(self) -> Rules:
        return Rules(self.max_sweeps, self.max_retries)


class EnvSettings(GameSettings):
    """The game settings, plus the settings for actions, rewards and rendering."""

    reward_mode: Literal["team", "individual"] = "team"
    """Whether every seat is paid the team's score, or each its own."""
    reward_timing: Literal["dense", "final"] = "dense"
    """With "final", the whole score is the last step's reward, which avoids an oracle solve after every round."""
    strict: StrictBool = False
    """Whether a masked-out action raises an error. By default it ends the turn, since API checkers ignore masks."""
    render_mode: Literal["ansi", "human", "rgb_array"] | None = None
    """`render()` returns text ("ansi") or an image ("rgb_array"), or each turn is printed ("human")."""
    actions: Literal["integers", "turns"] = "integers"
    """With "turns", one step is one whole turn, and there are no masks."""
    truthful: StrictBool = True
    """With False, a whole turn also chooses the values that it states."""

    @model_validator(mode="after")
    def _check_truthful(self) -> Self:
        if not self.truthful and self.actions != "turns":
            raise FieldError("truthful", 'False needs actions="turns", since integer actions state only the truth')
        return self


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
