"""The identity of a training run, which must match to resume: the recipe, and the policies and weights it names."""

from pathlib import Path
from typing import Any

from calbench_agents import Emergent, Learned
from calbench_agents.learned.turn_network import TurnNetwork
from calbench_agents.loading.digests import policy_digest
from calbench_agents.loading.specs import resolve
from calbench_agents.loading.teams import Team
from calbench_env.errors import FieldError, InputError
from calbench_env.io.hashing import digest
from calbench_env.io.json_files import to_line
from calbench_env.version import ENV_VERSION
from calbench_training.episodes import teammate_makers
from calbench_training.imitation.demonstrations import teacher_makers
from calbench_training.recipe import Recipe

_SHIPPED = {"learned": Learned, "emergent": Emergent}


def starting_policy(recipe: Recipe) -> Learned | None:
    if (spec := recipe.start_from) is None:
        return None
    try:
        policy = _SHIPPED[spec]() if spec in _SHIPPED else Learned.from_spec(spec.removeprefix("learned:"))
        network = policy.network
        if isinstance(network, TurnNetwork) != (recipe.turns is not None):
            raise InputError("the weights and the recipe must both be for whole turns, or both for integer actions")
        if isinstance(network, TurnNetwork) and network.vocabulary != recipe.vocabulary:
            raise InputError(f"the weights have other settings than the recipe: {network.vocabulary}")
        policy.check_game_size(*recipe.shape)
    except InputError as error:
        raise FieldError("start_from", str(error)) from None
    return policy


def identify(recipe: Recipe, start: Learned | None, actor: object = None) -> dict[str, Any]:
    """Return the run's identity. This also loads each policy, so that a bad SPEC fails before training starts."""
    resolve.cache_clear()  # A policy's file may have been edited since this process last ran it.
    if recipe.imitation.teacher is not None:
        teacher_makers(recipe)
    teammates = {"teammates": recipe.teammates}
    for name, stage in (("imitation", recipe.imitation), ("ppo", recipe.ppo)):
        teammates |= {f"{name}.mix[{index}].teammates": variant.teammates for index, variant in enumerate(stage.mix)}
    for field, spec in teammates.items():
        teammate_makers(spec, recipe.shape, field)

    specs = filter(None, [recipe.imitation.teacher, *teammates.values()])
    policies = dict.fromkeys(resolve(name) for spec in specs for name in Team(spec).names)
    code = {each.spec: found for each in policies if (found := policy_digest(each, each.make()))}
    digests: dict[str, Any] = {"policy_code": code, "starting_weights": start and start.fingerprint()}
    digests["actor"] = actor and getattr(actor, "__qualname__", type(actor).__qualname__)
    settings = {key: value for key, value in recipe.stored().items() if key != "version"}
    return {"env_version": ENV_VERSION} | settings | {key: value for key, value in digests.items() if value}


def default_folder(identity: dict[str, Any]) -> Path:
    """Name the folder after the identity, so that the same run resumes and any other starts afresh."""
    return Path("runs") / f"train-{digest([to_line(identity)])[:10]}"
