"""The Stable-Baselines3 policy for whole turns."""

from typing import Any, NamedTuple

import torch
from stable_baselines3.common.policies import BasePolicy
from torch import Tensor, nn

from calbench_agents.learned.turn_inputs import CLOSED, POSITION
from calbench_agents.learned.vocabulary import Vocabulary
from calbench_training.turn_ppo.networks import schedule_logits, talk_logits

Batch = dict[str, Tensor]


class Distribution(NamedTuple):
    """Log-probabilities. Every choice is independent of the others."""

    talk: Tensor
    """(options, batch, roles, rows)"""
    schedule: Tensor
    """(batch, slots)"""

    def log_prob(self, batch: Batch, said: Tensor, slot: Tensor) -> Tensor:
        talk = self.talk.gather(0, said[None])[0].sum(2) * (batch["listeners"] > 0)
        return talk.sum(1) + self.schedule.gather(1, slot[:, None])[:, 0] * batch["decides"][:, 0]

    def entropy(self, batch: Batch) -> Tensor:
        talk = (self.talk.exp() * self.talk).sum((0, 3)) * (batch["listeners"] > 0)
        return -talk.sum(1) - (self.schedule.exp() * self.schedule).sum(1) * batch["decides"][:, 0]


class TurnPolicy(BasePolicy):
    """Several of these, one for each kind of game, share `networks`, which has an `actor` and a `critic`."""

    def __init__(self, *spaces: Any, networks: nn.ModuleDict, vocabulary: Vocabulary, **_: Any) -> None:
        super().__init__(*spaces[:2])
        self.networks, self.vocabulary = networks, vocabulary

    def distribution(self, batch: Batch) -> Distribution:
        outputs = self.networks["actor"](batch["slots"], batch["context"])
        schedule = schedule_logits(outputs, batch["slots"][..., CLOSED])
        return Distribution(talk_logits(outputs, self.vocabulary).log_softmax(0), schedule.log_softmax(1))

    def twin_talk(self, batch: Batch, rows: Tensor) -> Tensor:
        """The probabilities (options, rows, roles, slots) of what the twins of some of the batch would say."""
        slots = torch.cat([batch["twin"][rows], batch["slots"][rows, :, POSITION:]], 2)
        return talk_logits(self.networks["actor"](slots, batch["context"][rows]), self.vocabulary).softmax(0)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Draw actions. A twin uses its seat's random numbers, just as exposure's replays use the seat's seed."""
        distribution = self.distribution(batch)
        draws = torch.rand_like(distribution.talk[0])
        said = _choose(distribution.talk.exp(), draws)
        slot = _choose(distribution.schedule.exp().T, torch.rand(len(draws), device=draws.device))
        twin, rows = said.clone(), twinned(batch)
        if len(rows):
            twin[rows] = _choose(self.twin_talk(batch, rows), draws[rows])
        actions = torch.cat([said.flatten(1), slot[:, None], twin.flatten(1)], 1)
        return actions, self.predict_values(batch), distribution.log_prob(batch, said, slot)

    def predict_values(self, batch: Batch) -> Tensor:
        context = torch.cat([batch["context"], batch["round"]], 1)
        values: Tensor = self.networks["critic"](batch.get("central", batch["slots"]), context)
        return values

    def _predict(self, observation: Any, deterministic: bool = False) -> Tensor:
        return self.forward(observation)[0]


def twinned(batch: Batch) -> Tensor:
    """The rows of a batch that are turns of talk on which exposure has a price."""
    return (batch["listeners"].sum(1) * batch["prices"][:, -1]).nonzero()[:, 0]


def _choose(probabilities: Tensor, draws: Tensor) -> Tensor:
    """Invert the distribution along axis 0. An option of probability 0 is never chosen."""
    running = probabilities.cumsum(0)
    return (running[:-1] <= draws * running[-1]).sum(0)
