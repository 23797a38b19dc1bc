"""The actor and the critic for whole turns, and trained actors as policies."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from calbench_agents import Learned
from calbench_agents.learned.network import NetworkSettings
from calbench_agents.learned.turn_network import ROLES, TrainedOn, TurnNetwork, Vocabulary, input_sizes
from calbench_agents.learned.weights import parse_network, read_weights
from calbench_env import InputError
from calbench_env.encoding.layout import Floats
from calbench_env.io.files import StrPath
from calbench_training.recipe import Recipe, generator_settings

ActorClass = Callable[[int, int, int, NetworkSettings], nn.Module]


class TurnActor(nn.Module):
    """The PyTorch version of `TurnNetwork`. A user's own actor takes the same arguments and gives the same shape."""

    def __init__(self, slot_features: int, context_features: int, outputs: int, size: NetworkSettings) -> None:
        super().__init__()
        width = size.slot_width
        self.slot, self.context = nn.Linear(slot_features, width, bias=False), nn.Linear(context_features, width)
        self.own = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(size.blocks))
        self.pooled = nn.ModuleList(nn.Linear(2 * width + context_features, width) for _ in range(size.blocks))
        self.head = nn.Linear(width, outputs)
        with torch.no_grad():
            # Its first messages must depend on its calendar, or no listener could learn from them.
            self.head.weight *= 2
            self.head.bias.fill_(-torch.tensor(float(outputs)).log())  # At first it says little.

    def forward(self, slots: Tensor, context: Tensor) -> Tensor:
        """From (batch, slots, features) and (batch, features) to logits (batch, slots, outputs)."""
        hidden = (self.slot(slots.transpose(0, 1)) + self.context(context)).relu_()  # Pooling is fastest over axis 0.
        for own, pooled in zip(self.own, self.pooled, strict=True):
            hidden = hidden + (own(hidden) + pooled(torch.cat([hidden.mean(0), hidden.amax(0), context], 1))).relu_()
        logits: Tensor = self.head(hidden).transpose(0, 1)
        return logits


class TurnCritic(nn.Module):
    def __init__(self, slot_features: int, context_features: int, size: NetworkSettings) -> None:
        super().__init__()
        width, top = size.slot_width, size.context_width
        self.slot, self.context = nn.Linear(slot_features, width, bias=False), nn.Linear(context_features, width)
        self.own = nn.Linear(width, width)
        self.head = nn.Sequential(nn.Linear(2 * width + context_features, top), nn.ReLU(), nn.Linear(top, 1))

    def forward(self, slots: Tensor, context: Tensor) -> Tensor:
        hidden = self.own((self.slot(slots.transpose(0, 1)) + self.context(context)).relu_()).relu_()
        values: Tensor = self.head(torch.cat([hidden.mean(0), hidden.amax(0), context], 1))
        return values


def talk_logits(outputs: Tensor, vocabulary: Vocabulary) -> Tensor:
    """(options, batch, roles, rows): a row for each slot and, if the network asks, a last one for that."""
    kinds = len(vocabulary.options) - 1
    logits = outputs[..., 1 : 1 + ROLES * kinds].unflatten(2, (ROLES, kinds)).permute(3, 0, 2, 1)
    if vocabulary.asks:
        ask = outputs[..., -ROLES:].mean(1)[None, ..., None]
        logits = torch.cat([logits, nn.functional.pad(ask, (0, 0, 0, 0, 0, 0, 0, kinds - 1), value=-1e4)], 3)
    return torch.cat([torch.zeros_like(logits[:1]), logits])


def schedule_logits(outputs: Tensor, closed: Tensor) -> Tensor:
    """(batch, slots). A slot that cannot be cleared is never drawn, unless none can be."""
    return outputs[..., 0] - 1e4 * closed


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
