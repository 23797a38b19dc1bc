"""Settings for what a text seat's prompt contains and what its messages may contain."""

from pathlib import Path
from typing import Literal, get_args

from pydantic import StrictStr, ValidatorFunctionWrapHandler, field_validator

from calbench_env.io.validation import Settings

Channel = Literal["dm", "participant_groupchat", "all_groupchat"]
CHANNELS: tuple[Channel, ...] = get_args(Channel)
PromptVersion = Literal["1", "2", "compact"]
PROMPT_VERSIONS: tuple[PromptVersion, ...] = get_args(PromptVersion)


class TextSettings(Settings):
    """The settings of a seat that plays in words. Scripted and learned seats ignore them."""

    channels: tuple[Channel, ...] = CHANNELS
    """Where a message may go: any of `dm`, `participant_groupchat` and `all_groupchat`."""
    statements: bool = True
    """Whether a message may carry typed statements. If not, built-in policies rely on the offline reader."""
    share_costs: bool = True
    """If False, the prompt forbids exact costs, and `cost` and `score` statements are refused."""
    prompts: Path | None = None
    """A folder whose `system.jinja`, `turn.jinja` or `nosy.jinja` takes the place of the built-in one."""
    instructions: StrictStr = ""
    """Text to add to the system prompt."""
    prompt_version: PromptVersion = "2"
    """The built-in prompts: 2, `compact` for small models, or 1 to finish an old run. Their wording never changes."""

    @field_validator("channels", mode="wrap")
    @classmethod
    def _in_order(cls, value: object, validate: ValidatorFunctionWrapHandler) -> tuple[Channel, ...]:
        chosen = validate(value.replace(",", " ").split() if isinstance(value, str) else value)
        return tuple(channel for channel in CHANNELS if channel in chosen)

    @field_validator("prompt_version", mode="before")
    @classmethod
    def _as_name(cls, version: object) -> object:
        return str(version) if type(version) is int else version

    @property
    def statement_kinds(self) -> tuple[str, ...]:
        if not self.statements:
            return ()
        exact = ("cost", "score") if self.share_costs else ()  # A score reveals the cost: it is 11 minus it.
        return ("ask", "propose", "available", *exact, "confirm", "move")
