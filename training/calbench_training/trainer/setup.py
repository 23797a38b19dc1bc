"""What a run needs before it starts: its starting weights, its identity, a device and a learner."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import torch

from calbench_agents import Emergent, Learned
from calbench_agents.learned.turn_network import TurnNetwork
from calbench_agents.loading.digests import policy_digest
from calbench_agents.loading.specs import resolve
from calbench_agents.loading.teams import Team
from calbench_env import InputError
from calbench_env.errors import FieldError, brief, require_integer
from calbench_env.version import ENV_VERSION
from calbench_training.episodes import teammate_makers
from calbench_training.imitation import teacher_makers
from calbench_training.ray_instance import LOCAL, connected_ray, require_rllib
from calbench_training.recipe import Recipe
from calbench_training.sb3.learner import Sb3Learner
from calbench_training.turn_ppo.learner import TurnLearner
from calbench_training.turn_ppo.networks import ActorClass, TurnActor

if TYPE_CHECKING:
    from calbench_training.rllib import RllibLearner

Learner: TypeAlias = "Sb3Learner | TurnLearner | RllibLearner"
"""All three have `policy`, a module with every trainable parameter, and `actors`: one for each seat, or one for all.

`stopped` says that a callback cut the last rollout short, and `shortfall` how the curriculum has not yet ended.
"""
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


@contextmanager
def torch_on(name: str, threads: int | None) -> Iterator[torch.device]:
    """Yield a device, and set PyTorch's thread count for the block. A run can resume with others of both."""
    if not re.fullmatch(r"cpu|cuda(:\d+)?", str(name)):
        raise FieldError("device", f"should be cpu, cuda or cuda:N, got {brief(name)}")
    device, before = torch.device(name), torch.get_num_threads()
    # Stable-Baselines3 would silently fall back to the CPU if the GPU is missing.
    if device.type == "cuda" and (device.index or 0) >= (found := torch.cuda.device_count()):
        raise FieldError("device", f"{name} is unavailable: PyTorch {torch.__version__} finds {found} CUDA device(s)")
    torch.set_num_threads(before if threads is None else require_integer("threads", threads, 1))
    try:
        yield device
    finally:
        torch.set_num_threads(before)


@contextmanager
def learner_class_for(
    recipe: Recipe, ray_address: str | None, actor: ActorClass | None = None
) -> Iterator[Callable[..., Learner]]:
    if recipe.rllib is None:
        if ray_address is not None:
            raise FieldError("ray", "is for a recipe with the table rllib, such as the built-in one of that name")
        yield Sb3Learner if recipe.turns is None else partial(TurnLearner, actor_class=actor or TurnActor)
        return
    require_rllib()
    # With fewer CPUs than runners, RLlib would wait for the missing CPUs for ever.
    with connected_ray(LOCAL if ray_address is None else ray_address, cpus=max(1, recipe.rllib.runners), echo=False):
        from calbench_training.rllib import RllibLearner

        yield RllibLearner
