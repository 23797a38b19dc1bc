"""Settings for what a text seat's prompt contains and what its messages may contain."""

from pathlib import Path
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, StrictStr

from calbench_env.io.validation import Settings

Channel = Literal["dm", "participant_groupchat", "all_groupchat"]
CHANNELS: tuple[Channel, ...] = get_args(Channel)
PromptVersion = Literal["1", "2", "compact"]
PROMPT_VERSIONS: tuple[PromptVersion, ...] = get_args(PromptVersion)
FIRST_PROMPTS, _, COMPACT = PROMPT_VERSIONS


def _as_name(version: object) -> object:
    return str(version) if type(version) is int else version


def _split(value: object) -> object:
    return [name.strip() for name in value.split(",") if name.strip()] if isinstance(value, str) else value


def _in_order(chosen: tuple[Channel, ...]) -> tuple[Channel, ...]:
    return tuple(channel for channel in CHANNELS if channel in chosen)


class TextSettings(Settings):
    channels: Annotated[tuple[Channel, ...], BeforeValidator(_split), AfterValidator(_in_order)] = CHANNELS
    statements: bool = True
    """Whether a message may carry typed statements. If not, built-in policies rely on the offline reader."""
    share_costs: bool = True
    """If False, the prompt forbids exact costs, and `cost` and `score` statements are refused."""
    prompts: Path | None = None
    """A folder of templates that take the place of the built-in ones."""
    instructions: StrictStr = ""
    """Added to the system prompt."""
    prompt_version: Annotated[PromptVersion, BeforeValidator(_as_name)] = FIRST_PROMPTS
    """Which built-in templates to use. A released version never changes its wording."""

    @property
    def statement_kinds(self) -> tuple[str, ...]:
        if not self.statements:
            return ()
        exact = ("cost", "score") if self.share_costs else ()  # A score reveals the cost: it is 11 minus it.
        return ("ask", "propose", "available", *exact, "confirm", "move")
