"""The networks for whole turns, and a PPO whose loss also has the price of talk, with an exact gradient."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import DictRolloutBuffer
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.utils import explained_variance
from torch import Tensor, nn

from calbench_agents import Learned
from calbench_agents.learned.network import (
    CLOSED,
    NAMED,
    POSITION,
    ROLES,
    WITH_A_VALUE,
    NetworkSettings,
    TrainedOn,
    TurnNetwork,
    Vocabulary,
    input_sizes,
)
from calbench_agents.learned.policy import parse_network, read_weights
from calbench_env import InputError
from calbench_env.encoding.layout import Floats
from calbench_env.io.files import StrPath
from calbench_training.recipe import Ppo, Recipe, generator_settings
from calbench_training.turn_ppo.games import DIFFERENCE, MESSAGE, WORD, Step, TurnGames, option_leaks

ActorClass = Callable[[int, int, int, NetworkSettings], nn.Module]
Batch = dict[str, Tensor]
# Log-probabilities below this are pulled back up. A choice that is never tried would get no gradient, and stay fixed.
_LEAST_LOG_PROB, _PULL = -4.0, 1e-3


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
        return cast(Tensor, self.head(hidden).transpose(0, 1))


class TurnCritic(nn.Module):
    def __init__(self, slot_features: int, context_features: int, size: NetworkSettings) -> None:
        super().__init__()
        width, top = size.slot_width, size.context_width
        context_features += 1  # Unlike the actor, it sees the round.
        self.slot, self.context = nn.Linear(slot_features, width, bias=False), nn.Linear(context_features, width)
        self.own = nn.Linear(width, width)
        self.head = nn.Sequential(nn.Linear(2 * width + context_features, top), nn.ReLU(), nn.Linear(top, 1))

    def forward(self, slots: Tensor, context: Tensor) -> Tensor:
        hidden = self.own((self.slot(slots.transpose(0, 1)) + self.context(context)).relu_()).relu_()
        return cast(Tensor, self.head(torch.cat([hidden.mean(0), hidden.amax(0), context], 1)))


def talk_logits(outputs: Tensor, vocabulary: Vocabulary) -> Tensor:
    """(options, batch, roles, rows): a row for each slot and, if the network asks, a last one for that."""
    kinds = len(vocabulary.options) - 1
    logits = outputs[..., 1 : 1 + ROLES * kinds].unflatten(2, (ROLES, kinds)).permute(3, 0, 2, 1)
    if vocabulary.asks:
        ask = outputs[..., -ROLES:].mean(1)[None, ..., None]
        logits = torch.cat([logits, nn.functional.pad(ask, (0, 0, 0, 0, 0, 0, 0, kinds - 1), value=-1e4)], 3)
    return torch.cat([torch.zeros_like(logits[:1]), logits])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _OwnNetwork(TurnNetwork):
    """A user's actor, which has no NumPy version."""

    module: nn.Module

    def outputs(self, slots: Floats, context: Floats) -> Floats:
        with torch.no_grad():
            return cast(Floats, self.module(torch.tensor(slots[None]), torch.tensor(context[None]))[0].numpy())


def export(actor: nn.Module, recipe: Recipe, stage_slots: int | None) -> TurnNetwork:
    """A copy of the actor that plays single games. `stage_slots` is the curriculum's size, until that has ended."""
    games = [generator_settings(variant.env) for variant in recipe.variants(recipe.ppo)]
    slots = [min(game.num_slots, stage_slots or game.num_slots) for game in games]
    sizes = [size for game in games for size in game.sizes]
    trained = TrainedOn(slots=(min(slots), max(slots)), meeting_size=(min(sizes), max(sizes)))
    arrays = {name: tensor.cpu().numpy().copy() for name, tensor in actor.state_dict().items()}
    if type(actor) is TurnActor:
        return TurnNetwork(recipe.vocabulary, trained, size=recipe.network, arrays=arrays)
    name, module = type(actor).__qualname__, deepcopy(actor).cpu().eval()
    return _OwnNetwork(recipe.vocabulary, trained, name, size=recipe.network, arrays=arrays, module=module)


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


class Distribution(NamedTuple):
    """Log-probabilities. Every choice is independent of the others."""

    talk: Tensor  # (options, batch, roles, rows)
    schedule: Tensor  # (batch, slots)

    def log_prob(self, batch: Batch, said: Tensor, slot: Tensor) -> Tensor:
        talk = self.talk.gather(0, said[None])[0].sum(2) * (batch["listeners"] > 0)
        return talk.sum(1) + self.schedule.gather(1, slot[:, None])[:, 0] * batch["decides"][:, 0]


class TurnPolicy(BasePolicy):
    """Several of these, one for each kind of game, share `networks`, which has an `actor` and a `critic`."""

    def __init__(self, *spaces: Any, networks: nn.ModuleDict, vocabulary: Vocabulary, **_: Any) -> None:
        super().__init__(*spaces[:2])
        self.networks, self.vocabulary = networks, vocabulary

    def distribution(self, batch: Batch) -> Distribution:
        outputs = self.networks["actor"](batch["slots"], batch["context"])
        schedule = outputs[..., 0] - 1e4 * batch["slots"][..., CLOSED]  # A closed slot is drawn only if all are.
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
        return cast(Tensor, self.networks["critic"](batch.get("central", batch["slots"]), context))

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

    steps: list[Step]  # The games' own list, which they add to.

    def compute_returns_and_advantage(self, last_values: Tensor, dones: np.ndarray) -> None:
        """GAE along each stream of rewards: all of a game's steps with a team reward, or else each seat's own."""
        games, ended = np.arange(self.n_envs), np.vstack([self.episode_starts[1:], dones])
        ahead = last_values.cpu().numpy().reshape(-1, 1)
        for at, step in reversed(list(enumerate(self.steps))):
            ahead = step.outcome.rewards + ahead * (1 - ended[at, :, None])
            self.returns[at] = ahead[games, step.stream]
            self.advantages[at] = self.returns[at] - self.values[at]
            # The price of a step's own talk counts only for earlier steps. For that step it is a term of the loss.
            ahead[games, step.stream] = self.values[at] + self.gae_lambda * self.advantages[at] - step.price

    def minibatches(self, size: int) -> Iterator[dict[str, Tensor]]:
        """Yield slices of consecutive steps, with every game, in random order. Slices need no copying."""
        columns = self.observations | {"actions": self.actions, "log_probs": self.log_probs, "returns": self.returns}
        columns |= {"advantages": self.advantages, "decisive": self._decisive()}
        count = max(1, min(self.buffer_size, self.size() * self.n_envs // size))
        parts = np.array_split(np.arange(self.buffer_size), count)
        for part in np.random.permutation(count):
            steps = slice(parts[part][0], parts[part][-1] + 1)
            yield {key: torch.as_tensor(rows[steps], device=self.device).flatten(0, 1) for key, rows in columns.items()}

    def _decisive(self) -> np.ndarray:
        """For each step and role: true unless the twin's message already differs in another turn of the round."""
        games, decisive = np.arange(self.n_envs), np.zeros((self.buffer_size, self.n_envs, ROLES), np.float32)
        later = np.zeros((self.n_envs, 1 + max(step.rank.max() for step in self.steps), ROLES), np.bool_)
        for at, step in reversed(list(enumerate(self.steps))):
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
            policy_kwargs={"networks": networks, "vocabulary": games.vocabulary},
            device=device,
        )
        self.rollout_buffer.steps = games.steps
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
        talk, schedule, listens = distribution.talk.exp(), distribution.schedule, batch["listeners"] > 0
        price = self._price(batch, talk) / len(gain)
        named = (1 - talk[0]).sum(2) * listens
        statements, wordy = named.sum(1).mean(), (named - self.games.rows / 2).relu().sum(1).mean()
        talk_entropy = -((distribution.talk.exp() * distribution.talk).sum((0, 3)) * listens).sum(1)
        entropy = (talk_entropy - (schedule.exp() * schedule).sum(1) * batch["decides"][:, 0]).mean()
        too_sure = (_LEAST_LOG_PROB - distribution.talk).relu() * (distribution.talk > -1e3)
        too_sure = (too_sure.square().sum((0, 3)) * listens).sum(1).mean()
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
    return 1 - torch.log1p(-0.999 * chances).sum(-1).exp()
