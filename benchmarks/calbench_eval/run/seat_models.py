"""The language model in each seat. Its files are read once, so an edit cannot change a run that is under way."""

import warnings
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from calbench_agents import Llm
from calbench_agents.llm.model import Model
from calbench_agents.llm.settings import check_settings
from calbench_agents.loading.teams import Roster, Team
from calbench_env import InputError, Scenario
from calbench_env.errors import FieldError
from calbench_env.metrics.score import Weights


class SeatModels:
    """`defaults` fill in the settings that a model is not given."""

    def __init__(
        self,
        roster: Roster,
        largest: Scenario,
        defaults: Mapping[str, Any],
        weights: Weights,
        used_elsewhere: Collection[str] = (),
    ) -> None:
        self._originals = {name: policy for name, policy in roster.samples.items() if isinstance(policy, Llm)}
        if defaults:
            check_settings(defaults)
            if not self._originals and (unused := [name for name in defaults if name not in used_elsewhere]):
                raise FieldError(unused[0], "is for language models, and no team has one, such as llm:MODEL")
        for policy in self._originals.values():
            policy.fill_in(defaults, weights)
        self.models = {team: self._models_of(team, largest) for team in roster.teams}
        """For each team, the model in each seat that has one."""
        for warning in dict.fromkeys(self._warnings(largest, defaults)):
            warnings.warn(warning, stacklevel=2)

    def names(self) -> dict[Team, dict[int, str]]:
        return {team: {seat: model.settings.model for seat, model in own.items()} for team, own in self.models.items()}

    def prompt_versions(self) -> dict[Team, dict[int, str]]:
        return {
            team: {seat: model.settings.prompt_version for seat, model in own.items()}
            for team, own in self.models.items()
            if own
        }

    def distinct_models(self) -> list[Model]:
        return list(dict.fromkeys(model for seats in self.models.values() for model in seats.values()))

    def identity(self) -> dict[str, Any] | None:
        return {
            team.spec: {str(seat): model.identity() for seat, model in seats.items()}
            for team, seats in self.models.items()
            if seats
        } or None

    def _models_of(self, team: Team, scenario: Scenario) -> dict[int, Model]:
        seats = enumerate(team.seats(scenario))
        try:
            return {seat: self._originals[name].model_for(seat) for seat, name in seats if name in self._originals}
        except InputError as error:
            raise FieldError("team", f"{team.spec}: {error}") from None

    def _warnings(self, scenario: Scenario, defaults: Mapping[str, Any]) -> Iterator[str]:
        """Warnings about settings that are valid but probably unintended."""
        for name, policy in self._originals.items():
            seats = {seat for team in self.models for seat, given in enumerate(team.seats(scenario)) if given == name}
            for seat in sorted(policy.seats.keys() - seats):
                yield f"{name} does not play seat {seat}, so its table seats.{seat} is not used"
            for own in map(policy.own_settings, seats):
                for setting, value in defaults.items():
                    if own.get(setting, value) != value:
                        yield f"{name} has its own {setting}, and keeps it"
        for team, models in self.models.items():
            if len(models) < scenario.num_agents and not all(model.settings.statements for model in models.values()):
                yield f"{team.spec} has a model with statements off, and built-in policies can misread its text"
