"""PPO's loss. It also has the expected price of each turn's own talk, whose gradient is exact."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from calbench_agents.learned.network import WITH_A_VALUE, Vocabulary
from calbench_agents.learned.roles import ACCEPTED, ASK, CLOSED, CONFIRM, NEXT, OWN_COST, POSITION, SPEAK
from calbench_env.turns import Claim, Say
from calbench_env.vector.arrays import NONE
from calbench_training.ppo.arrays import MOVE_GAIN, Rows
from calbench_training.ppo.networks import Choices, Distribution, logits_of, split_inputs
from calbench_training.ppo.prices import CONFIRM_LEAK, CONSULT_NOTICES, option_leaks
from calbench_training.ppo.steps import write_advantages

_CHUNK = 512  # Batches of about this size stay in the processor's cache.
_LIKELY = -0.7  # The log of about a half.
_SURE = -0.02  # A turn whose log-probability is above this gives hardly any gradient.


class Batch:
    """A rollout's rows as tensors, with their advantages. `usable` lists the rows that have one."""

    def __init__(self, rows: Rows, critic: nn.Module, gae_lambda: float, device: torch.device) -> None:
        def tensor(array: np.ndarray) -> Tensor:
            return torch.from_numpy(np.ascontiguousarray(array)).to(device)

        turns, real = rows.turns, np.flatnonzero(~rows.turns["is_twin"])
        self.inputs, self.hidden = tensor(rows.inputs), tensor(rows.hidden)
        self.listeners, self.unaware = tensor(rows.listeners), tensor(rows.unaware)
        self.choices = Choices(*map(tensor, (turns["picked"], rows.gates, rows.said)))
        self.seats, self.twins = tensor(turns["seat"]), tensor(np.where(rows.unaware.any(1), turns["twin"], NONE))
        self.prices = tensor(np.stack([turns[f"{name}_price"] for name in ("word", "message", "notice")], 1))
        logits = tensor(rows.logits).unflatten(1, (rows.hidden.shape[1], -1))
        values, self.log_probs = torch.zeros((2, len(turns)), device=device)
        with torch.no_grad():
            for part in tensor(real).split(_CHUNK) if len(real) else ():
                values[part] = critic(self.inputs[part], self.hidden[part])
                distribution = Distribution(logits[part], self.listeners[part])
                self.log_probs[part] = distribution.log_prob(Choices(*(each[part] for each in self.choices)))
        advantages, targets = np.zeros((2, len(turns)), np.float32)
        write_advantages(turns, values.cpu().numpy(), gae_lambda, advantages, targets)
        self.advantages, self.returns = tensor(advantages), tensor(advantages) + values
        self.usable = tensor(np.flatnonzero(~np.isnan(advantages)))
        self.is_sure = (self.log_probs > _SURE) & (self.twins == NONE)


class _Chances(NamedTuple):
    said: Tensor
    gates: Tensor
    picked: Tensor
    empty: Tensor


@dataclass
class Loss:
    """The actor's loss. Advantages and prices are in the reward's units, and are divided by `scale`."""

    actor: nn.Module
    vocabulary: Vocabulary
    clip_range: float
    late_price: float = 0.0
    """The reward's own preference for early slots is too slight to show among sampled turns. This one is exact."""
    scale: float = 1.0
    slot_entropy: float = 0.0
    gate_entropy: float = 0.0
    move_bonus: float = 0.0
    """Entropy would never find a move, which takes four turns. So consulting gets a bonus where a move would gain."""

    def of(self, batch: Batch, rows: Tensor) -> Tensor:
        """The loss of each of some rows."""
        twinned, count = (batch.twins[rows] != NONE).nonzero()[:, 0], len(rows)
        both = torch.cat([rows, batch.twins[rows[twinned]]])
        inputs = batch.inputs.index_select(0, both)
        logits = logits_of(self.actor, inputs, self.vocabulary, batch.seats[both])
        distribution = Distribution(logits, batch.listeners[both])
        choices = Choices(*(each[rows] for each in batch.choices))
        log_ratios = distribution.log_prob(choices) - batch.log_probs[rows]
        ratios, advantages = log_ratios.exp(), batch.advantages[rows]
        gain = torch.minimum(ratios * advantages, ratios.clamp(1 - self.clip_range, 1 + self.clip_range) * advantages)

        said, gates = distribution.said.exp(), distribution.gates.sigmoid()
        word, message, notice = batch.prices[rows].T
        empty = distribution.said[0].sum(1).exp() * (1 - gates[ASK:CONFIRM])  # The chance of that, if it speaks.
        speaks, confirms = gates[:ASK, :count], gates[CONFIRM:, :count]
        leaks = torch.as_tensor(option_leaks(self.vocabulary), device=said.device)
        words = speaks * torch.tensordot(leaks, said[..., :count].sum(2), 1) + CONFIRM_LEAK * confirms
        messages = 1 - (1 - speaks * (1 - empty[:, :count])) * (1 - confirms)
        price = (batch.listeners[rows].T * (word * words + message * messages)).sum(0)
        if self.vocabulary.moves:  # Its last option consults the attendees of a slot's meeting.
            consults = distribution.said[-1, NEXT, :, :count] + logsigmoid(distribution.gates[SPEAK + NEXT, :count])
            price = price + CONSULT_NOTICES * notice * consults.exp().sum(0)
            gain = gain + self.move_bonus * (batch.hidden[rows, :, MOVE_GAIN].T * consults).sum(0)
        if self.late_price:
            own = split_inputs(inputs[:count])[0]
            lateness = (distribution.picked[:, :count].exp() * own[..., POSITION].T).sum(0) / 2
            settles = own[torch.arange(count), choices.picked, ACCEPTED] * choices.gates[:, CONFIRM:].any(1)
            price = price + self.late_price * lateness * settles
        if len(twinned):
            slots = split_inputs(inputs)[0][..., OWN_COST : CLOSED + 1]
            chances = said, gates, distribution.picked.exp(), empty
            real, twin = (_Chances(*(each[..., part] for each in chances)) for part in (twinned, slice(count, None)))
            same = _chance_of_same(real, twin, slots[twinned] != slots[count:], self.vocabulary)
            price = price.index_add(0, twinned, ((1 - same) * batch.unaware[rows[twinned]].T).sum(0) * notice[twinned])
        # PPO's clip does not hold back the price, and a rollout cannot show the worth of a message that is always sent.
        # So one update could end that message for good. This holds likely turns within the clip.
        held = (-self.clip_range - log_ratios).relu() * (batch.log_probs[rows] > _LIKELY)
        loss: Tensor = (price - gain) / self.scale + held
        if self.slot_entropy or self.gate_entropy:
            of_slots, of_gates = distribution.entropies(choices)
            loss = loss - self.slot_entropy * of_slots - self.gate_entropy * of_gates
        return loss


def _chance_of_same(real: _Chances, twin: _Chances, changed: Tensor, vocabulary: Vocabulary) -> Tensor:
    """(roles, batch): the chance that a turn and its twin send a role the same, given the same random numbers.

    `changed` (batch, slots, inputs) says which inputs of the seat's own costs differ. The last is whether it is closed.
    """
    agree = torch.minimum(real.said, twin.said)
    same = agree.sum(0)
    for option, (kind, claim) in enumerate(vocabulary.options.tolist()):
        if kind in WITH_A_VALUE and claim == Claim.TRUTH:  # The same kind of statement can have another value.
            same = same - agree[option] * (changed[..., -1] if kind == Say.AVAILABLE else changed.any(2)).T
    same = same.clamp(min=1e-6).log().sum(1).exp() * (1 - (real.gates - twin.gates)[ASK:CONFIRM].abs())
    both, either = torch.minimum(real.gates, twin.gates), torch.maximum(real.gates, twin.gates)
    one_is_empty = (real.gates - both)[:ASK] * real.empty + (twin.gates - both)[:ASK] * twin.empty
    same_slot = torch.minimum(real.picked, twin.picked).sum(0)
    return (1 - either[:ASK] + both[:ASK] * same + one_is_empty) * (1 - either[CONFIRM:] + both[CONFIRM:] * same_slot)
