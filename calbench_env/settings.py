"""The settings of the environment, other than those of its scenarios."""

from typing import Annotated, Literal, Self

from pydantic import Field, StrictBool, model_validator

from calbench_env.errors import FieldError
from calbench_env.io.validation import Count, Natural, Settings
from calbench_env.metrics.score import Weights
from calbench_env.oracle import DEFAULT_SECONDS
from calbench_env.rules.game import Rules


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
