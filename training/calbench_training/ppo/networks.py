"""The actor, the critic, and the distribution of a turn's choices. `TurnNetwork` is the actor in NumPy."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from calbench_agents import Learned
from calbench_agents.learned import roles
from calbench_agents.learned.network import Kind, NetworkSettings, TrainedOn, TurnNetwork, Vocabulary, sweeps_of_recipe
from calbench_agents.learned.policy import pack_network, parse_network, read_weights
from calbench_agents.learned.roles import ASK, CONFIRM, CONTEXT_INPUTS, GATES_AT, ROLES, SLOT_INPUTS, STATEMENTS_AT
from calbench_env import InputError
from calbench_env.encoding.layout import Floats
from calbench_env.io.files import StrPath
from calbench_training.ppo.arrays import HIDDEN_INPUTS
from calbench_training.recipe import Recipe, generator_settings

ActorClass = Callable[[int, int, int, NetworkSettings], nn.Module]
_UNLIKELY = -3.0  # The logit of a choice that a trained network gains: about one in twenty.


class TurnActor(nn.Module):
    """A user's own actor takes the same arguments, and gives the same shape."""

    def __init__(self, slot_features: int, context_features: int, outputs: int, size: NetworkSettings) -> None:
        super().__init__()
        width = size.slot_width
        self.slot, self.context = nn.Linear(slot_features, width, bias=False), nn.Linear(context_features, width)
        self.own = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(size.blocks))
        self.pooled = nn.ModuleList(nn.Linear(2 * width + context_features, width) for _ in range(size.blocks))
        self.head = nn.Linear(width, outputs)
        with torch.no_grad():
            self.slot.weight *= 2  # Its first messages must depend on its calendar, or no listener could learn.
            self.head.weight[GATES_AT:STATEMENTS_AT] *= 0.1
            self.head.bias.fill_(-1)

    def forward(self, slots: Tensor, context: Tensor) -> Tensor:
        """From (batch, slots, features) and (batch, features) to logits (batch, slots, outputs)."""
        hidden = (self.slot(slots.transpose(0, 1)) + self.context(context)).relu_()  # Pooling is fastest over axis 0.
        for own, pooled in zip(self.own, self.pooled, strict=True):
            hidden = hidden + (own(hidden) + pooled(torch.cat([hidden.mean(0), hidden.amax(0), context], 1))).relu_()
        return cast(Tensor, self.head(hidden).transpose(0, 1))


class SeatActors(nn.ModuleList):
    """An actor for each seat. In a larger game they repeat."""


class TurnCritic(nn.Module):
    def __init__(self, size: NetworkSettings) -> None:
        super().__init__()
        width, top = size.slot_width, size.context_width
        self.slot = nn.Linear(SLOT_INPUTS + HIDDEN_INPUTS, width, bias=False)
        self.context = nn.Linear(CONTEXT_INPUTS, width)
        first = nn.Linear(2 * width + CONTEXT_INPUTS, top)
        self.head = nn.Sequential(first, nn.ReLU(), nn.Linear(top, top), nn.ReLU(), nn.Linear(top, 1))

    def forward(self, inputs: Tensor, hidden: Tensor) -> Tensor:
        slots, context = split_inputs(inputs)
        slots = torch.cat([slots.transpose(0, 1), hidden.transpose(0, 1)], 2)
        slots = (self.slot(slots) + self.context(context)).relu_()
        return cast(Tensor, 0.3 * self.head(torch.cat([slots.mean(0), slots.amax(0), context], 1))[:, 0])


def new_actor(actor: ActorClass, vocabulary: Vocabulary, size: NetworkSettings) -> nn.Module:
    return actor(SLOT_INPUTS, CONTEXT_INPUTS, vocabulary.num_outputs, size)


def split_inputs(inputs: Tensor) -> tuple[Tensor, Tensor]:
    """From a batch of flat inputs to the slots' and the context's."""
    return inputs[:, CONTEXT_INPUTS:].unflatten(1, (-1, SLOT_INPUTS)), inputs[:, :CONTEXT_INPUTS]


def logits_of(actor: nn.Module, inputs: Tensor, vocabulary: Vocabulary, seats: Tensor | None = None) -> Tensor:
    """(batch, slots, outputs), with closed slots and repeated statements ruled out. `SeatActors` need `seats`."""
    if isinstance(actor, SeatActors) and seats is not None:
        owners = seats.to(inputs.device) % len(actor)
        parts = [logits_of(actor[seat], inputs[owners == seat], vocabulary) for seat in owners.unique().tolist()]
        return torch.cat(parts)[owners.argsort(stable=True).argsort()]
    slots, context = split_inputs(inputs)
    slots = slots.transpose(0, 1).contiguous()
    barred = (slots.flatten(0, 1) @ torch.tensor(vocabulary.barring, device=inputs.device)).floor_()
    logits: Tensor = actor(slots.transpose(0, 1), context).transpose(0, 1)
    return logits.add(barred.view(logits.shape), alpha=-1e4).transpose(0, 1)


class Choices(NamedTuple):
    """A batch of choices, as `choose` writes them."""

    picked: Tensor  # (batch,)
    gates: Tensor  # (batch, gates)
    said: Tensor  # (batch, roles * slots)


class Distribution:
    """The log-probabilities of a batch of turns' choices. The batch is the last axis, which is the fastest order."""

    def __init__(self, logits: Tensor, listeners: Tensor) -> None:
        """`listeners` (batch, roles) counts who would hear each role's message. It is all zeros at a decision."""
        logits = logits.permute(2, 1, 0).contiguous()
        statements = logits[STATEMENTS_AT:].unflatten(0, ((len(logits) - STATEMENTS_AT) // ROLES, ROLES))
        self.picked = logits[0].log_softmax(0)  # (slots, batch)
        self.gates = logits[GATES_AT:STATEMENTS_AT].mean(1)  # (gates, batch), as logits
        statements = nn.functional.pad(statements, (0, 0, 0, 0, 0, 0, 1, 0))  # To say nothing has the logit 0.
        self.said = statements.log_softmax(0)  # (options, roles, slots, batch)
        self.heard = listeners.T > 0

    def log_prob(self, choices: Choices) -> Tensor:
        """That of the choices that have an effect. They may be of only the first turns of the batch."""
        (picks, matters, speaks), count = self._in_effect(choices), len(choices.picked)
        gates, said = self.gates[:, :count], choices.said.T.unflatten(0, (ROLES, -1))[None].long()
        of_gates = (nn.functional.logsigmoid(torch.where(choices.gates.T, gates, -gates)) * matters).sum(0)
        of_said = (self.said[..., :count].gather(0, said)[0].sum(1) * speaks).sum(0)
        return of_gates + of_said + self.picked[:, :count].gather(0, choices.picked[None])[0] * picks

    def entropies(self, choices: Choices) -> tuple[Tensor, Tensor]:
        """The entropies of the same choices: of those about slots, and of the gates."""
        (picks, matters, speaks), count = self._in_effect(choices), len(choices.picked)
        picked, gates, said = (each[..., :count] for each in (self.picked, self.gates, self.said))
        of_slots = -((said.exp() * said).sum((0, 2)) * speaks).sum(0) - (picked.exp() * picked).sum(0) * picks
        return of_slots, ((nn.functional.softplus(gates) - gates * gates.sigmoid()) * matters).sum(0)

    def _in_effect(self, choices: Choices) -> tuple[Tensor, Tensor, Tensor]:
        """Whether the picked slot, each gate, and each role's statements make any difference."""
        opened, heard = choices.gates.T, self.heard[:, : len(choices.picked)]
        return opened[CONFIRM:].any(0) | ~heard.any(0), torch.cat([heard, opened[:ASK], heard]), opened[:ASK]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _OwnActor(TurnNetwork):
    """A user's actor, which has no NumPy version."""

    module: nn.Module

    def outputs(self, slots: Floats, context: Floats) -> Floats:
        with torch.no_grad():
            return cast(Floats, self.module(torch.tensor(slots[None]), torch.tensor(context[None]))[0].numpy())


def export(actor: nn.Module, recipe: Recipe) -> TurnNetwork:
    """A copy of the actor that plays single games."""
    games = [generator_settings(variant.env) for variant in recipe.variants(recipe.ppo)]
    slots, sizes = [game.num_slots for game in games], [size for game in games for size in game.sizes]
    trained = TrainedOn(slots=(min(slots), max(slots)), meeting_size=(min(sizes), max(sizes)))
    arrays = {name: tensor.cpu().numpy().copy() for name, tensor in actor.state_dict().items()}
    if type(actor) is TurnActor:
        return TurnNetwork(recipe.vocabulary, trained, size=recipe.network, arrays=arrays)
    name, module = type(actor).__qualname__, deepcopy(actor).cpu().eval()
    return _OwnActor(recipe.vocabulary, trained, name, size=recipe.network, arrays=arrays, module=module)


def widened(network: TurnNetwork, statements: tuple[Kind, ...]) -> TurnNetwork:
    """The network with these statements too. What it could not do before is unlikely, but PPO can explore it."""
    old = network.vocabulary
    new = old.model_copy(update={"statements": tuple(dict.fromkeys(old.statements + statements))})
    if new == old:
        return network
    used = {roles.SPEAK: bool(old.kinds), ASK: "ask" in old.statements, CONFIRM: "confirm" in old.statements}
    moved = {GATES_AT + gate: GATES_AT + gate for gate in used if used[gate]}  # The first of each role's rows.
    for index, option in enumerate(old.options[1:].tolist()):
        moved[STATEMENTS_AT + ROLES * index] = STATEMENTS_AT + ROLES * new.options[1:].tolist().index(option)
    arrays = dict(network.arrays)
    for name, fresh in (("head.weight", 0.0), ("head.bias", _UNLIKELY)):
        head = network.arrays[name]
        arrays[name] = np.full((new.num_outputs, *head.shape[1:]), fresh, np.float32)
        arrays[name][:GATES_AT] = head[:GATES_AT]
        for source, target in moved.items():
            arrays[name][target : target + ROLES] = head[source : source + ROLES]
    return replace(network, vocabulary=new, arrays=arrays)


def pack(network: TurnNetwork, recipe: Recipe, steps: int) -> bytes:
    """The content of a weights file."""
    stored = recipe.stored()
    return pack_network(replace(network, sweeps=sweeps_of_recipe(stored)), {"recipe": stored, "steps": steps})


def load_policy(path: StrPath, actor: ActorClass) -> Learned:
    """The policy in a training folder or weights file that was trained with `train(..., actor=actor)`."""
    stored = parse_network(read_weights(path), own_actor=True)
    if not isinstance(stored, TurnNetwork):
        raise InputError("the weights are for integer actions, not for whole turns")
    module = actor(*stored.vocabulary.input_sizes, stored.vocabulary.num_outputs, stored.size).eval()
    try:
        module.load_state_dict({name: torch.tensor(array) for name, array in stored.arrays.items()})
    except RuntimeError:
        problem = f"the weights are of {stored.actor or 'TurnActor'}, and do not fit this actor"
        raise InputError(f"{path}: {problem}") from None
    return Learned(_OwnActor(**vars(stored), module=module))
