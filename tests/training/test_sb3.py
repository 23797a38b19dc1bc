"""Stable-Baselines3 on the environments, with our `VecEnv` and policy."""

import gymnasium
import numpy as np
import pytest
import torch
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.evaluation import evaluate_policy
from stable_baselines3 import PPO
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

import calbench_env
from calbench_agents import Learned
from calbench_agents.learned.network import NetworkSettings
from calbench_env import InputError
from calbench_env.encoding import Layout
from calbench_eval import play
from calbench_training import SelfPlayVecEnv, SlotPolicy
from calbench_training.sb3.actor import Actor
from helpers import random_steps, scenario

SMALL = {"num_agents": 3, "num_slots": 4, "num_meetings": 2, "meeting_size": 2}
# Only slot 2 is free for all, though each agent has a lower free one. The optimum is to book it without a word: 0.
TINY = scenario([". 9 .", "9 . .", ". 9 ."], [0, 1, 2])


class BooksSlotTwo:
    def act(self, view):
        return [calbench_env.Schedule(2)] if view.phase == "decision" else []


@pytest.mark.filterwarnings("ignore:.*masked out")
def test_its_checker_passes():
    check_env(gymnasium.make("calbench_env:CalBench-v0"), skip_render_check=False)


@pytest.mark.parametrize("seat", range(3))
@pytest.mark.slow
def test_stock_maskable_ppo_learns_the_optimum_in_each_seat(seat):
    settings = {"teammates": BooksSlotTwo, "seat": seat, "scenarios": [TINY], "max_sweeps": 1}
    env = VecMonitor(DummyVecEnv([lambda: gymnasium.make("calbench_env:CalBench-v0", **settings)] * 16))
    model = MaskablePPO("MultiInputPolicy", env, 3e-3, n_steps=16, batch_size=128, gamma=1, n_epochs=4, seed=seat)
    assert evaluate_policy(model, model.get_env(), 20, deterministic=False)[0] < -0.3
    assert evaluate_policy(model.learn(6000), model.get_env(), 2)[0] == 0


@pytest.mark.slow
def test_in_self_play_every_seat_learns_the_optimum_together():
    env = SelfPlayVecEnv(128, scenarios=[TINY], max_sweeps=1)
    model = MaskablePPO(SlotPolicy, env, n_steps=32, batch_size=256, n_epochs=2, gamma=1, learning_rate=3e-3, seed=0)

    def metrics():
        return play(TINY, [Learned(model.policy.actor.export()) for _ in range(3)], max_sweeps=1).metrics()

    assert metrics().score == -1
    model.learn(120_000)
    assert [agent.score for agent in metrics().agents] == [0, 0, 0]


def test_stock_maskable_ppo_trains_on_the_vec_env_and_carries_over_to_one_seat():
    model = MaskablePPO(
        "MultiInputPolicy", VecMonitor(SelfPlayVecEnv(16, strict=True, max_sweeps=1, **SMALL)), n_steps=128, n_epochs=1
    )
    model.learn(1)
    assert -3 < model.ep_info_buffer[0]["r"] < 0
    assert model.observation_space == gymnasium.make("calbench_env:CalBench-v0", **SMALL).observation_space


def test_the_vec_env_is_the_vector_environment():
    env, reference = SelfPlayVecEnv(3, **SMALL), calbench_env.vector_env(3, seed=7, **SMALL)
    env.seed(7)
    observation, (expected, _) = env.reset(), reference.reset()
    for _ in range(8):
        assert np.array_equal(observation["observation"], expected["observation"])
        assert np.array_equal(env.env_method("action_masks", indices=[2]), expected["action_mask"][2:])
        observation, rewards, ended, infos = env.step(np.zeros(3, int))
        expected, paid, terminated, _, extra = reference.step(np.zeros(3, int))
        assert (rewards.tolist(), ended.tolist()) == (paid.tolist(), terminated.tolist())
    assert np.array_equal(infos[1]["terminal_observation"]["observation"], extra["final_obs"][1]["observation"])
    assert (env.has_attr("action_masks"), env.has_attr("nothing")) == (True, False)


def test_a_seed_and_options_apply_to_the_next_reset_only():
    """Fails if `VecEnv` renames `_seeds`, `_options`, `_reset_seeds` or `_reset_options`."""
    env, scenarios = SelfPlayVecEnv(1, **SMALL), []
    for seed in (7, None, 7):
        if seed:
            env.seed(seed)
        env.reset()
        scenarios.append(env.games.scenario(0))
    assert scenarios[0] == scenarios[2] != scenarios[1]
    env.set_options({"scenario": scenarios[0]})
    first, second = (env.reset()["observation"] for _ in range(2))
    env.seed(7)
    assert np.array_equal(first, env.reset()["observation"])
    assert not np.array_equal(first, second)


def test_options_may_give_a_scenario_to_some_games_only():
    env, drawn = SelfPlayVecEnv(2, seed=0, **SMALL), SelfPlayVecEnv(2, seed=0, **SMALL)
    env.set_options([{"scenario": scenario([". . . 7"] * 3, [0, 1])}, {}])
    assert np.array_equal(env.reset()["observation"][1], drawn.reset()["observation"][1])
    assert [errand.cost for errand in env.games.scenario(0).errands] == [7] * 3
    env.set_options([{}, {"teammates": "imap"}])
    with pytest.raises(InputError, match="teammates: is not an option"):
        env.reset()


def test_a_policy_saved_alone_keeps_its_network_size(tmp_path):
    """Fails if Stable-Baselines3 stops calling `_build` or `_get_constructor_parameters`."""
    env = calbench_env.env(**SMALL)
    spaces = env.observation_space("agent_0"), env.action_space("agent_0")
    SlotPolicy(*spaces, lambda _: 0.1, {"slot_width": 4}).save(tmp_path / "policy.pt")
    assert SlotPolicy.load(tmp_path / "policy.pt").actor.size == NetworkSettings(slot_width=4)


@pytest.mark.parametrize("settings", [{"reward_mode": "individual"}, {"copy": False}, {"autoreset_mode": "NextStep"}])
def test_the_vec_env_refuses_what_would_train_on_wrong_numbers(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        SelfPlayVecEnv(2, **settings)


@pytest.mark.parametrize(("agents", "slots", "blocks"), [(5, 16, 2), (2, 3, 1), (1, 1, 3)])
def test_the_numpy_network_is_the_torch_one(agents, slots, blocks):
    layout, size = Layout(agents, slots), NetworkSettings(blocks=blocks, slot_width=8, context_width=12)
    assert vars(Layout.of_sizes(layout.num_features, layout.num_actions)) == vars(layout)
    actor = Actor(layout, size)
    for parameter in actor.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    network = actor.export()
    assert {name: array.shape for name, array in network.arrays.items()} == network.array_shapes()
    env = calbench_env.env(num_agents=agents, num_slots=slots, num_meetings=1)
    env.reset(seed=0)
    seen = np.array([env.observe(agent)["observation"] for agent in random_steps(env, 0)])
    expected = actor(torch.tensor(seen))[0].detach().numpy()
    assert np.allclose([network.logits(one) for one in seen], expected, atol=1e-4)


def test_the_network_treats_every_slot_alike():
    layout = Layout(3, 4)
    network = Actor(layout, NetworkSettings()).export()
    observation, order = np.random.default_rng(0).random(layout.num_features, np.float32), [2, 0, 3, 1]
    shuffled = observation.copy()
    layout.split(shuffled)[2][:] = layout.split(observation)[2][order]
    before, after = (network.logits(one)[layout.slot_actions_start :].reshape(4, -1) for one in (observation, shuffled))
    assert np.allclose(after, before[order], atol=1e-6)
    assert not np.allclose(after, before, atol=1e-6)


def test_the_policy_draws_only_open_actions_by_the_stock_distributions_probabilities(tmp_path):
    model = MaskablePPO(SlotPolicy, SelfPlayVecEnv(4000, seed=0, **SMALL), n_steps=1, batch_size=100, seed=0)
    model.env.reset()
    observation = {key: rows[:1].repeat(4000, 0) for key, rows in model.env.step(np.full(4000, 2))[0].items()}
    tensors, masks = model.policy.obs_to_tensor(observation)[0], observation["action_mask"]
    with torch.no_grad():
        actions, _, log_probs = model.policy(tensors, action_masks=masks)
        stock = model.policy.get_distribution(tensors, masks)
        _, again, entropies = model.policy.evaluate_actions(tensors, actions, torch.tensor(masks))
    assert masks[0, actions].all()
    assert np.allclose(np.bincount(actions, minlength=masks.shape[1]) / 4000, stock.distribution.probs[0], atol=0.025)
    assert all(torch.allclose(ours, stock.log_prob(actions), atol=1e-5) for ours in (log_probs, again))
    assert torch.allclose(entropies, stock.entropy(), atol=1e-5)
    model.save(tmp_path / "model.zip")
    restored = MaskablePPO.load(tmp_path / "model.zip")
    assert np.array_equal(
        *(one.predict(observation, deterministic=True, action_masks=masks)[0] for one in (model, restored))
    )


def test_stock_ppo_plays_whole_turns_with_no_masks():
    games = SelfPlayVecEnv(4, actions="turns", num_agents=3, num_slots=5, num_meetings=1, max_sweeps=1)
    assert PPO("MlpPolicy", games, n_steps=16, n_epochs=1, device="cpu").learn(64).num_timesteps == 64
    with pytest.raises(InputError, match="whole turns have no masks"):
        games.action_masks()
