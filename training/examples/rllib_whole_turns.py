"""Trains RLlib's stock PPO on whole turns, with one network for all seats. It needs the `ray` extra."""

from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.env.wrappers.pettingzoo_env import PettingZooEnv
from ray.tune import register_env

import calbench_env
from calbench_training import connected_ray

GAME = {"actions": "turns", "num_agents": 2, "num_slots": 3, "num_meetings": 1, "max_sweeps": 1}


def train(iterations: int) -> list[float]:
    """Return the mean score of the recent games after each iteration."""
    with connected_ray():
        register_env("calbench", lambda settings: PettingZooEnv(calbench_env.env(**settings)))
        algorithm = (
            PPOConfig()
            .environment("calbench", env_config=GAME)
            .env_runners(num_env_runners=0)
            .multi_agent(policies={"shared"}, policy_mapping_fn=lambda *_, **__: "shared")
            .training(gamma=1.0, lr=1e-3, train_batch_size_per_learner=512, num_epochs=4)
            .debugging(seed=0)
            .build_algo()
        )
        results = [algorithm.train()["env_runners"] for _ in range(iterations)]
        algorithm.stop()
    return [float(result["agent_episode_returns_mean"]["agent_0"]) for result in results]


if __name__ == "__main__":
    print("mean scores:", [round(score, 2) for score in train(10)])
