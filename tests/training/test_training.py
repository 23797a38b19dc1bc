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
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from calbench_agents import Learned, Silent
from calbench_env import InputError, load_suite
from calbench_env.aec import CalBenchEnv
from calbench_env.metrics.intervals import mean_of
from calbench_eval import play
from calbench_training import Recipe, load_policy, load_recipe, train
from calbench_training.episodes import evaluate_held_out
from calbench_training.ppo.networks import TurnActor
from calbench_training.ppo.sampler import Sampler
from calbench_training.recipe import merged
from calbench_training.trainer.loop import with_starting_weights
from damaged_training import train_until
from hand_made import babbler, policy_of
from helpers import start_command
from stored_weights import TRAINING

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_exposure")]
ends_early = pytest.mark.filterwarnings("ignore:the real game was never reached")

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
    assert (manifest["version"], manifest["seed"], manifest["env"]["weights"]) == (2, 5, {"vps": 0.6})
    logs = EventAccumulator(str(folder / "tensorboard")).Reload()
    assert logs.Scalars("held_out/score")[-1].value == pytest.approx(float(curve[-1]["score"]))
    assert {"imitation/loss", "train/value_loss", "variant_0/failures"} <= set(logs.Tags()["scalars"])
    assert Learned(folder).fingerprint() != Learned(folder / "imitation.npz").fingerprint()

    calbench("generate", "--count", 2, "--agents", 3, "--slots", 4, "--meetings", 2, "--out", "tasks.jsonl")
    played = calbench("eval", "--team", "learned:run", "--tasks", "tasks.jsonl", "--max-sweeps", 3, "--json")
    assert json.loads(played.out)["summaries"][0]["errored"] == 0


def test_imitation_alone_comes_close_to_its_teacher(brief, tmp_path):
    lessons = {"teacher": "imap", "games": 100, "epochs": 8, "batch_size": 64, "silences": 0.0}
    recipe = load_recipe(brief, {"imitation": lessons, "ppo": {"steps": 0}, "evaluation": {"games": 40}})
    run = train(recipe, tmp_path / "run", threads=1)
    assert run.curve[-1]["score"] > run.references["imap"]["score"] - 0.05 > run.references["silent"]["score"]


def test_the_recipe_scratch_passes_imap_from_nothing(tmp_path):
    run = train(load_recipe("scratch", {"evaluation": {"games": 60, "times": 1}}), tmp_path, threads=1)
    assert run.curve[0]["score"] < run.references["silent"]["score"]
    assert run.curve[-1]["score"] > run.references["imap"]["score"]
    assert run.curve[-1]["excess_cost"] < run.references["silent"]["excess_cost"] / 3


@pytest.mark.filterwarnings("ignore:sieve is not compiled")
@pytest.mark.parametrize("teacher", ["none", "imap"])
@pytest.mark.parametrize("teammates", ["none", "imap", "training", "sieve"])
@pytest.mark.parametrize("game", [{}, {"reward_mode": "individual", "truthful": False}], ids=["team", "selfish"])
def test_a_teacher_teammates_and_individual_rewards_combine(brief, tmp_path, teacher, teammates, game):
    changes = {"teammates": teammates, "env": game, "imitation": {"teacher": teacher, "lessons": 1}}
    changes |= {"ppo": {"steps": 256, "rollout_steps": 16}, "evaluation": {"games": 2, "times": 1}}
    seen = []
    run = train(
        load_recipe(brief, changes),
        tmp_path / "run",
        threads=1,
        on_evaluation=lambda _: seen.append(Learned(tmp_path / "run")),
    )
    assert [row["stage"] for row in run.curve] == ["start" if teacher == "none" else "lesson 1", "ppo"]
    assert seen[0].fingerprint() != seen[1].fingerprint()
    assert ("team_score" in run.curve[-1], "exposure" in run.curve[-1]) == (bool(game), teammates == "none")
    assert play(load_suite()[0], ["imap", seen[1], "imap", "imap", "imap"], max_sweeps=3).metrics().invalid_turns == 0


def test_each_setting_changes_what_is_learned(brief, tmp_path):
    tables = [{}, {"network": {"blocks": 1}}, {"curriculum": {"channel": "ring"}}, {"curriculum": {"first_sweeps": 1}}]
    tables += [{"turns": {name: 0}} for name in ("information_price", "word_price", "failure_price")]
    tables += [{"turns": each} for each in ({"reward": "game"}, {"sweeps": 1})]
    tables += [{"ppo": {name: 0}} for name in ("gae_lambda", "entropy", "gate_entropy")]
    tables += [{"ppo": {"mix": [{"share": 0.5, "env": {"num_slots": 7, "num_agents": 4}}]}}]
    short, weights = {"ppo": {"steps": 512}, "evaluation": {"games": 2, "times": 1}}, {}
    for number, changes in enumerate(tables):
        run = train(load_recipe(brief, merged(short, changes)), tmp_path / str(number), threads=1)
        assert weights.setdefault(Learned(run.weights).fingerprint(), changes) is changes


@pytest.mark.filterwarnings("ignore:sieve is not compiled")
def test_each_variant_gets_its_share_and_its_own_games_and_is_priced_by_its_own_terms(brief):
    mix = [{"share": 0.25}, {"share": 0.25, "env": {"costs": "uniform"}}, {"share": 0.01, "teammates": "sieve"}]
    recipe = load_recipe(brief, {"ppo": {"envs": 16, "mix": mix}})
    sampler = Sampler(recipe, 512)
    assert [games.env.num_envs for games in sampler.games.values()] == [8, 4, 4, 1]
    first, second, uniform, _ = (games.env.scenario(0) for games in sampler.games.values())
    assert first != second
    assert {errand.cost for errand in uniform.errands} == {1}
    rows, actor, uncompiled = sampler._rollouts[3, 4]._rows, babbler(recipe), sampler.games[3]
    sampler.sample(actor, 512, None)
    assert (rows.hidden[0].any(), rows.turns["word_price"][0] > 0) == (True, True)
    assert uncompiled.observe(rows, 0) == 1  # It takes the row that a compiled game had.
    assert (rows.hidden[0].any(), rows.turns["word_price"][0]) == (False, 0)


def test_a_resumed_run_keeps_its_optimisers_and_plays_new_games(brief, tmp_path):
    recipe = load_recipe(brief, {"ppo": {"batch_size": 256}})  # So there is one step for each rollout.
    train_until(recipe, tmp_path / "run", 2)
    train(recipe, tmp_path / "run")
    stored = torch.load(tmp_path / "run/checkpoint.pt")["optimizer"]
    assert (stored["actor"]["state"][0]["steps"], stored["critic"]["state"][0]["step"]) == (4, 4)
    fresh, resumed = (Sampler(recipe, steps).games[0].env.scenario(0) for steps in (0, 512))
    assert fresh != resumed


def test_a_users_own_network_trains_and_plays(brief, tmp_path):
    class Linear(torch.nn.Module):
        def __init__(self, slot_features, context_features, outputs, size):
            super().__init__()
            self.layer = torch.nn.Linear(slot_features, outputs)

        def forward(self, slots, context):
            return self.layer(slots)

    recipe, folder = load_recipe(brief, {"imitation": {"teacher": "imap"}}), tmp_path / "run"
    train(recipe, folder, actor=Linear)
    assert play(load_suite()[0], load_policy(folder, Linear), max_sweeps=3).metrics().invalid_turns == 0
    with pytest.raises(InputError, match="do not fit this actor"):
        load_policy(folder, TurnActor)
    with pytest.raises(InputError, match="other actor"):
        train(recipe, folder)
    with pytest.raises(InputError, match="cannot go with start_from"):
        train(Recipe(start_from="emergent"), folder, actor=Linear)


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
@ends_early
@pytest.mark.filterwarnings("ignore:.* is not compiled")
def test_a_run_does_not_resume_once_weights_that_it_names_have_changed(calbench, brief, flags, changed):
    results = []
    for spread in (0.1, 0.2):
        policy_of(babbler(Recipe(), spread), Recipe()).save("w.npz")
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


@pytest.mark.parametrize("recipe", [[], ["quick"]], ids=["selfplay", "quick"])
def test_starting_weights_bring_their_statements_and_skip_the_teacher(calbench, read_csv, recipe):
    small = [
        f"--set={one}" for one in ("ppo.envs=2", "ppo.rollout_steps=4", "ppo.critic_first=0", "evaluation.games=2")
    ]
    result = calbench("train", *recipe, "--start-from", TRAINING, "--steps=1", "--slots=6", "--out=run", *small)
    assert (result.status, result.err.count("never reached")) == (0, 0), result.err
    assert [row["stage"] for row in read_csv("run/curve.csv")] == ["start", "ppo"]
    assert Learned("run").network.vocabulary == Learned(TRAINING).network.vocabulary


class TestWeightsThatOnlyConfirm:
    USUAL = ("confirm", "ask", "propose", "cost")

    @pytest.fixture
    def mute(self, tmp_path):
        recipe = load_recipe("selfplay")
        policy_of(babbler(recipe), recipe).save(tmp_path / "mute.npz")
        return str(tmp_path / "mute.npz")

    @pytest.mark.parametrize("name", ["selfplay", "scratch"])
    @pytest.mark.parametrize(
        ("changes", "statements"),
        [
            ({}, ("confirm",)),
            ({"teammates": "imap"}, USUAL),
            ({"imitation": {"teacher": "imap"}}, USUAL),
            ({"ppo": {"mix": [{"share": 0.3, "teammates": "training"}]}}, USUAL),
            ({"turns": {"statements": ["confirm", "score"]}}, ("confirm", "score")),
        ],
    )
    def test_they_gain_the_statements_that_are_asked_for(self, mute, name, changes, statements):
        recipe, start = with_starting_weights(load_recipe(name, changes | {"start_from": mute}))
        assert recipe.turns.statements == start.network.vocabulary.statements == statements

    def test_they_then_train(self, mute, brief, tmp_path):
        run = train(load_recipe(brief, {"start_from": mute, "teammates": "imap"}), tmp_path / "run", threads=1)
        network = Learned(run.weights).network
        assert network.vocabulary.statements == self.USUAL
        # The row of a cost for the next speaker began as zeros. This game has nobody in the other two roles.
        assert network.arrays["head.weight"][-3].any()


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


def test_a_teacher_that_writes_text_is_refused(calbench, brief, tmp_path):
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


OWN_REWARDS = ("--teammates", "silent", "--set", "env.reward_mode=individual", "--set", "env.num_agents=4")


@ends_early
@pytest.mark.filterwarnings("ignore:silent is not compiled")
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


@pytest.mark.parametrize("mode", ["team", "individual"])
@ends_early
@pytest.mark.filterwarnings("ignore:silent is not compiled")
def test_the_printed_commands_seat_the_learner_among_its_teammates(calbench, brief, mode):
    flags = ("--teammates", "silent,imap", "--set", f"env.reward_mode={mode}", "--steps", 1, "--out", "run")
    generate, evaluate = (shlex.split(line)[1:] for line in calbench("train", brief, *flags).out.splitlines()[-2:])
    teams = ["{},silent,imap", "silent,{},imap", "silent,imap,{}", "imap"]
    assert evaluate[4:11:2] == [team.format("learned:run/policy.npz") for team in teams]
    assert [calbench(*generate).status, calbench(*evaluate, "--limit", 1).status] == [0, 0]


@ends_early
@pytest.mark.parametrize("other", ["network.slot_width=8", "network.blocks=1", "turns.statements=['confirm']"])
def test_a_checkpoint_from_another_network_is_named(calbench, brief, other):
    args = ("train", brief, "--teammates", "imap", "--steps", 1)
    assert [calbench(*args, "--out", "run").status, calbench(*args, "--set", other, "--out", "other").status] == [0, 0]
    shutil.copy("other/checkpoint.pt", "run")
    result = calbench(*args, "--out", "run")
    assert result.status == 2
    assert "checkpoint.pt is from another network" in result.err.splitlines()[-1]
