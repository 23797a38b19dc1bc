"""PPO's rollout buffer, adapted to games in which seats take turns and most steps are routine."""

from collections.abc import Generator
from typing import Any

import numpy as np
from sb3_contrib.common.maskable.buffers import MaskableDictRolloutBuffer, MaskableDictRolloutBufferSamples
from torch import Tensor

_SURE_ENTROPY = 0.01


class SeatBuffer(MaskableDictRolloutBuffer):
    """The caller must fill in `seats` and `entropies` for each step. The discount must be 1."""

    sure_share = 1.0

    def reset(self) -> None:
        super().reset()
        self.entropies = np.ones((self.buffer_size, self.n_envs), np.float32)
        self.seats = np.zeros((self.buffer_size, self.n_envs), np.int64)

    def compute_returns_and_advantage(self, last_values: Tensor, dones: np.ndarray) -> None:
        """Compute GAE along each seat's own steps, summing the rewards in between."""
        # Another seat's value estimate does not see this seat's choices, so bootstrapping from it would blur costs.
        games, ended = np.arange(self.n_envs), np.vstack([self.episode_starts[1:], dones])
        future = np.repeat(last_values.cpu().numpy().reshape(-1, 1), self.seats.max() + 1, axis=1)
        for step in reversed(range(self.buffer_size)):
            future = self.rewards[step, :, None] + future * (1 - ended[step, :, None])
            self.returns[step] = future[games, self.seats[step]]
            self.advantages[step] = self.returns[step] - self.values[step]
            future[games, self.seats[step]] = self.values[step] + self.gae_lambda * self.advantages[step]

    def get(self, batch_size: int | None = None) -> Generator[Any, None, None]:
        """Yield minibatches of all the high-entropy steps and a random `sure_share` of the low-entropy steps.

        Passes and routine answers give the actor hardly any gradient, and a sample of them is enough for the critic.
        The selection depends on the state and not on the action taken, so it favours no action.
        """
        order = np.random.permutation(self.entropies.size)
        unsure = self.entropies.ravel()[order] > _SURE_ENTROPY
        unsure[: max(2, round(self.sure_share * len(order)))] = True
        kept = np.random.permutation(order[unsure])
        # Split evenly, since advantages cannot be normalised in a very small last minibatch.
        for batch in np.array_split(kept, max(1, len(kept) // (batch_size or len(kept)))):
            at = np.divmod(batch, self.n_envs)
            observations = {key: self.to_torch(rows[at], copy=False) for key, rows in self.observations.items()}
            columns = (self.actions, self.values, self.log_probs, self.advantages, self.returns, self.action_masks)
            yield MaskableDictRolloutBufferSamples(observations, *[self.to_torch(column[at]) for column in columns])
