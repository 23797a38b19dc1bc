"""The language model in each seat. Its files are read once, so an edit cannot change a run that is under way."""

import warnings
from collections.abc import Collection, Mapping
from importlib.resources import files
from typing import Any

from calbench_agents import Llm
from calbench_agents.llm.policy import Model
from calbench_agents.llm.settings import OPENAI_URL, check_settings, without_secrets
from calbench_agents.loading.teams import Roster, Team
from calbench_env import Scenario
from calbench_env.errors import FieldError, errors_of
from calbench_env.io.files import digest
from calbench_env.metrics.score import Weights
from calbench_env.text.prompts import built_in_source
from calbench_env.upgrade import lacks_prompt_versions
from calbench_eval.llm_calls.judge import SHARED_SETTINGS
from calbench_eval.results.folder import Manifest


class SeatModels:
    """`defaults` fill in the settings that a model is not given."""

    def __init__(
        self, roster: Roster, largest: Scenario, defaults: Mapping[str, Any], weights: Weights, has_judge: bool = False
    ) -> None:
        self._originals = {name: policy for name, policy in roster.samples.items() if isinstance(policy, Llm)}
        if defaults:
            check_settings(defaults)
            unused = [name for name in defaults if not (has_judge and name in SHARED_SETTINGS)]
            if unused and not self._originals:
                raise FieldError(unused[0], "is for language models, and no team has one, such as llm:MODEL")
        self._seats = {team: team.seats(largest) for team in roster.teams}
        self._defaults, self._weights = defaults, weights
        self.models = self._load(defaults)
        """For each team, the model in each seat that has one."""
        for name, policy in self._originals.items():
            for own in (policy.shared, *policy.seats.values()):
                if kept := [setting for setting, value in defaults.items() if own.get(setting, value) != value]:
                    warnings.warn(f"{name} has its own {kept[0]}, and keeps it", stacklevel=2)
            played = {seat for names in self._seats.values() for seat, given in enumerate(names) if given == name}
            for seat in sorted(policy.seats.keys() - played):
                warnings.warn(f"{name} does not play seat {seat}, so its table seats.{seat} is not used", stacklevel=2)
        for team, models in self.models.items():
            if len(models) < largest.num_agents and not all(model.settings.statements for model in models.values()):
                problem = "has a model with statements off, and built-in policies can misread its text"
                warnings.warn(f"{team.spec} {problem}", stacklevel=2)

    def setting(self, name: str) -> dict[Team, dict[int, str]]:
        """One setting of each model in `models`."""
        teams = self.models.items()
        return {team: {seat: getattr(model.settings, name) for seat, model in own.items()} for team, own in teams}

    def distinct_models(self) -> list[Model]:
        return list(dict.fromkeys(model for seats in self.models.values() for model in seats.values()))

    def identity(self, stored: Manifest | None, moved_from: Collection[str]) -> dict[str, Any] | None:
        """The entry `models` of run.json. It equals that of `stored` if these models may resume that run."""
        earlier, unversioned = (stored or {}).get("models") or {}, lacks_prompt_versions(stored or {})

        def describe(team: Team, seat: int) -> dict[str, Any]:
            model = self.models[team][seat]
            now, then = model.identity(), dict(earlier.get(team.spec, {}).get(str(seat), {}))
            if unversioned and (now["prompt_version"] == "1" or not _has_own_version(model)):
                del now["prompt_version"]
            if then and then.get("base_url", OPENAI_URL) in moved_from:
                now.pop("base_url", None)
                now |= {name: url for name, url in then.items() if name == "base_url"}
            # Release 0.1 stored the secrets in `extra_body`, and left out `config`.
            return then if without_secrets(then) in (now, now | model.config) else now | model.config

        teams = {team.spec: {str(seat): describe(team, seat) for seat in own} for team, own in self.models.items()}
        return {spec: seats for spec, seats in teams.items() if seats} or None

    def resume(self, stored: Manifest) -> None:
        """A run that began when version 1 of the prompts was the default goes on with that default."""
        if lacks_prompt_versions(stored) and not all(map(_has_own_version, self.distinct_models())):
            self.models = self._load({**self._defaults, "prompt_version": "1"})
            advice = "for a new run with version 2, give --prompt-version 2 and no earlier run's folder"
            warnings.warn(f"this run began with version 1 of the prompts, and keeps it; {advice}", stacklevel=2)

    def prompts_digest(self) -> str:
        """A digest of the labels and the built-in templates in use. If it changes, a run makes no new call."""
        versions = sorted({model.settings.prompt_version for model in self.distinct_models()})
        names = ("nosy.jinja", "system.jinja", "turn.jinja")
        texts = [built_in_source(version, name) for version in versions for name in names]
        texts.append(files("calbench_env.labels").joinpath("bank.toml").read_text(encoding="utf-8"))
        return digest(text.encode() for text in texts)

    def _load(self, defaults: Mapping[str, Any]) -> dict[Team, dict[int, Model]]:
        for policy in self._originals.values():
            policy.fill_in(defaults, self._weights)
        llms = self._originals
        with errors_of("team"):
            return {
                team: {seat: llms[name].model_for(seat) for seat, name in enumerate(names) if name in llms}
                for team, names in self._seats.items()
            }


def _has_own_version(model: Model) -> bool:
    return "prompt_version" in model.settings.model_fields_set
