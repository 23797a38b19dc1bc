"""The settings of the scenario generator."""

from typing import Annotated, Any, Self, TypeVar

import numpy as np
from pydantic import BeforeValidator, Field, field_validator, model_validator

from calbench_env.errors import FieldError, suggest
from calbench_env.io.validation import Natural, Price, Settings, whole_number
from calbench_env.limits import MAX_AGENTS, MAX_MEETINGS, MAX_SLOTS

COST_MIXES = {"uniform": (1,), "varied": (1, 100, 1000)}

_T = TypeVar("_T")


def _as_tuple(value: object) -> object:
    return tuple(value) if isinstance(value, list | tuple | np.ndarray) and np.ndim(value) else (value,)


_Density = Annotated[float, Field(ge=0, le=1, strict=True)]
_Size = Annotated[int, *whole_number(1, MAX_AGENTS)]
_ONE_OR_MORE = (Field(min_length=1), BeforeValidator(_as_tuple))


class GeneratorSettings(Settings):
    """The settings of the scenario generator. A tuple field also accepts a single value."""

    num_agents: _Size = 5
    num_slots: Annotated[int, *whole_number(1, MAX_SLOTS)] = 16
    num_meetings: Annotated[int, *whole_number(1, MAX_MEETINGS)] = 5
    meeting_size: Annotated[tuple[_Size, ...], *_ONE_OR_MORE] | None = None
    """One size, or (minimum, maximum). The default is 3, or all the agents if there are fewer."""
    density: Annotated[tuple[_Density, ...], *_ONE_OR_MORE] = (0.8,)
    """The fraction of slots that hold an errand: one value for all agents, or one for each."""
    density_choices: Annotated[tuple[_Density, ...], *_ONE_OR_MORE] | None = None
    """An alternative to `density`: each agent in each scenario draws its density from these values."""
    costs: Annotated[tuple[Price, ...], *_ONE_OR_MORE] = COST_MIXES["varied"]
    """The errand costs, mixed evenly in each calendar: "uniform", "varied", or a list of costs."""
    blocked: Annotated[tuple[Natural, ...], *_ONE_OR_MORE] = (0,)
    """How many of a calendar's errands are blocked: one number for all, or one for each agent."""
    prior_meetings: Annotated[int, *whole_number(0, MAX_MEETINGS)] = 0
    """How many meetings are on the calendars from the start."""
    meeting_cost: Price = 1
    """What each participant pays when a meeting moves."""

    @field_validator("costs", mode="before")
    @classmethod
    def _named_costs(cls, value: Any) -> Any:
        if isinstance(value, str) and value not in COST_MIXES:
            raise FieldError("", f"unknown mix {value!r}; {suggest(value, COST_MIXES)} (or list the costs)")
        return COST_MIXES[value] if isinstance(value, str) else value

    @property
    def sizes(self) -> tuple[int, int]:
        """The minimum and maximum number of participants in a meeting."""
        sizes = self.meeting_size or (min(3, self.num_agents),)
        return sizes[0], sizes[-1]

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        # These checks assume the worst draw, so that settings that pass work with every seed.
        agents, (least, most) = self.num_agents, self.sizes
        if len(self.meeting_size or ()) > 2 or least > most:
            raise FieldError("meeting_size", "should be one size, or the minimum and then the maximum")
        if most > agents:
            raise FieldError("meeting_size", f"a meeting of {most} needs more than {agents} agents")
        if self.density_choices and "density" in self.model_fields_set:
            raise FieldError("density_choices", "cannot be combined with a density")
        for name in ("density", "blocked"):
            if (given := len(getattr(self, name))) not in (1, agents):
                raise FieldError(name, f"has {given} values; give one, or one for each of the {agents} agents")

        meetings = self.num_meetings + self.prior_meetings
        if meetings > (room := self.num_slots * (agents // most)):
            problem = f"{self.num_slots} slots and {agents} agents have room for {room} meetings of {most}"
            raise FieldError("num_meetings", f"{problem}, not {meetings}")

        attended = -(-meetings * most // agents)
        for agent in range(agents):
            density = min(self.density_choices or (for_agent(self.density, agent),))
            errands = min(round(self.num_slots * density), self.num_slots - attended)
            spare = max(0, errands - min(attended, self.num_meetings))
            if for_agent(self.blocked, agent) > spare:
                problem = f"at density {density} only {spare} errands are certain to be outside the hidden schedule"
                raise FieldError("blocked", f"{problem}, so {for_agent(self.blocked, agent)} cannot be blocked")
        return self


def for_agent(values: tuple[_T, ...], agent: int) -> _T:
    """Look up an agent's value in a setting that holds one value for all agents, or one for each."""
    return values[agent % len(values)]
