"""`calbench train`: what it learns, what it writes, and how it resumes."""

import json
import re
import shlex
import shutil
import signal
import sys
import time

import numpy as np
import pytest
import torch
from stable_baselines3.common.logger import Logger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import calbench_training
from calbench_agents import Learned, Silent
from calbench_agents.learned.network import NetworkSettings
from calbench_env.aec import CalBenchEnv
from calbench_env.encoding import GlobalFeature, Layout
from calbench_env.metrics.intervals import mean_of
from calbench_training import load_recipe, train
from calbench_training.actor import Actor
from calbench_training.episodes import evaluate_held_out
from calbench_training.imitation import demonstrate
from calbench_training.sb3.learner import Sb3Learner, training_games
from helpers import FIXTURES, start_command

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_exposure")]

BRIEF = """
[env]
num_agents = 3
num_slots = 4
num_meetings = 2
meeting_size = 2
max_sweeps = 3
[network]
slot_width = 16
context_width = 32
[imitation]
lessons = 2
games = 10
epochs = 1
[ppo]
steps = 1024
envs = 8
rollout_steps = 32
batch_size = 64
[evaluation]
games = 4
times = 2
"""


@pytest.fixture
def brief(tmp_path):
    (tmp_path / "brief.toml").write_text(BRIEF)
    return tmp_path / "brief.toml"


@pytest.mark.usefixtures("real_plots")
def test_a_run_leaves_weights_that_eval_plays_a_curve_and_logs(calbench, brief, tmp_path, read_csv):
    result = calbench("train", brief, "--teacher", "imap", "--weight", "vps=0.6", "--seed", 5, "--out", "run")
    assert result.status == 0, result.err
    assert "--team learned:run/policy.npz --team imap --max-sweeps=3 --weight=vps=0.6" in result.out
    folder, curve = tmp_path / "run", read_csv("run/curve.csv")
    assert [(row["stage"], row["steps"]) for row in curve] == [
        *[("lesson 1", "0"), ("lesson 2", "0"), ("ppo", "512"), ("ppo", "1024")]
    ]
    assert {path.name for path in folder.iterdir()} - {".lock"} == {
        *("training.json", "checkpoint.pt", "policy.npz", "imitation.npz", "curve.csv", "curve.png", "tensorboard")
    }
    manifest = json.loads((folder / "training.json").read_text())
    assert (manifest["version"], manifest["seed"], manifest["env"]["weights"]) == (1, 5, {"vps": 0.6})
    logs = EventAccumulator(str(folder / "tensorboard")).Reload()
    assert logs.Scalars("held_out/score")[-1].value == pytest.approx(float(curve[-1]["score"]))
    assert {"imitation/loss", "train/value_loss", "rollout/ep_rew_mean"} <= set(logs.Tags()["scalars"])
    assert Learned(folder).fingerprint() != Learned(folder / "imitation.npz").fingerprint()

    calbench("generate", "--count", 2, "--agents", 3, "--slots", 4, "--meetings", 2, "--out", "tasks.jsonl")
    played = calbench("eval", "--team", "learned:run", "--tasks", "tasks.jsonl", "--max-sweeps", 3, "--json")
    assert json.loads(played.out)["summaries"][0]["errored"] == 0


def test_imitation_alone_comes_close_to_its_teacher(brief, tmp_path):
    lessons = {"teacher": "imap", "games": 250, "epochs": 12, "batch_size": 64, "silences": 0.0}
    recipe = load_recipe(brief, {"imitation": lessons, "ppo": {"steps": 0}, "evaluation": {"games": 40}})
    run = train(recipe, tmp_path / "run", threads=1)
    assert run.curve[-1]["score"] > run.references["imap"]["score"] - 0.05 > run.references["silent"]["score"]


def test_a_teacher_is_recorded_in_the_learners_seat_alone(brief):
    def examples(**changes):
        return demonstrate(load_recipe(brief, changes), 0, None, lambda: None)

    beside = examples(imitation={"teacher": "silent"}, teammates="imap")
    assert beside.masks[np.arange(len(beside.actions)), beside.actions].all()
    kinds = {int(action - 5) % 10 for action in beside.actions if action}
    assert kinds == {9}  # SCHEDULE, and none of IMAP's talk.


@pytest.mark.parametrize(
    "flags", [("--teammates", "sieve,imap"), ("--teammates", "imap", "--set", "env.reward_mode=individual")]
)
def test_it_trains_among_fixed_teammates(calbench, brief, flags):
    result = calbench("train", brief, *flags, "--steps", 256)
    assert result.status == 0, result.err


def test_each_kind_of_game_gets_its_share_and_its_own_scenarios(brief):
    mix = [{"share": 0.25}, {"share": 0.25, "env": {"costs": "uniform"}}, {"share": 0.01, "teammates": "imap"}]
    games = training_games(load_recipe(brief, {"ppo": {"envs": 16, "mix": mix}}), 0)
    games.reset()
    assert [part.num_envs for part in games.parts] == [8, 4, 4, 1]
    first, second, uniform = (part.games.scenario(0) for part in games.parts[:3])
    assert first != second
    assert {errand.cost for errand in uniform.errands} == {1}


def test_the_schedules_follow_the_steps(brief):
    recipe = load_recipe(brief, {"ppo": {"critic_first": 256, "free_talk": 512, "learning_rate": 0.004}})
    learner, seen = Sb3Learner(recipe, 0, torch.device("cpu"), Logger(None, [])), []
    for _ in range(3):
        before, price = learner.policy.actor.slot_head.bias.clone(), learner.games.parts[0].games.settings.weights.vps
        learner.learn_once()
        moved = not torch.equal(before, learner.policy.actor.slot_head.bias)
        seen.append((moved, price, learner.policy.optimizer.param_groups[0]["lr"], learner.ent_coef))
        assert learner.policy.optimizer.param_groups[1]["lr"] == recipe.ppo.critic_learning_rate
    assert seen == [(False, 0, 0.004, 0.01), (True, 0, 0.003, 0.0075), (True, 0.3, 0.002, 0.005)]


def test_the_buffer_has_the_seat_and_the_entropy_of_each_observation(brief):
    recipe = load_recipe(brief, {"env": {"num_agents": 2}, "ppo": {"critic_first": 256}})
    learner = Sb3Learner(recipe, 0, torch.device("cpu"), Logger(None, []))
    learner.learn_once()
    buffer = learner.rollout_buffer
    seen = {key: torch.tensor(rows).flatten(0, 1) for key, rows in buffer.observations.items()}
    assert np.array_equal(buffer.seats.ravel(), 1 - seen["observation"][:, GlobalFeature.LEADER])  # Seat 0 leads.
    entropies = learner.policy.evaluate_actions(seen, torch.zeros(256, dtype=torch.int64), seen["action_mask"])[2]
    assert np.allclose(buffer.entropies.ravel(), entropies.detach(), atol=1e-5)


def test_a_resumed_run_keeps_its_optimiser_and_plays_new_games(brief, tmp_path):
    recipe = load_recipe(brief, {"ppo": {"batch_size": 256}})  # So, one step of Adam for each rollout.

    def interrupt(row):
        if row["steps"]:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(recipe, tmp_path / "run", on_evaluation=interrupt)
    train(recipe, tmp_path / "run")
    assert torch.load(tmp_path / "run/checkpoint.pt")["optimizer"]["state"][0]["step"] == 4
    fresh, resumed = (training_games(recipe, steps).reset()["observation"] for steps in (0, 512))
    assert not np.array_equal(fresh, resumed)


def test_the_held_out_figures_are_the_same_for_every_seed_and_have_the_usual_interval(brief, monkeypatch):
    scores, metrics = [], CalBenchEnv.metrics
    monkeypatch.setattr(CalBenchEnv, "metrics", lambda env: scores.append(metrics(env).score) or metrics(env))
    recipes = [load_recipe(brief, {"seed": seed, "evaluation": {"games": 6}}) for seed in (0, 1)]
    first, second = (evaluate_held_out(recipe, lambda _: Silent()) for recipe in recipes)
    assert first == second
    expected = mean_of(np.array([scores[:6]]))
    assert (first["score"], first["score_margin"]) == pytest.approx(
        (expected.mean, max(expected.high - expected.mean, expected.mean - expected.low))
    )
    assert expected.high > expected.low


@pytest.mark.parametrize(
    ("flags", "changed"),
    [(("--start-from", "w.npz"), "starting weights"), (("--teammates", "learned:w.npz"), "policy code")],
)
def test_a_run_does_not_resume_once_weights_that_it_names_have_changed(calbench, brief, flags, changed):
    results = []
    for _ in range(2):
        Learned(Actor(Layout(3, 4), NetworkSettings()).export()).save("w.npz")
        results.append(calbench("train", brief, *flags, "--steps", 256, "--out", "run"))
    assert [result.status for result in results] == [0, 2]
    assert f"(other {changed})" in results[1].err


def test_the_same_recipe_gives_the_same_weights_and_another_seed_does_not(brief, tmp_path):
    def weights(name, seed):
        recipe = load_recipe(brief, {"seed": seed, "imitation": {"teacher": "sieve"}})
        return Learned(train(recipe, tmp_path / name, threads=1).weights).fingerprint()

    assert weights("a", 0) == weights("b", 0) != weights("c", 1)


def test_a_run_can_go_on_from_other_weights(brief, tmp_path):
    first = train(load_recipe(brief), tmp_path / "first")
    changes = {"start_from": str(first.folder), "network": {"blocks": 5}, "ppo": {"critic_first": 1024}}
    with pytest.warns(UserWarning, match="PPO will not change the policy"):
        second = train(load_recipe(brief, changes), tmp_path / "second")
    assert Learned(second.weights).fingerprint() == Learned(first.weights).fingerprint()


def test_the_flag_for_starting_weights_leaves_out_the_recipes_teacher(calbench, read_csv):
    small = ("ppo.envs=2", "ppo.rollout_steps=2", "ppo.critic_first=0", "evaluation.games=2")
    result = calbench(
        "train", "--start-from", "learned", "--steps", 1, "--out", "run", *[f"--set={one}" for one in small]
    )
    assert result.status == 0, result.err
    assert [(row["stage"], row["success_rate"]) for row in read_csv("run/curve.csv")] == [
        ("start", "1.0"),
        ("ppo", "1.0"),
    ]


def test_an_interrupt_during_imitation_loses_only_the_fit_in_hand(brief, tmp_path):
    recipe, seen = load_recipe(brief, {"imitation": {"teacher": "imap"}}), []

    def interrupt(what, *_):
        if what == "Lesson 2 of 2: fitting":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(recipe, tmp_path / "run", threads=1, on_progress=interrupt)
    resumed = train(recipe, tmp_path / "run", threads=1, on_progress=lambda what, *_: seen.append(what))
    assert set(seen) == {"Setting up (the first use is slow)", "Lesson 2 of 2: fitting", "PPO"}
    whole = train(recipe, tmp_path / "whole", threads=1)
    assert len({Learned(run.folder / "imitation.npz").fingerprint() for run in (resumed, whole)}) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("stop", ["SIGINT", "SIGKILL"])
def test_a_stopped_run_resumes_where_it_was(calbench, brief, tmp_path, read_csv, stop):
    args = ["train", str(brief), "--steps", "5120", "--set", "evaluation.times=5", "--threads", "1", "--out", "run"]
    with start_command(*args) as process:
        while not (tmp_path / "run/curve.csv").exists() or len(read_csv("run/curve.csv")) < 2:
            assert process.poll() is None
            time.sleep(0.02)
        process.send_signal(getattr(signal, stop))
        errors = process.communicate()[1]
    assert (process.returncode, "Traceback" in errors) == (130 if stop == "SIGINT" else -9, False)
    before = read_csv("run/curve.csv")
    assert int(before[-1]["steps"]) < 5120
    assert calbench(*args).status == 0
    after = read_csv("run/curve.csv")
    assert after[: len(before)] == before
    assert [int(row["steps"]) for row in after] == list(range(0, 5121, 1024))


def test_a_finished_run_is_left_as_it_is_and_another_recipe_is_kept_out(calbench, brief, tmp_path):
    assert calbench("train", brief, "--out", "run").status == 0
    weights = Learned("run").fingerprint()
    (tmp_path / "run/policy.npz").unlink()
    assert calbench("train", brief, "--out", "run", "--threads", 1).status == 0
    assert Learned("run").fingerprint() == weights
    assert "holds a different training run (other seed)" in calbench("train", brief, "--out", "run", "--seed", 1).err
    assert "holds no run" in calbench("eval", "--team", "idle", "--out", "run").err
    (tmp_path / "run/checkpoint.pt").write_bytes(b"PK")
    assert "checkpoint.pt is damaged" in calbench("train", brief, "--out", "run").err


def test_a_training_folder_of_format_1_resumes(tmp_path):
    folder = shutil.copytree(FIXTURES / "format-1" / "training", tmp_path / "run")
    stored = json.loads((folder / "training.json").read_text())
    recipe = calbench_training.Recipe(
        **{key: stored[key] for key in stored.keys() & calbench_training.Recipe.model_fields}
    )
    steps = []
    run = train(recipe, folder, on_progress=lambda what, done, _: what == "PPO" and steps.append(done))
    assert 0 < steps[0] < run.curve[-1]["steps"]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_run_on_a_gpu_opens_on_the_cpu(brief, tmp_path):
    recipe = load_recipe(brief, {"imitation": {"teacher": "imap"}})
    assert train(recipe, tmp_path / "run", device="cuda").curve == train(recipe, tmp_path / "run").curve


TALKATIVE = """
from calbench_env import Send

class Talker:
    def act(self, view):
        return [Send(view.others, text="hello")] if view.phase == "talk" and view.sweep == 0 else []
"""


def test_a_teacher_that_integers_cannot_spell_is_refused(calbench, brief, tmp_path):
    (tmp_path / "talker.py").write_text(TALKATIVE)
    result = calbench("train", brief, "--teacher", "talker.py:Talker", "--out", "run")
    assert result.status == 2
    assert calbench("train", brief, "--teacher", "imap", "--steps", 0, "--out", "run").status == 0
    assert re.search(r"--teacher: (\d+) of talker.py:Talker's \1 turns cannot be imitated", result.err)


def test_without_the_extra_the_command_says_what_to_install(calbench, monkeypatch):
    monkeypatch.setattr("calbench_env.errors.find_spec", lambda name: None if name == "torch" else name)
    result = calbench("train")
    assert (result.status, result.err.count("\n")) == (2, 1)
    assert 'train extra (torch missing): run `pip install ".[train]"`' in result.err


def test_the_learners_own_seed_leaves_the_training_games_as_the_recipe_seeds_them(brief):
    recipe = load_recipe(brief)
    learner = Sb3Learner(recipe, 0, torch.device("cpu"), Logger(None, []))
    assert np.array_equal(learner.games.reset()["observation"], training_games(recipe, 0).reset()["observation"])


OWN_REWARDS = ("--teammates", "silent", "--set", "env.reward_mode=individual", "--set", "env.num_agents=4")


def test_with_individual_rewards_among_teammates_the_score_is_the_learners_own(calbench, brief, read_csv, monkeypatch):
    seats, scores = [], []

    def metrics(env, measure=CalBenchEnv.metrics):
        scores.append(measure(env).agents[seats[-1]].score)
        return measure(env)

    result = calbench("train", brief, *OWN_REWARDS, "--set", "evaluation.games=6", "--steps", 256, "--out", "run")
    monkeypatch.setattr(CalBenchEnv, "metrics", metrics)
    recipe = load_recipe(brief, {"teammates": "silent", "env": {"num_agents": 4}, "evaluation": {"games": 6}})
    team = evaluate_held_out(recipe, lambda seat: seats.append(seat) or Silent())["score"]
    own = mean_of(np.array([scores]))
    assert abs(own.mean - team) > 0.01
    margin = max(own.high - own.mean, own.mean - own.low)
    assert re.search(rf"silent .* {own.mean:.3f} \+/- {margin:.3f}", result.out)
    assert "own score" in result.out
    last = read_csv("run/curve.csv")[-1]
    assert float(last["score"]) > float(last["team_score"])


@pytest.mark.parametrize("stopped", [False, True])
def test_a_curve_of_team_scores_from_an_earlier_release_is_not_continued_as_own_scores(brief, tmp_path, stopped):
    recipe = load_recipe(brief, {"teammates": "silent", "env": {"reward_mode": "individual"}, "ppo": {"steps": 512}})

    def interrupt(row):
        if row["steps"] == (256 if stopped else 512):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(recipe, tmp_path / "run", on_evaluation=interrupt)
    stored = torch.load(tmp_path / "run/checkpoint.pt")
    references = {name: dict(figures) for name, figures in stored["references"].items()}
    for figures in (*stored["curve"], *stored["references"].values()):
        figures["score"] = figures.pop("team_score")
    torch.save(stored, tmp_path / "run/checkpoint.pt")
    run = train(recipe, tmp_path / "run")
    assert [row["score"] is None for row in run.curve] == [True, True, False]
    assert [row["team_score"] for row in run.curve[:2]] == [row["score"] for row in stored["curve"][:2]]
    assert run.references == references


@pytest.mark.parametrize("mode", ["team", "individual"])
def test_the_printed_commands_seat_the_learner_among_its_teammates(calbench, brief, mode):
    flags = ("--teammates", "silent,imap", "--set", f"env.reward_mode={mode}", "--steps", 1, "--out", "run")
    generate, play = (shlex.split(line)[1:] for line in calbench("train", brief, *flags).out.splitlines()[-2:])
    teams = ["{},silent,imap", "silent,{},imap", "silent,imap,{}", "imap"]
    assert play[4:11:2] == [team.format("learned:run/policy.npz") for team in teams]
    assert [calbench(*generate).status, calbench(*play, "--limit", 1).status] == [0, 0]


@pytest.mark.parametrize("other", ["network.slot_width=8", "network.blocks=1", "env.num_agents=4"])
def test_a_checkpoint_from_another_network_is_named(calbench, brief, other):
    args = ("train", brief, "--teammates", "imap", "--steps", 1)
    assert [calbench(*args, "--out", "run").status, calbench(*args, "--set", other, "--out", "other").status] == [0, 0]
    shutil.copy("other/checkpoint.pt", "run")
    result = calbench(*args, "--out", "run")
    assert result.status == 2
    assert "checkpoint.pt is from another network" in result.err.splitlines()[-1]
