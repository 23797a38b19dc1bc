"""The settings of the environment, other than those of its scenarios."""

from typing import Annotated, Literal

from pydantic import Field, StrictBool

from calbench_env.io.validation import Count, Natural, Settings
from calbench_env.metrics.score import Weights
from calbench_env.oracle import DEFAULT_SECONDS
from calbench_env.rules.game import Rules


class GameSettings(Settings):
    """All that decides a game's figures, given its scenario and turns. A trace stores these."""

    max_sweeps: Count = Rules().max_sweeps
    max_retries: Natural = Rules().max_retries
    weights: Weights = Weights()
    oracle_seconds: Annotated[float, Field(ge=0)] = DEFAULT_SECONDS

    @property
    def rules(self) -> Rules:
        return Rules(self.max_sweeps, self.max_retries)


class EnvSettings(GameSettings):
    reward_mode: Literal["team", "individual"] = "team"
    reward_timing: Literal["dense", "final"] = "dense"
    """"final" pays the whole score on the last step, which saves solving the oracle after every round."""
    strict: StrictBool = False
    """Whether a masked-out action raises. By default it ends the turn, since API checkers ignore masks."""
    render_mode: Literal["ansi", "human", "rgb_array"] | None = None
