"""Trained actors as policies."""

from collections.abc import Callable
from copy import deepcopy

import torch
from torch import nn

from calbench_agents import Learned
from calbench_agents.learned.files import parse_turn_network
from calbench_agents.learned.network import NetworkSettings
from calbench_agents.learned.turns.inputs import input_sizes
from calbench_agents.learned.turns.network import TrainedOn, TurnNetwork
from calbench_agents.learned.weights_cache import read_weights
from calbench_env import InputError
from calbench_env.encoding.layout import Floats
from calbench_env.io.files import StrPath
from calbench_training.recipe import Recipe, generator_settings
from calbench_training.turns.networks import TurnActor

ActorClass = Callable[[int, int, int, NetworkSettings], nn.Module]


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
        return TurnNetwork(recipe.vocabulary, size, arrays, trained)
    network = _OwnNetwork(recipe.vocabulary, size, arrays, trained, type(actor).__qualname__)
    network.module = deepcopy(actor).cpu().eval()
    return network


def load_policy(path: StrPath, actor: ActorClass) -> Learned:
    """The policy in a training folder or weights file that was trained with `train(..., actor=actor)`."""
    stored = parse_turn_network(read_weights(path))
    network = _OwnNetwork(stored.vocabulary, stored.size, stored.arrays, stored.trained, stored.actor)
    network.sweeps = stored.sweeps
    network.module = actor(*input_sizes(stored.vocabulary), stored.vocabulary.num_outputs, stored.size).eval()
    try:
        network.module.load_state_dict({name: torch.tensor(array) for name, array in stored.arrays.items()})
    except RuntimeError:
        raise InputError(
            f"{path}: the weights are of {stored.actor or 'TurnActor'}, and do not fit this actor"
        ) from None
    return Learned(network)
