"""PPO: a rollout in every variant of the game, then an update of the actor and the critic."""

from typing import Any

import torch
from stable_baselines3.common.logger import Logger
from torch import nn

from calbench_agents.compiled.table import compile_teammates
from calbench_agents.learned.network import TurnNetwork
from calbench_agents.learned.policy import POLICY_FILE, SEAT_FILE
from calbench_env.errors import FieldError
from calbench_training.episodes import stream_seed
from calbench_training.ppo.games import OnStep
from calbench_training.ppo.loss import Batch, Loss
from calbench_training.ppo.networks import ActorClass, SeatActors, TurnCritic, export, new_actor
from calbench_training.ppo.sampler import Sample, Sampler
from calbench_training.ppo.soap import Soap
from calbench_training.recipe import Recipe

# Advantages are divided by this once talk has its price. Their own spread would make the entropy bonus swing.
_SCALE = 0.02
_RATE_FALLS, _LEAST_RATE, _LEAST_CRITIC_RATE = 0.5, 0.02, 0.2  # The rates fall over the last half of the steps.


class Learner:
    """`policy` has every trainable parameter. `actors` has one for all seats, or one for each."""

    on_step: OnStep | None = None

    def __init__(self, recipe: Recipe, steps: int, device: torch.device, logger: Logger, actor: ActorClass) -> None:
        for variant in recipe.variants(recipe.ppo):  # Checked now, since the games are made only after imitation.
            spec, noise = variant.teammates, recipe.curriculum_of(variant).noise
            if spec and noise and isinstance(name := compile_teammates(spec), str):
                raise FieldError("curriculum.noise", f"should be 0 in games with {name}, which is not compiled")
        self._recipe, self._device, self._logger = recipe, device, logger
        self.num_timesteps = steps
        torch.manual_seed(stream_seed(recipe.seed, "learner", steps) % 2**32)
        self.actors = [new_actor(actor, recipe.vocabulary, recipe.network) for _ in range(recipe.networks)]
        whole = self.actors[0] if recipe.networks == 1 else SeatActors(self.actors)
        self.policy = nn.ModuleDict({"actor": whole, "critic": TurnCritic(recipe.network)}).to(device)
        self._optimizers = {
            "actor": Soap(self.policy["actor"].parameters(), recipe.ppo.learning_rate),
            "critic": torch.optim.Adam(self.policy["critic"].parameters(), betas=(0.9, 0.99), fused=True),
        }
        self._loss = Loss(whole, recipe.vocabulary, recipe.ppo.clip_range, recipe.ppo.late_price)
        self._sampler: Sampler | None = None

    def export(self) -> list[TurnNetwork]:
        return [export(actor, self._recipe) for actor in self.actors]

    def networks(self) -> dict[str, TurnNetwork]:
        """The same, by the names of their files."""
        name = POLICY_FILE if len(self.actors) == 1 else SEAT_FILE
        return {name.format(seat): network for seat, network in enumerate(self.export())}

    def optimizer_state(self) -> dict[str, Any]:
        return {name: optimizer.state_dict() for name, optimizer in self._optimizers.items()}

    def restore_optimizer(self, state: dict[str, Any]) -> None:
        for name, optimizer in self._optimizers.items():
            optimizer.load_state_dict(state[name])

    def close(self) -> None:
        self._sampler = None

    def learn_once(self) -> float:
        """Collect one rollout and learn from it. Return the seconds that the environments took."""
        settings, progress = self._recipe.ppo, self._recipe.ppo.progress(self.num_timesteps)
        rows, steps, seconds, totals = self._sample()
        batches = [Batch(each, self.policy["critic"], settings.gae_lambda, self._device) for each in rows.values()]
        if len(advantages := torch.cat([batch.advantages[batch.usable] for batch in batches])):
            self._set_schedules(progress, float(advantages.std(correction=0)))
            for _ in range(settings.epochs):
                self._update(batches, len(advantages))
        self.num_timesteps += steps
        for index, counts in totals.items():  # The means for each round, in each variant of the game.
            rounds = counts.pop("rounds")
            for name, total in counts.items() if rounds else ():
                self._logger.record_mean(f"variant_{index}/{name}", total / rounds)
        return seconds

    def _sample(self) -> Sample:
        self._sampler = self._sampler or Sampler(self._recipe, self.num_timesteps)
        return self._sampler.sample(self.policy["actor"], self.num_timesteps, self.on_step)

    def _set_schedules(self, progress: float, spread: float) -> None:
        settings, curriculum = self._recipe.ppo, self._recipe.curriculum_of()
        rate, exploration = min(1.0, _LEAST_RATE + (1 - progress) / _RATE_FALLS), curriculum.exploration(progress)
        self._optimizers["actor"].param_groups[0]["lr"] = settings.learning_rate * rate
        self._optimizers["critic"].param_groups[0]["lr"] = settings.critic_learning_rate * max(rate, _LEAST_CRITIC_RATE)
        self._loss.scale = max(_SCALE, spread * (1 - curriculum.pressure(progress)))
        self._loss.slot_entropy = settings.entropy * exploration
        self._loss.gate_entropy = settings.gate_entropy * exploration
        self._loss.move_bonus = settings.move_bonus * exploration
        self._logger.record_mean("train/advantage_spread", spread)

    def _update(self, batches: list[Batch], count: int) -> None:
        """Each minibatch has its share of every size of game. Of the turns that are nearly certain, it has a sample."""
        settings, parts = self._recipe.ppo, max(1, round(count / self._recipe.ppo.batch_size))
        orders = [batch.usable[torch.randperm(len(batch.usable))].tensor_split(parts) for batch in batches]
        for minibatch in zip(*orders, strict=True):
            self.policy.zero_grad()
            for batch, rows in zip(batches, minibatch, strict=True):
                if not len(rows):
                    continue
                half = rows[::2]  # That is enough for the critic.
                values = self.policy["critic"](batch.inputs.index_select(0, half), batch.hidden.index_select(0, half))
                (error := (values - batch.returns[half]).square().sum() * 2 * parts / count).backward()
                self._logger.record_mean("train/value_loss", error.item())
                chances = torch.where(batch.is_sure[rows], settings.sure_share, 1.0)
                if self.num_timesteps >= settings.critic_first and (kept := torch.rand_like(chances) < chances).any():
                    ((self._loss.of(batch, rows[kept]) / chances[kept]).sum() * parts / count).backward()
            nn.utils.clip_grad_norm_(self.policy["actor"].parameters(), 0.5)
            for optimizer in self._optimizers.values():
                optimizer.step()
