"""PPO whose loss also has the price of talk, which has an exact gradient and so needs no sampling."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import DictRolloutBuffer
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.utils import explained_variance
from torch import Tensor, nn

from calbench_agents.learned.turn_network import CLOSED, NAMED, POSITION, ROLES, WITH_A_VALUE, Vocabulary
from calbench_training.recipe import Ppo
from calbench_training.turn_ppo.games import DIFFERENCE, MESSAGE, WORD, Step, TurnGames, option_leaks
from calbench_training.turn_ppo.networks import schedule_logits, talk_logits

Batch = dict[str, Tensor]
# Log-probabilities below this are pulled back up. A choice that is never tried would get no gradient, and stay fixed.
_LEAST_LOG_PROB, _PULL = -4.0, 1e-3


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


class TurnBuffer(DictRolloutBuffer):
    """The discount must be 1."""

    def __init__(self, *args: Any, games: TurnGames, **options: Any) -> None:
        self._games = games
        super().__init__(*args, **options)

    def reset(self) -> None:
        super().reset()
        self._steps: list[Step] = []

    def add(self, *args: Any, **options: Any) -> None:
        super().add(*args, **options)
        self._steps.append(self._games.last_step)

    def compute_returns_and_advantage(self, last_values: Tensor, dones: np.ndarray) -> None:
        """GAE along each stream of rewards: all of a game's steps with a team reward, or else each seat's own."""
        games, ended = np.arange(self.n_envs), np.vstack([self.episode_starts[1:], dones])
        ahead = np.repeat(last_values.cpu().numpy().reshape(-1, 1), self._games.num_streams, axis=1)
        for at, step in reversed(list(enumerate(self._steps))):
            ahead = step.rewards + ahead * (1 - ended[at, :, None])
            self.returns[at] = ahead[games, step.stream]
            self.advantages[at] = self.returns[at] - self.values[at]
            # The price of a step's own talk counts only for earlier steps. For that step it is a term of the loss.
            ahead[games, step.stream] = self.values[at] + self.gae_lambda * self.advantages[at] - step.price

    def minibatches(self, size: int) -> Iterator[dict[str, Tensor]]:
        """Yield slices of consecutive steps, with every game, in random order. Slices need no copying."""
        columns = self.observations | {"actions": self.actions, "log_probs": self.log_probs, "returns": self.returns}
        columns |= {"advantages": self.advantages, "decisive": self._decisive()}
        parts = np.array_split(
            np.arange(self.buffer_size), max(1, min(self.buffer_size, self.size() * self.n_envs // size))
        )
        for part in np.random.permutation(len(parts)):
            steps = slice(parts[part][0], parts[part][-1] + 1)
            yield {key: torch.as_tensor(rows[steps], device=self.device).flatten(0, 1) for key, rows in columns.items()}

    def _decisive(self) -> np.ndarray:
        """For each step and role: true unless the twin's message already differs in another turn of the round."""
        games, decisive = np.arange(self.n_envs), np.zeros((self.buffer_size, self.n_envs, ROLES), np.float32)
        later = np.zeros((self.n_envs, 1 + max(step.rank.max() for step in self._steps), ROLES), np.bool_)
        for at, step in reversed(list(enumerate(self._steps))):
            later[step.round_ended] = False
            decisive[at] = ~(step.differed_before | later[games, step.rank])
            later[games, step.rank] |= step.differs
        return decisive


class TurnPpo(PPO):
    """Trains shared networks on one kind of game. The learner sets the learning rates and the exploration terms."""

    policy: TurnPolicy  # type: ignore[assignment]
    rollout_buffer: TurnBuffer
    exploration, brevity = 1.0, 0.0  # The weights of the losses for being too sure, and for naming too many slots.

    def __init__(
        self, games: TurnGames, networks: nn.ModuleDict, optimizer: torch.optim.Optimizer, settings: Ppo, device: Any
    ) -> None:
        self.games, self._optimizer, self._settings = games, optimizer, settings
        super().__init__(
            TurnPolicy,  # type: ignore[arg-type]
            games,
            n_steps=settings.rollout_steps,
            batch_size=settings.rollout_steps * settings.envs,
            gamma=1.0,  # With discounting, an agent could reduce its costs by stalling.
            gae_lambda=settings.gae_lambda,
            rollout_buffer_class=TurnBuffer,
            rollout_buffer_kwargs={"games": games},
            policy_kwargs={"networks": networks, "vocabulary": games.vocabulary},
            device=device,
        )
        self._leaks = torch.as_tensor(option_leaks(games.vocabulary), device=self.device)
        self._has_value = torch.as_tensor(np.isin(games.vocabulary.options[:, 0], WITH_A_VALUE), device=self.device)

    def train(self) -> None:
        buffer, settings = self.rollout_buffer, self._settings
        spread = float(buffer.advantages.std()) + 1e-3
        for _ in range(settings.epochs):
            for batch in buffer.minibatches(settings.batch_size):
                self._optimizer.zero_grad()
                self._loss(batch, spread).backward()
                nn.utils.clip_grad_norm_(self.policy.networks["actor"].parameters(), 0.5)
                self._optimizer.step()
        explained = explained_variance(buffer.values.ravel(), buffer.returns.ravel())
        self.logger.record_mean("train/explained_variance", explained)

    def _loss(self, batch: Batch, spread: float) -> Tensor:
        """Advantages and prices are both divided by `spread`, so they keep their ratio."""
        settings, distribution, size = self._settings, self.policy.distribution(batch), ROLES * self.games.rows
        actions = batch["actions"].long()
        log_probs = distribution.log_prob(batch, actions[:, :size].unflatten(1, (ROLES, -1)), actions[:, size])
        ratios, advantages = (log_probs - batch["log_probs"]).exp(), batch["advantages"]
        clipped = ratios.clamp(1 - settings.clip_range, 1 + settings.clip_range)
        gain = torch.minimum(ratios * advantages, clipped * advantages)
        talk = distribution.talk.exp()
        price = self._price(batch, talk) / len(gain)
        named = (1 - talk[0]).sum(2) * (batch["listeners"] > 0)
        statements, wordy = named.sum(1).mean(), (named - self.games.rows / 2).relu().sum(1).mean()
        entropy = distribution.entropy(batch).mean()
        too_sure = (_LEAST_LOG_PROB - distribution.talk).relu() * (distribution.talk > -1e3)
        too_sure = (too_sure.square().sum((0, 3)) * (batch["listeners"] > 0)).sum(1).mean()
        error = (self.policy.predict_values(batch)[:, 0] - batch["returns"]).square().mean()
        logged = {"entropy": entropy, "price_of_talk": price, "statements": statements, "value_loss": error}
        for name, value in logged.items():
            self.logger.record_mean(f"train/{name}", value.item())
        shaping = self.exploration * _PULL * too_sure - self.ent_coef * entropy + self.brevity * wordy
        return (price - gain.mean()) / spread + shaping + settings.value_weight * error

    def _price(self, batch: Batch, talk: Tensor) -> Tensor:
        """The expected price of the batch's talk. `talk` has probabilities (options, batch, roles, rows)."""
        prices, listeners, slots = batch["prices"], batch["listeners"], batch["slots"].shape[1]
        unnamed = 1 - batch["slots"][..., NAMED].transpose(1, 2)
        words = (torch.tensordot(self._leaks, talk[..., :slots], 1) * unnamed).sum(2)
        spoken = prices[:, WORD, None] * words + prices[:, MESSAGE, None] * _any(1 - talk[0])
        total: Tensor = (listeners * spoken).sum()
        if len(rows := twinned(batch)):
            agree = torch.minimum(talk[:, rows], self.policy.twin_talk(batch, rows))
            same = agree.sum(0)
            if self._has_value.any():  # A statement of the changed slot's cost differs even if its kind does not.
                changed = nn.functional.pad(batch["changed"][rows], (0, self.games.rows - slots))[:, None]
                same = same - agree[self._has_value].sum(0) * changed
            weights = listeners[rows] * batch["decisive"][rows] * prices[rows, DIFFERENCE, None]
            total = total + (weights * _any(1 - same)).sum()
        return total


def _any(chances: Tensor) -> Tensor:
    """The chance that any of some independent events, along the last axis, happens."""
    chance: Tensor = 1 - torch.log1p(-0.999 * chances).sum(-1).exp()
    return chance
