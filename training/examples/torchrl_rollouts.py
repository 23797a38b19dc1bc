"""Collects rollouts with TorchRL, from a network that all seats share. It needs `pip install torchrl`."""

from typing import Any

import torch
from tensordict.nn import TensorDictModule
from torchrl.collectors import Collector
from torchrl.envs import PettingZooWrapper
from torchrl.modules import MaskedCategorical, ProbabilisticActor

import calbench_env


def collect(batches: int, **settings: Any) -> Any:
    """Each step holds an entry for every seat, but only the seat whose `mask` is set acts."""
    game = calbench_env.env(strict=True, **settings)
    env = PettingZooWrapper(game, use_mask=True, group_map={"seats": game.possible_agents}, seed=0)
    network = torch.nn.Linear(game.layout.num_features, game.layout.num_actions)
    policy = ProbabilisticActor(
        TensorDictModule(network, [("seats", "observation", "observation")], [("seats", "logits")]),
        in_keys={"logits": ("seats", "logits"), "mask": ("seats", "action_mask")},
        out_keys=[("seats", "action")],
        distribution_class=MaskedCategorical,
    )
    collector = Collector(
        env, policy, frames_per_batch=500, total_frames=500 * batches, auto_register_policy_transforms=False
    )
    return torch.cat([batch.clone() for batch in collector])


if __name__ == "__main__":
    steps = collect(4, num_agents=3, num_slots=6, num_meetings=2, meeting_size=2, max_sweeps=2)
    print(f"{len(steps)} steps and {steps['next', 'done'].sum()} whole games")
    print("rewards by seat:", steps["next", "seats", "reward"].sum(0).flatten().tolist())
