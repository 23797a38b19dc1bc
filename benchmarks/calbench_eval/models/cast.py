"""Which model sits where. Settings and prompts are read once, so an edit cannot change a run that is under way."""

import warnings
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

from calbench_agents import Llm, Policy, make_policy
from calbench_agents.llm.model import Model
from calbench_agents.llm.settings import ModelSettings
from calbench_env import InputError, Scenario
from calbench_env.errors import FieldError
from calbench_eval.teams import Team


class Cast:
    """`tried` has one of each policy that the teams name. `defaults` are for settings that a model is not given."""

    def __init__(
        self, teams: Sequence[Team], tried: Mapping[str, Policy], largest: Scenario, defaults: Mapping[str, Any]
    ) -> None:
        self._originals = {name: policy for name, policy in tried.items() if isinstance(policy, Llm)}
        if defaults:
            ModelSettings(**{"model": "any", **defaults})
            if not self._originals:
                raise FieldError(next(iter(defaults)), "is for language models, and no team has one, such as llm:MODEL")
        for policy in self._originals.values():
            policy.fill_in(defaults)
        self.models = {team: self._models_of(team, largest, defaults) for team in teams}
        """For each team, the model in each seat that has one."""

    def policies(self, team: Team, scenario: Scenario) -> list[Policy]:
        """New ones, for one game."""
        originals = self._originals
        return [deepcopy(originals[name]) if name in originals else make_policy(name) for name in team.seats(scenario)]

    def distinct_models(self) -> list[Model]:
        return list(dict.fromkeys(model for seats in self.models.values() for model in seats.values()))

    def identity(self) -> dict[str, Any] | None:
        return {
            team.spec: {str(seat): model.identity() for seat, model in seats.items()}
            for team, seats in self.models.items()
            if seats
        } or None

    def _models_of(self, team: Team, scenario: Scenario, defaults: Mapping[str, Any]) -> dict[int, Model]:
        models, overruled = {}, dict[tuple[str, str], None]()
        for seat, name in enumerate(team.seats(scenario)):
            if policy := self._originals.get(name):
                try:
                    models[seat] = policy.model_for(seat)
                except FieldError:
                    raise
                except InputError as error:
                    raise FieldError("team", str(error)) from None
                own = policy.own_settings(seat)
                overruled |= {(name, key): None for key, value in defaults.items() if own.get(key, value) != value}
        for name, key in overruled:
            warnings.warn(f"{name} has its own {key}, and keeps it", stacklevel=2)
        return models
