"""Plays PPO's rollouts in every variant of a recipe's game, or in one runner's part of them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from calbench_training.episodes import stream_seed
from calbench_training.ppo.arrays import Rows
from calbench_training.ppo.games import Games, OnStep, Rollouts, games_of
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
        self._recipe, settings, seed = recipe, recipe.ppo, (recipe.seed, part) if part else recipe.seed
        self.games: dict[int, Games] = {}
        by_shape, dealt = defaultdict(list), 0
        for index, variant in enumerate(recipe.variants(settings)):
            first, dealt = dealt, dealt + games_of(recipe, variant)
            if count := sum(game % parts == part for game in range(first, dealt)):
                own = variant.model_copy(update={"share": count / settings.envs})
                games = Games(recipe, own, stream_seed(seed, "games", index, steps), settings.progress(steps))
                self.games[index] = games
                by_shape[games.shape].append(games)
        length, outputs = settings.rollout_steps, recipe.vocabulary.num_outputs
        self._rollouts = {
            shape: Rollouts(each, length, outputs, stream_seed(seed, "noise", shape, steps))
            for shape, each in by_shape.items()
        }

    @torch.no_grad()
    def sample(self, actor: nn.Module, steps: int, on_step: OnStep | None) -> Sample:
        """Play the rollout that follows so many steps of training. Its rows are valid until the next."""
        settings, vocabulary, device = self._recipe.ppo, self._recipe.vocabulary, next(actor.parameters()).device

        def logits(inputs: Tensor, seats: Tensor) -> Tensor:
            return logits_of(actor, inputs.to(device), vocabulary, seats)

        for games in self.games.values():
            games.begin(settings.progress(steps))
        return Sample(
            {shape: rollouts.collect(logits, on_step) for shape, rollouts in self._rollouts.items()},
            settings.rollout_steps * sum(games.env.num_envs for games in self.games.values()),
            sum(rollouts.seconds for rollouts in self._rollouts.values()),
            {index: Counter(games.take_totals()) for index, games in self.games.items()},
        )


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
