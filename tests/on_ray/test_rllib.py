import json
import os
import shlex
from pathlib import Path

import pytest
import ray
from ray import tune
from ray.rllib.algorithms import Algorithm
from torch import nn

from calbench_agents import Learned
from calbench_env import InputError
from calbench_env.metrics.score import Weights
from calbench_training import connected_ray, load_policy, load_recipe, rllib_config, train
from calbench_training.rllib import runners
from damaged_training import ALWAYS_REFUSED, refusals_after_damage, train_until
from helpers import start_command
from test_docs import NEEDS_RAY, blocks, run_commands

pytestmark = pytest.mark.filterwarnings("ignore:the real game was never reached")

TINY = {"rllib": {"runners": 0}, "evaluation": {"games": 2, "times": 2}}
TINY["ppo"] = {"steps": 1024, "envs": 8, "rollout_steps": 32, "batch_size": 64}
LESSONS = {"teacher": "imap", "lessons": 2, "games": 3, "epochs": 1}


def tiny(**changes):
    return load_recipe("rllib", TINY | {name: TINY.get(name, {}) | table for name, table in changes.items()})


def own_actor():
    """A local class is sent to Ray's processes whole, as one in a user's script is."""

    class Plain(nn.Linear):
        def __init__(self, slot_features, context_features, outputs, size):
            super().__init__(slot_features, outputs)

        def forward(self, slots, context):
            return super().forward(slots)

    return Plain


def played(algorithm):
    return algorithm.train()["env_runners"]


@pytest.mark.parametrize("start", [{"imitation": LESSONS}, {"curriculum": {"channel": "ring"}}], ids=["taught", "not"])
def test_one_runner_trains_the_very_weights_of_the_local_trainer_and_resumes_like_it(tmp_path, start):
    mix = [{"share": 0.25, "teammates": "training"}, {"share": 0.25, "env": {"num_agents": 4, "num_slots": 7}}]
    recipe = tiny(rllib={"runners": 1}, env={"reward_mode": "individual"}, ppo={"mix": mix}, **start)
    local, weights = recipe.model_copy(update={"rllib": None}), []
    with connected_ray(cpus=1):
        for each, folder in ((recipe, tmp_path / "rllib"), (local, tmp_path / "local")):
            train_until(each, folder, 3 if "imitation" in start else 2)
            weights.append(Learned(folder).fingerprint())
            assert [row["steps"] for row in train(each, folder, threads=1).curve][-2:] == [512, 1024]
            weights.append(Learned(folder).fingerprint())
    assert weights[:2] == weights[2:]
    assert weights[0] != weights[1]


def test_two_runners_train_a_network_for_each_seat_and_eval_plays_them(calbench, read_csv):
    settings = ["rllib.networks=each", "env.reward_mode=individual", "evaluation.times=1", "evaluation.games=50"]
    flags = ["--steps=150000", "--threads=1", *(f"--set={setting}" for setting in settings)]
    result = calbench("train", "rllib", "--out", "run", *flags)
    assert result.status == 0, result.err
    first, last = read_csv("run/curve.csv")
    assert float(last["score"]) - float(last["score_margin"]) > float(first["score"])
    generate, evaluate = (shlex.split(line)[1:] for line in result.out.splitlines()[-2:])
    calbench(*generate)
    summary, _ = json.loads(calbench(*evaluate, "--no-exposure", "--json").out)["summaries"]
    assert (summary["games"], summary["figures"]["invalid_turns"]["mean"]) == (36, 0)
    assert len({Learned(path).fingerprint() for path in Path("run").glob("*.npz")}) == 3
    assert "name them all: learned:run/seat-0.npz," in calbench("eval", "--team", "learned:run").err


def test_a_run_joins_a_cluster_whose_runners_find_a_teammate_in_its_folder(calbench):
    settings = ["rllib.runners=1", "ppo.envs=2", "evaluation.games=2", "env.num_slots=6"]
    command = ["train", "selfplay", "--steps=1", "--teammates=mute.py:Mute", *(f"--set={each}" for each in settings)]
    with connected_ray(cpus=1):
        Path("elsewhere").mkdir()
        Path("elsewhere/mute.py").write_text("class Mute:\n    def act(self, view):\n        return []\n")
        address = ray.get_runtime_context().gcs_address
        with start_command(*command, "--out=run", "--ray", address, cwd="elsewhere") as process:
            errors = process.communicate()[1]
    assert process.returncode == 0, errors
    assert "is not compiled" in errors  # The runner's warning.
    assert Path("elsewhere/run/policy.npz").exists()


def kill(algorithm, runner):
    algorithm.env_runner_group.foreach_env_runner(lambda _: os._exit(1), remote_worker_ids=[runner])


def test_a_dead_runner_is_replaced_and_an_error_in_one_is_raised(monkeypatch):
    counts, config = [], rllib_config(tiny(rllib={"runners": 1}), actor=own_actor())
    config.callbacks(on_train_result=lambda result, **_: counts.append(result["num_env_steps_sampled_lifetime"]))
    with connected_ray(cpus=1):
        algorithm = config.build_algo()
        with monkeypatch.context() as patched:
            patched.setattr(runners, "_CODE", ["another"])
            with pytest.raises(InputError, match="a runner has other CalBench code"):
                algorithm.train()
        algorithm.train()
        kill(algorithm, 1)
        algorithm.train()
        assert algorithm.env_runner_group.num_remote_worker_restarts() == 1
        algorithm.stop()
    assert counts == [256, 512]


def test_training_goes_on_with_the_runners_that_are_left_until_there_are_none():
    config = rllib_config(tiny(rllib={"runners": 2}))
    config.fault_tolerance(max_num_env_runner_restarts=0, env_runner_health_probe_timeout_s=0.1)
    with connected_ray(cpus=2):
        algorithm = config.build_algo()
        kill(algorithm, 1)
        assert played(algorithm)["num_env_steps_sampled_lifetime"] == 128
        kill(algorithm, 2)
        with pytest.raises(InputError, match="every runner has died"):
            algorithm.train()
        algorithm.stop()
        with pytest.raises(UserWarning, match=r"Ray has 2 CPU\(s\) for 3 runners"):
            config.env_runners(num_env_runners=3).build_algo()


def test_rllibs_returns_are_the_scores_of_the_games_that_ended(monkeypatch):
    def watch(runner, games, actions, observations, rewards, ended, infos):
        if ended.any():  # Training raises the environment's price of a failure, so that it can tell them apart.
            failures = 2 * (1 - infos["final_info"]["success_rate"][ended])
            raised = games.env.settings.weights.failure - Weights().failure
            scores.extend(infos["final_info"]["score"][ended] + raised * failures)
        add_rewards(runner, games, actions, observations, rewards, ended, infos)

    add_rewards = runners.Runner._add_rewards
    monkeypatch.setattr(runners.Runner, "_add_rewards", watch)
    with connected_ray():
        for teammates, seats in ((None, 3), ("training", 1)):
            algorithm = rllib_config(tiny().model_copy(update={"teammates": teammates})).build_algo()
            for _ in range(2):  # Some games begin in one rollout, and end in the next.
                scores = []
                result = played(algorithm)
                mean, by_seat = sum(scores) / len(scores), result["agent_episode_returns_mean"]
                assert (result["num_episodes"], list(by_seat)) == (len(scores), [0, 1, 2])
                assert result["episode_return_mean"] == pytest.approx(seats * mean)
                assert (by_seat == pytest.approx(dict.fromkeys(by_seat, mean))) == (teammates is None)
            algorithm.stop()


def test_rllibs_names_change_the_recipe():
    config = rllib_config(tiny())
    assert config.to_recipe() == tiny()
    config.training(lr=0.01, lambda_=0.5, clip_param=0.1, entropy_coeff=0.02, minibatch_size=32, num_epochs=3, gamma=1)
    config.env_runners(num_env_runners=5, rollout_fragment_length=9).environment(env_config={"num_slots": 8})
    config.debugging(seed=4).recipe["turns"]["word_price"] = 0.7
    config.validate()
    ppo = {"learning_rate": 0.01, "gae_lambda": 0.5, "clip_range": 0.1, "entropy": 0.02, "batch_size": 32}
    ppo |= {"epochs": 3, "rollout_steps": 9}
    expected = tiny(ppo=ppo, rllib={"runners": 5}, env={"num_slots": 8}, turns={"word_price": 0.7})
    assert config.to_recipe() == expected.model_copy(update={"seed": 4})


def test_what_the_algorithm_cannot_obey_is_refused_by_name():
    configs = {
        "gamma": rllib_config(tiny()).training(gamma=0.99),
        "num_learners": rllib_config(tiny()).learners(num_learners=2),
        "evaluation_interval": rllib_config(tiny()).evaluation(evaluation_interval=1),
        "ppo.learning_rate": rllib_config(tiny()).training(lr=[[0, 0.01], [100, 0.0]]),
        "imitation.teacher": rllib_config(tiny(imitation=LESSONS)),
        "start_from": rllib_config(tiny().model_copy(update={"start_from": "learned"})),
    }
    with connected_ray():
        for name, config in configs.items():
            with pytest.raises(InputError, match=f"^{name}: "):
                config.build_algo()
    with pytest.raises(InputError, match=r"^rllib: is missing"):
        rllib_config(load_recipe("scratch"))
    with pytest.raises(InputError, match=r"^callback: cannot go with the table rllib"):
        train(tiny(), callback=lambda *_: True)


def test_tune_searches_a_setting_with_ones_own_actor_and_its_checkpoints_play_and_resume(tmp_path):
    actor = own_actor()
    config = rllib_config(tiny(), actor=actor).training(lr=tune.grid_search([0.001, 0.01]))
    run = tune.RunConfig(storage_path=str(tmp_path), checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=True))
    with connected_ray(cpus=2):
        results = tune.Tuner(config.algo_class, param_space=config, run_config=run).fit()
        assert [result.metrics["num_env_steps_sampled_lifetime"] for result in results] == [1024, 1024]
        folders = [result.checkpoint.path for result in results]
        algorithm = Algorithm.from_checkpoint(folders[0])
        algorithm.save(str(tmp_path / "restored"))
        updates = algorithm.get_state()["optimizer"]["critic"]["state"][0]["step"]
        result = algorithm.train()
        algorithm.stop()
    first, second, restored = (load_policy(each, actor).fingerprint() for each in (*folders, tmp_path / "restored"))
    assert restored == first != second
    assert (result["num_env_steps_sampled_lifetime"], result["training_iteration"]) == (1280, 5)
    assert updates >= 4  # At least one in each of the trial's rollouts.


def test_a_damaged_folder_of_several_networks_gives_the_same_result_or_is_refused(tmp_path):
    recipe = tiny(rllib={"networks": "each"}, imitation=LESSONS, ppo={"steps": 256})
    with connected_ray():
        train(recipe, tmp_path / "run", threads=1)
        assert refusals_after_damage(recipe, tmp_path / "run", tmp_path) == ALWAYS_REFUSED


def test_the_code_of_the_manual_runs(calbench, dead_url):
    run_commands(NEEDS_RAY, calbench, dead_url)
    (code,) = blocks(NEEDS_RAY, "python")
    exec(code, names := {})
    assert list(names["result"]["env_runners"]["agent_episode_returns_mean"]) == [0, 1, 2]
