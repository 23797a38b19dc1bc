"""Collects rollouts with TorchRL, from a network that all seats share. It needs `pip install torchrl`."""

from typing import Any

import torch
from tensordict.nn import TensorDictModule
from torchrl.collectors import Collector
from torchrl.envs import PettingZooWrapper
from torchrl.modules import MaskedCategorical, ProbabilisticActor

import calbench_env
from calbench_env.encoding import Layout
from calbench_env.turns import TurnLayout


def masked_policy(layout: Layout) -> Any:
    network = torch.nn.Linear(layout.num_features, layout.num_actions)
    return ProbabilisticActor(
        TensorDictModule(network, [("seats", "observation", "observation")], [("seats", "logits")]),
        in_keys={"logits": ("seats", "logits"), "mask": ("seats", "action_mask")},
        out_keys=[("seats", "action")],
        distribution_class=MaskedCategorical,
    )


def whole_turn_policy(layout: TurnLayout) -> Any:
    """Each entry of a whole turn is sampled from its own logits."""
    sizes = layout.nvec.tolist()
    network = torch.nn.Linear(layout.num_features, sum(sizes))

    def sample(observation: torch.Tensor) -> torch.Tensor:
        entries = network(observation).split(sizes, -1)
        return torch.cat([torch.multinomial(logits.softmax(-1), 1) for logits in entries], -1)

    return TensorDictModule(sample, [("seats", "observation")], [("seats", "action")])


def collect(batches: int, **settings: Any) -> Any:
    """Each step holds an entry for every seat, but only the seat whose `mask` is set acts."""
    game = calbench_env.env(strict=True, **settings)
    env = PettingZooWrapper(game, use_mask=True, group_map={"seats": game.possible_agents}, seed=0)
    policy = whole_turn_policy(game.turn_layout) if game.turn_layout else masked_policy(game.layout)
    collector = Collector(
        env, policy, frames_per_batch=500, total_frames=500 * batches, auto_register_policy_transforms=False
    )
    return torch.cat([batch.clone() for batch in collector])


if __name__ == "__main__":
    for actions in ("integers", "turns"):
        steps = collect(4, actions=actions, num_agents=3, num_slots=6, num_meetings=2, meeting_size=2, max_sweeps=2)
        print(f"{len(steps)} steps of {actions} and {steps['next', 'done'].sum()} whole games")
        print("rewards by seat:", steps["next", "seats", "reward"].sum(0).flatten().tolist())
