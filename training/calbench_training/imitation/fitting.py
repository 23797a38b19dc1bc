"""Fits the actor to a teacher's examples."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from calbench_training.actor import Actor, log_chances
from calbench_training.imitation.demonstrations import Examples
from calbench_training.recipe import Imitation

# An example that the network already gets right is still shown this often, so that it is not forgotten.
_LEAST_CHANCE = 0.15
_EASY_LOSS = 0.02


def fit(
    actor: Actor, lessons: Sequence[Examples], settings: Imitation, seed: int, on_epoch: Callable[[], object]
) -> float:
    """Returns the mean loss, of each example when it was last shown.

    Most steps are passes and plain answers, which are learned at once. So each epoch after the first draws examples
    by how wrong the network last was on them, and weights them up again, which leaves the loss as it is.
    """
    observations, masks, actions = (torch.from_numpy(np.concatenate(part)) for part in zip(*lessons, strict=True))
    device, rng = next(actor.parameters()).device, torch.Generator().manual_seed(seed)
    optimizer = torch.optim.AdamW(actor.parameters(), settings.learning_rate, (0.9, 0.99), fused=True)
    losses = torch.ones(len(actions))
    for epoch in range(settings.epochs):
        chances = (losses / _EASY_LOSS).clamp(_LEAST_CHANCE, 1)
        drawn = torch.bernoulli(chances, generator=rng).nonzero()[:, 0]
        batches = drawn[torch.randperm(len(drawn), generator=rng)].split(settings.batch_size)
        for index, batch in enumerate(batches):
            done = (epoch + (index + 1) / (len(batches) + 1)) / settings.epochs
            optimizer.param_groups[0]["lr"] = settings.learning_rate * min(20 * done, 1 - done)
            logits, _ = actor(observations[batch].to(device, torch.float32))
            loss = -log_chances(logits, masks[batch]).gather(1, actions[batch, None].to(device))[:, 0]
            losses[batch] = loss.detach().cpu()
            optimizer.zero_grad()
            (loss / chances[batch].to(device)).mean().backward()
            torch.nn.utils.clip_grad_norm_(actor.parameters(), 1.0)
            optimizer.step()
        on_epoch()
    return float(losses.mean())
