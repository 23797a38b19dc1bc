"""PPO whose loss also has the price of talk, which has an exact gradient and so needs no sampling."""

from typing import Any

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.utils import explained_variance
from torch import Tensor, nn

from calbench_agents.learned.turn_inputs import NAMED
from calbench_agents.learned.vocabulary import ROLES, WITH_A_VALUE
from calbench_training.recipe import Ppo
from calbench_training.turn_ppo.buffer import TurnBuffer
from calbench_training.turn_ppo.games import TurnGames
from calbench_training.turn_ppo.policy import Batch, TurnPolicy, twinned
from calbench_training.turn_ppo.prices import DIFFERENCE, MESSAGE, WORD, option_leaks

# Log-probabilities below this are pulled back up. A choice that is never tried would get no gradient, and stay fixed.
_LEAST_LOG_PROB, _PULL = -4.0, 1e-3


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
