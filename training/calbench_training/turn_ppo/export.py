"""Trained actors as policies."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import nn

from calbench_agents import Learned
from calbench_agents.learned.files import parse_network
from calbench_agents.learned.network import NetworkSettings
from calbench_agents.learned.turn_inputs import input_sizes
from calbench_agents.learned.turn_network import TrainedOn, TurnNetwork
from calbench_agents.learned.weights_cache import read_weights
from calbench_env import InputError
from calbench_env.encoding.layout import Floats
from calbench_env.io.files import StrPath
from calbench_training.recipe import Recipe, generator_settings
from calbench_training.turn_ppo.networks import TurnActor

ActorClass = Callable[[int, int, int, NetworkSettings], nn.Module]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _OwnNetwork(TurnNetwork):
    """A user's actor, which has no NumPy version."""

    module: nn.Module

    def outputs(self, slots: Floats, context: Floats) -> Floats:
        with torch.no_grad():
            logits: Floats = self.module(torch.tensor(slots[None]), torch.tensor(context[None]))[0].numpy()
        return logits


def export(actor: nn.Module, recipe: Recipe, size: NetworkSettings, stage_slots: int | None) -> TurnNetwork:
    """A copy of the actor that plays single games. `stage_slots` is the curriculum's size, until that has ended."""
    games = [generator_settings(variant.env) for variant in recipe.variants(recipe.ppo)]
    slots, sizes = [game.num_slots for game in games], [size for game in games for size in game.sizes]
    if stage_slots is not None:
        slots = [min(stage_slots, each) for each in slots]
    trained = TrainedOn(slots=(min(slots), max(slots)), meeting_size=(min(sizes), max(sizes)))
    arrays = {name: tensor.cpu().numpy().copy() for name, tensor in actor.state_dict().items()}
    if type(actor) is TurnActor:
        return TurnNetwork(recipe.vocabulary, trained, size=size, arrays=arrays)
    module = deepcopy(actor).cpu().eval()
    return _OwnNetwork(recipe.vocabulary, trained, type(actor).__qualname__, size=size, arrays=arrays, module=module)


def load_policy(path: StrPath, actor: ActorClass) -> Learned:
    """The policy in a training folder or weights file that was trained with `train(..., actor=actor)`."""
    stored = parse_network(read_weights(path), own_actor=True)
    if not isinstance(stored, TurnNetwork):
        raise InputError("the weights are for integer actions, not for whole turns")
    module = actor(*input_sizes(stored.vocabulary), stored.vocabulary.num_outputs, stored.size).eval()
    try:
        module.load_state_dict({name: torch.tensor(array) for name, array in stored.arrays.items()})
    except RuntimeError:
        problem = f"the weights are of {stored.actor or 'TurnActor'}, and do not fit this actor"
        raise InputError(f"{path}: {problem}") from None
    return Learned(_OwnNetwork(**vars(stored), module=module))
