"""Fits the actor to a teacher's examples."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from calbench_training.actor import Actor, masked_log_probs
from calbench_training.imitation.demonstrations import Examples
from calbench_training.recipe import Imitation

# The lowest probability of sampling an example, so that the network does not forget those it already gets right.
_MIN_SAMPLING_PROB = 0.15
_EASY_LOSS = 0.02


def fit(
    actor: Actor, lessons: Sequence[Examples], settings: Imitation, seed: int, on_epoch: Callable[[], object]
) -> float:
    """Minimise cross-entropy, and return the mean of each example's most recent loss.

    Most steps are passes and routine answers, which are learned at once. So each epoch after the first samples examples
    in proportion to their last loss, with importance weights that keep the gradient unbiased.
    """
    observations, masks, actions = (torch.from_numpy(np.concatenate(part)) for part in zip(*lessons, strict=True))
    device, rng = next(actor.parameters()).device, torch.Generator().manual_seed(seed)
    optimizer = torch.optim.AdamW(actor.parameters(), settings.learning_rate, (0.9, 0.99), fused=True)
    losses = torch.ones(len(actions))
    for epoch in range(settings.epochs):
        probs = (losses / _EASY_LOSS).clamp(_MIN_SAMPLING_PROB, 1)
        drawn = torch.bernoulli(probs, generator=rng).nonzero()[:, 0]
        batches = drawn[torch.randperm(len(drawn), generator=rng)].split(settings.batch_size)
        for index, batch in enumerate(batches):
            progress = (epoch + (index + 1) / (len(batches) + 1)) / settings.epochs
            optimizer.param_groups[0]["lr"] = settings.learning_rate * min(20 * progress, 1 - progress)
            logits, _ = actor(observations[batch].to(device, torch.float32))
            loss = -masked_log_probs(logits, masks[batch]).gather(1, actions[batch, None].to(device))[:, 0]
            losses[batch] = loss.detach().cpu()
            optimizer.zero_grad()
            (loss / probs[batch].to(device)).mean().backward()
            torch.nn.utils.clip_grad_norm_(actor.parameters(), 1.0)
            optimizer.step()
        on_epoch()
    return float(losses.mean())
