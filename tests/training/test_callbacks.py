"""Stable-Baselines3's callbacks on a training run."""

import numpy as np
import pytest
from stable_baselines3.common import callbacks
from stable_baselines3.common.vec_env import VecMonitor

import calbench_env
from calbench_agents import Learned
from calbench_env import InputError
from calbench_env.turns import TurnEncoder
from calbench_training import Recipe, SelfPlayVecEnv, TurnModel, train

pytestmark = pytest.mark.slow

GAME = {"num_agents": 3, "num_slots": 5, "num_meetings": 2, "meeting_size": 2, "max_sweeps": 2}


def brief(**changes):
    ppo = {"steps": 512, "envs": 8, "rollout_steps": 16, "batch_size": 64} | changes.pop("ppo", {})
    return Recipe(env=GAME | changes.pop("env", {}), ppo=ppo, evaluation={"games": 2, "times": 1}, **changes)


class Keep(callbacks.BaseCallback):
    def __init__(self, until=None):
        super().__init__()
        self.steps, self.events, self.until = [], [], until

    def _on_training_start(self):
        self.events.append("start")

    def _on_rollout_end(self):
        self.events.append(self.num_timesteps)

    def _on_training_end(self):
        self.events.append("end")

    def _on_step(self):
        self.steps.append(dict(self.locals))
        return self.num_timesteps != self.until


def test_a_list_of_stock_callbacks_saves_and_evaluates_and_leaves_the_run_unchanged(tmp_path):
    games = VecMonitor(SelfPlayVecEnv(2, actions="turns", seed=0, **GAME))
    evaluation = callbacks.EvalCallback(games, None, None, 4, 32, tmp_path, tmp_path, verbose=0)
    stock = [callbacks.CheckpointCallback(32, tmp_path), evaluation, callbacks.LogEveryNTimesteps(256), kept := Keep()]
    with pytest.warns(UserWarning, match="Training and eval env are not of the same type"):
        watched = train(brief(), tmp_path / "watched", threads=1, callback=stock)
    alone = train(brief(), tmp_path / "alone", threads=1)
    assert Learned(watched.weights).fingerprint() == Learned(alone.weights).fingerprint()
    assert kept.events == ["start", 128, 256, 384, 512, "end"]
    assert evaluation.evaluations_timesteps == [256, 512]
    assert -3 < evaluation.best_mean_reward < 0
    names = ["best_model", "rl_model_256_steps", "rl_model_512_steps"]
    assert sorted(path.stem for path in tmp_path.glob("*.zip")) == names
    assert TurnModel.load(tmp_path / "rl_model_256_steps.zip").num_timesteps == 256


def test_a_saved_model_predicts_the_turns_of_the_weights_that_it_was_saved_with(tmp_path):
    recipe = brief(imitation={"teacher": "imap", "lessons": 1, "games": 30}, ppo={"steps": 128})
    train(recipe, tmp_path / "run", callback=callbacks.CheckpointCallback(16, tmp_path))
    model, policy = TurnModel.load(tmp_path / "rl_model_128_steps.zip"), Learned(tmp_path / "run/imitation.npz")
    env = calbench_env.env(actions="turns", **GAME)
    env.reset(seed=0)
    while not env.game.over:
        action = model.predict(env.observe(env.agent_selection))[0]
        assert TurnEncoder().turn(env.view(), action) == policy.act(env.view())
        env.step(action)
    with pytest.raises(InputError, match=r"only through calbench_training\.train"):
        model.learn(1)


@pytest.mark.filterwarnings("ignore:sieve is not compiled")
@pytest.mark.parametrize(
    "changes", [{}, {"env": {"reward_mode": "individual"}}, {"teammates": "training"}, {"teammates": "sieve"}], ids=str
)
def test_infos_have_each_episode_and_its_last_observation(tmp_path, changes):
    train(brief(**changes), tmp_path, callback=(kept := Keep()))
    totals, episodes = np.zeros((8, 2)), []
    for step in kept.steps:
        totals += np.stack([step["rewards"], np.ones(8)], 1)
        assert [bool(info) for info in step["infos"]] == step["dones"].tolist()
        for game in np.flatnonzero(step["dones"]):
            info = step["infos"][game]
            episodes.append(info["episode"])
            assert [info["episode"]["r"], info["episode"]["l"]] == pytest.approx(totals[game])
            assert info["terminal_observation"].shape == step["new_obs"][game].shape
            assert not np.array_equal(info["terminal_observation"], step["new_obs"][game])
            totals[game] = 0
    assert list(kept.model.ep_info_buffer) == episodes[-100:]
    assert len(episodes) > 20
    assert all(-3 < episode["r"] <= 0 for episode in episodes)


def test_a_callback_stops_a_run_which_then_resumes(tmp_path):
    with pytest.warns(UserWarning, match="never reached: .* 0% of its price; resume it"):
        assert train(brief(), tmp_path, callback=(kept := Keep(until=160))).curve[-1]["steps"] == 160
    assert kept.events == ["start", 128, "end"]
    seen = []
    run = train(brief(), tmp_path, callback=lambda local, _: seen.append(local["self"].num_timesteps) or True)
    assert (seen[0], run.curve[-1]["steps"], run.shortfall) == (168, 544, None)
