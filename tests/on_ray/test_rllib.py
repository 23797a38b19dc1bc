import json
import os
import shlex
import time
from collections import Counter
from pathlib import Path

import pytest
import torch
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.env.env_context import EnvContext
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from stable_baselines3.common.logger import Logger

from calbench_agents import Learned
from calbench_training import connected_ray, load_recipe, rllib_config, train
from calbench_training.rllib import RllibEnv, TwoRateLearner
from calbench_training.trainer.loop import learner_class_for
from damaged_training import ALWAYS_REFUSED, refusals_after_damage, train_until
from helpers import start_command
from test_docs import NEEDS_RAY, blocks, run_commands

TINY = {"rllib": {"runners": 0}, "evaluation": {"games": 2, "times": 2}}
TINY |= {"ppo": {"steps": 512, "envs": 4, "rollout_steps": 64, "batch_size": 64, "epochs": 1}}
TINY["ppo"] |= {"free_talk": 0, "critic_first": 0}


def tiny(**changes):
    return load_recipe("rllib", TINY | {name: TINY.get(name, {}) | table for name, table in changes.items()})


@pytest.mark.parametrize("mode", ["team", "individual"])
@pytest.mark.parametrize("networks", ["shared", "each"])
def test_rllibs_return_is_our_score_for_every_seat(mode, networks):
    class Compare(RLlibCallback):
        def on_episode_end(self, *, episode, prev_episode_chunks, env, env_index, **_):
            game = env.envs[env_index].unwrapped.env
            metrics, chunks = game.metrics(), [*(prev_episode_chunks or ()), episode]
            acted = {attempt.agent for record in game.game.rounds for attempt in record.attempts}
            for seat in range(len(game.possible_agents)):
                theirs = sum(
                    chunk.agent_episodes[seat].get_return() for chunk in chunks if seat in chunk.agent_episodes
                )
                ours = metrics.score if mode == "team" else metrics.agents[seat].score
                pairs.append((theirs, ours))
                kinds[len(chunks) > 1, seat in acted] += 1

    pairs, kinds = [], Counter()
    recipe = tiny(env={"reward_mode": mode, "num_agents": 5}, rllib={"networks": networks})
    runner = MultiAgentEnvRunner(rllib_config(recipe).callbacks(Compare))
    for _ in range(15):
        runner.sample(num_timesteps=200)
    assert [theirs for theirs, _ in pairs] == [ours for _, ours in pairs]
    assert len({ours for _, ours in pairs}) > 20
    assert len(kinds) == 4  # Games within one batch and across two; seats that had a turn and seats that had none.


def test_the_rows_that_rllib_adds_to_episodes_do_not_shift_the_advantages():
    # With one minibatch and one epoch, the policy's loss is minus the mean advantage of the real steps.
    with connected_ray():
        algorithm = rllib_config(tiny()).training(minibatch_size=None).build_algo()
        loss = algorithm.train()["learners"]["shared"]["policy_loss"]
        algorithm.stop()
    assert loss == pytest.approx(0, abs=1e-5)


def test_a_minibatch_with_no_real_step_gives_no_nan():
    class OnlyPadding(TwoRateLearner):
        def compute_loss_for_module(self, *, batch, **given):
            return super().compute_loss_for_module(batch={**batch, "loss_mask": batch["loss_mask"] & False}, **given)

        def postprocess_gradients(self, gradients):
            finite.extend(bool(gradient.isfinite().all()) for gradient in gradients.values() if gradient is not None)
            return super().postprocess_gradients(gradients)

    finite = []
    with connected_ray():
        algorithm = rllib_config(tiny()).learners(learner_class=OnlyPadding).build_algo()
        algorithm.train()
        algorithm.stop()
    assert set(finite) == {True}


def test_a_seed_gives_the_same_weights_in_any_process(calbench):
    settings = ["rllib.networks=each", "rllib.runners=1", "evaluation.games=2", "evaluation.times=1"]
    settings += ["ppo.envs=4", "ppo.steps=2000", "ppo.free_talk=1000", "ppo.critic_first=0"]
    command = ["train", "rllib", "--threads=1", *(f"--set={setting}" for setting in settings)]
    for hashing in "12":
        with start_command(*command, "--out", hashing, env=os.environ | {"PYTHONHASHSEED": hashing}) as process:
            errors = process.communicate()[1]
        assert process.returncode == 0, errors
    one, other = ([Learned(f"{run}/seat-{seat}.npz").fingerprint() for seat in range(3)] for run in "12")
    assert one == other


def test_a_busy_runner_still_gets_the_latest_weights():
    with connected_ray(cpus=1):
        algorithm = rllib_config(tiny(rllib={"runners": 1})).build_algo()
        runners, learners = algorithm.env_runner_group, algorithm.learner_group
        (learner,) = (found.get() for found in learners.foreach_learner(lambda learner: learner))
        runners.foreach_env_runner_async(lambda _: time.sleep(2))
        for bias in (1.0, 2.0):
            learner.module["shared"].actor.global_head.bias.data[0] = bias
            runners.sync_weights(from_worker_or_learner_group=learners, inference_only=True)
        held = runners.foreach_env_runner(
            lambda runner: runner.module["shared"].actor.global_head.bias[0].item(), local_env_runner=False
        )
        algorithm.stop()
    assert held == [2.0]


def test_runners_with_neighbouring_seeds_play_different_games():
    def first_scenario(runner, seed):
        env = RllibEnv(EnvContext({}, worker_index=runner))
        env.reset(seed=seed)
        return env.env.game.scenario

    assert first_scenario(1, 7) == first_scenario(1, 7) != first_scenario(2, 7)


@pytest.mark.parametrize("flags", ["", "--set env.reward_mode=individual --set rllib.networks=each"])
def test_a_short_run_with_two_runners_improves_and_eval_plays_its_weights(calbench, read_csv, flags):
    short = "--steps 40000 --set ppo.free_talk=20000 --set evaluation.times=1 --set evaluation.games=100"
    result = calbench("train", "rllib", "--out", "run", *short.split(), *flags.split())
    assert result.status == 0, result.err
    first, last = read_csv("run/curve.csv")
    least_gain = 0 if flags else 0.1  # Separate networks learn more slowly, and how fast varies with the processor.
    assert float(last["score"]) - float(last["score_margin"]) > float(first["score"]) + least_gain
    generate, evaluate = (shlex.split(line)[1:] for line in result.out.splitlines()[-2:])
    calbench(*generate)
    summary, _ = json.loads(calbench(*evaluate, "--json").out)["summaries"]
    assert (summary["games"], summary["figures"]["invalid_turns"]["mean"]) == (36, 0)
    assert len({Learned(path).fingerprint() for path in Path("run").glob("*.npz")}) == (3 if flags else 1)
    assert ("name them all: learned:run/seat-0.npz," in calbench("eval", "--team", "learned:run").err) == bool(flags)


def test_an_interrupted_run_resumes_with_its_optimiser_and_keeps_the_other_library_out(tmp_path):
    def interrupt(row):
        if row["steps"]:
            raise KeyboardInterrupt

    def updates():
        (state,) = torch.load(tmp_path / "checkpoint.pt", weights_only=True)["optimizer"].values()
        return int(state["state"][0]["step"])

    with pytest.raises(KeyboardInterrupt):
        train(tiny(), tmp_path, on_evaluation=interrupt)
    halfway, run = updates(), train(tiny(), tmp_path)
    assert [row["steps"] // 256 for row in run.curve] == [0, 1, 2]
    assert updates() >= 2 * halfway - 1 > 1
    with pytest.raises(ValueError, match=r"other rllib"):
        train(tiny().model_copy(update={"rllib": None}), tmp_path)


@pytest.mark.parametrize("finished", [False, True])
def test_a_damaged_folder_gives_the_same_result_or_is_refused(tmp_path, finished):
    # The unfinished run stops in imitation and has no PPO, so that no repeat has to start RLlib's algorithm.
    lessons = {"teacher": "imap", "lessons": 2, "games": 3, "epochs": 1}
    recipe = tiny(rllib={"networks": "each"}, imitation=lessons, ppo={"steps": 256 if finished else 0})
    with connected_ray():
        if finished:
            train(recipe, tmp_path / "run", threads=1)
        else:
            train_until(recipe, tmp_path / "run", 1)
        refused = refusals_after_damage(recipe, tmp_path / "run", tmp_path)
    assert refused == ALWAYS_REFUSED | ({} if finished else {"lessons/0.npz": ["empty", "half"]})


def test_talk_has_its_price_in_a_loop_of_ones_own():
    recipe = load_recipe("rllib")
    assert recipe.ppo.free_talk > 0
    assert rllib_config(recipe).env_config == recipe.env | {"strict": True}


def test_the_runners_start_from_the_runs_weights_and_only_the_critic_learns_at_first():
    recipe = tiny(ppo={"critic_first": 100}, rllib={"runners": 1})
    logger = Logger(None, [])
    logger.dump = lambda step: None
    with learner_class_for(recipe, None) as make:
        learner = make(recipe, 0, torch.device("cpu"), logger)
        (actor,) = learner.actors
        with torch.no_grad():
            actor.global_head.bias[0] = 100  # Every turn is a pass, so two meetings of two take eight steps.
        before = {name: value.clone() for name, value in learner.policy.state_dict().items()}
        learner.learn_once()
        after = learner.policy.state_dict()
        assert {name.split(".")[1] for name in before if not torch.equal(before[name], after[name])} == {"critic"}
        assert logger.name_to_value["rollout/ep_len_mean"] == 8
        learner.close()


def test_the_code_of_the_manual_runs(calbench, dead_url):
    run_commands(NEEDS_RAY, calbench, dead_url)
    (code,) = blocks(NEEDS_RAY, "python")
    exec(code, names := {})
    assert names["result"]["env_runners"]["num_env_steps_sampled_lifetime"] > 0
