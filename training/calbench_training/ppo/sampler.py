"""Plays PPO's rollouts in every variant of a recipe's game, or in one runner's part of them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from calbench_training.episodes import stream_seed
from calbench_training.ppo.arrays import Rows, rows_for
from calbench_training.ppo.games import Games, OnStep
from calbench_training.ppo.networks import logits_of
from calbench_training.recipe import Recipe


class Sample(NamedTuple):
    """One rollout."""

    rows: dict[tuple[int, int], Rows]  # By the numbers of agents and slots.
    steps: int
    seconds: float  # What the environments took.
    totals: dict[int, Counter[str]]  # By the variant's index.


class Sampler:
    """The games are dealt out in turn to `parts` samplers. Making them may compile them."""

    def __init__(self, recipe: Recipe, steps: int, part: int = 0, parts: int = 1) -> None:
        self._settings, seed = recipe.ppo, (recipe.seed, part) if part else recipe.seed
        self.games: dict[int, Games] = {}
        by_shape, dealt, progress = defaultdict(list), 0, recipe.ppo.progress(steps)
        for index, variant in enumerate(recipe.variants(recipe.ppo)):
            first, dealt = dealt, dealt + max(1, round(variant.share * recipe.ppo.envs))
            if count := sum(game % parts == part for game in range(first, dealt)):
                self.games[index] = Games(recipe, variant, count, stream_seed(seed, "games", index, steps), progress)
                by_shape[self.games[index].shape].append(self.games[index])
        self._rollouts = {
            shape: _Rollouts(recipe, each, stream_seed(seed, "noise", shape, steps)) for shape, each in by_shape.items()
        }

    @torch.no_grad()
    def sample(self, actor: nn.Module, steps: int, on_step: OnStep | None) -> Sample:
        """Play the rollout that follows so many steps of training. Its rows are valid until the next."""
        for games in self.games.values():
            games.begin(self._settings.progress(steps))
        return Sample(
            {shape: rollouts.collect(actor, on_step) for shape, rollouts in self._rollouts.items()},
            self._settings.rollout_steps * sum(games.env.num_envs for games in self.games.values()),
            sum(games.seconds for games in self.games.values()),
            {index: Counter(games.take_totals()) for index, games in self.games.items()},
        )


class _Rollouts:
    """The variants that have one size, so that the actor takes all their turns in one batch."""

    def __init__(self, recipe: Recipe, games: Sequence[Games], seed: int) -> None:
        self._games, self._rng = games, np.random.default_rng(seed)
        self._length, self._vocabulary = recipe.ppo.rollout_steps, recipe.vocabulary
        turns = self._length * sum(each.env.num_envs for each in games)
        self._rows = rows_for(2 * turns + 1, *games[0].shape, recipe.vocabulary.num_outputs)

    def collect(self, actor: nn.Module, on_step: OnStep | None) -> Rows:
        rows, count, device = self._rows, 0, next(actor.parameters()).device
        inputs, seats = torch.from_numpy(rows.inputs), torch.from_numpy(rows.turns["seat"])
        # Each turn reads its Gumbel noise from a random place in this, which is far quicker than drawing it.
        gumbels = self._rng.gumbel(size=2**14 + 2 * rows.logits.shape[1]).astype(np.float32)
        for _ in range(self._length):
            start = count
            for games in self._games:
                count = games.observe(rows, count)
            if count > start:
                logits = logits_of(actor, inputs[start:count].to(device), self._vocabulary, seats[start:count])
                torch.from_numpy(rows.logits[start:count]).view(logits.shape).copy_(logits)
            for games in self._games:
                games.step(rows, gumbels, on_step)
        return Rows(*(column[:count] for column in rows))


def joined(samples: Sequence[Sample]) -> Sample:
    """The samples of all parts as one. They were played at the same time, so their seconds are left out."""
    by_shape = defaultdict(list)
    totals: dict[int, Counter[str]] = defaultdict(Counter)
    for sample in samples:
        for shape, rows in sample.rows.items():
            by_shape[shape].append(rows)
        for index, counts in sample.totals.items():
            totals[index].update(counts)
    all_rows = {shape: _concatenated(parts) for shape, parts in by_shape.items()}
    return Sample(all_rows, sum(sample.steps for sample in samples), 0.0, totals)


def _concatenated(parts: Sequence[Rows]) -> Rows:
    rows, sizes = Rows(*map(np.concatenate, zip(*parts, strict=True))), [len(part.turns) for part in parts]
    starts = np.repeat(np.cumsum(sizes) - sizes, sizes)
    for link in ("twin", "earlier", "following"):  # A negative one is no row.
        rows.turns[link] += starts * (rows.turns[link] >= 0)
    return rows
