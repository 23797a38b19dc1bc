"""The settings of an environment and of a seat's prompts, and the options of `reset`."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, StrictStr, model_validator

from calbench_env.errors import FieldError, brief
from calbench_env.io.validation import NUMBER_AS_NAME, Count, Natural, Settings
from calbench_env.metrics.score import Weights
from calbench_env.oracle import DEFAULT_SECONDS
from calbench_env.rules.game import Rules
from calbench_env.scenarios.generator import GeneratorSettings

Channel = Literal["dm", "participant_groupchat", "all_groupchat"]
CHANNELS: tuple[Channel, ...] = get_args(Channel)
PromptVersion = Literal["1", "2", "compact"]
PROMPT_VERSIONS: tuple[PromptVersion, ...] = get_args(PromptVersion)
_FROM_TEXT = BeforeValidator(lambda value: value.replace(",", " ").split() if isinstance(value, str) else value)
_IN_ORDER = AfterValidator(lambda chosen: tuple(channel for channel in CHANNELS if channel in chosen))


class TextSettings(Settings):
    """The settings of a seat that plays in words. Scripted and learned seats ignore them."""

    channels: Annotated[tuple[Channel, ...], _FROM_TEXT, _IN_ORDER] = CHANNELS
    """Where a message may go: any of `dm`, `participant_groupchat` and `all_groupchat`."""
    statements: bool = True
    """Whether a message may carry typed statements. If not, built-in policies rely on the offline reader."""
    share_costs: bool = True
    """If False, the prompt forbids exact costs, and `cost` and `score` statements are refused."""
    prompts: Path | None = None
    """A folder whose `system.jinja`, `turn.jinja` or `nosy.jinja` takes the place of the built-in one."""
    instructions: StrictStr = ""
    """Text to add to the system prompt."""
    prompt_version: Annotated[PromptVersion, NUMBER_AS_NAME] = "2"
    """The built-in prompts: 2, `compact` for small models, or 1 to finish an old run. Their wording never changes."""

    @property
    def statement_kinds(self) -> tuple[str, ...]:
        if not self.statements:
            return ()
        exact = ("cost", "score") if self.share_costs else ()  # A score reveals the cost: it is 11 minus it.
        return ("ask", "propose", "available", *exact, "confirm", "move")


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
ENV_SETTINGS = ("scenarios", *EnvSettings.model_fields, *GeneratorSettings.model_fields)
TEXT_ENV_SETTINGS = ("labels", "nosy", *TextSettings.model_fields, *ENV_SETTINGS)


def read_options(options: Mapping[str, Any] | None, obeyed: Collection[str] = ("scenario",)) -> dict[str, Any]:
    """Return the options that are in `obeyed` and are not None.

    Another environment's option, or the name of a setting, is an error, since the caller expects it to take effect.
    Any other key is ignored, since wrappers and API checkers pass their own.
    """
    if not isinstance(options, Mapping | None):
        raise FieldError("options", f"should be a dict, got {brief(options)}")
    given = {name: value for name, value in (options or {}).items() if value is not None}
    for name in given:
        if name in TEXT_ENV_SETTINGS:
            raise FieldError(name, "is a setting, not an option of reset(); give it when you make the environment")
        if name in _TAKEN_BY and name not in obeyed:
            raise FieldError(name, f"is not an option of this environment's reset(); it is for {_TAKEN_BY[name]}")
    return {name: given[name] for name in obeyed if name in given}
