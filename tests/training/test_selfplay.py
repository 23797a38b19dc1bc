"""Training with whole turns: the curriculum, the twins, the prices, and whole runs."""

import csv
from contextlib import suppress
from functools import cache
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback

import calbench_env
from calbench_agents import Emergent, Learned
from calbench_agents.learned.network import NAMED, Vocabulary, input_sizes
from calbench_env import InputError
from calbench_env.turns import TurnEncoder, TurnLayout
from calbench_eval import play
from calbench_training import SelfPlayVecEnv, load_policy, load_recipe, train
from calbench_training.recipe import Turns, merged
from calbench_training.turn_ppo.games import Twins, regrets
from calbench_training.turn_ppo.learner import Curriculum
from calbench_training.turn_ppo.ppo import TurnActor

BRIEF = {
    "env": {"num_agents": 3, "num_slots": 5, "num_meetings": 2},
    "ppo": {"steps": 576, "envs": 16, "batch_size": 144},
    "evaluation": {"games": 2, "times": 2},
}
PRICED_AT_ONCE = {"turns": {"curriculum": False, "price_at": 0.0, "price_ramp": 0.0}}


def brief(name="selfplay", *changes):
    settings = BRIEF
    for change in changes:
        settings = merged(settings, change)
    return load_recipe(name, settings)


def learned_with(name, changes):
    """The fingerprint of the weights after a short run in which talk has its price."""
    with TemporaryDirectory() as folder:
        run = train(brief(name, PRICED_AT_ONCE, {"ppo": {"steps": 2304}}, changes), folder, threads=1)
        return Learned(run.weights).fingerprint()


@cache
def learned_plainly(name):
    return learned_with(name, {})


def test_the_curriculum_grows_to_the_real_size_and_only_then_prices_talk():
    settings, curriculum, sizes = Turns(), Curriculum.start(Turns()), []
    for steps in range(100):
        sizes.append(curriculum.slots)
        curriculum.advance(settings, 1.0, steps, 16, may_price=True)
        assert curriculum.slots is None or curriculum.pressure(10, steps) == 0
    assert list(dict.fromkeys(sizes)) == [2, 3, 4, 5, 6, 7, 8, 10, 12, 15, None]
    assert curriculum.pressure(10, curriculum.priced_from + 4) == 0.5
    assert curriculum.pressure(10, 1000) == 1


def test_a_stage_that_is_not_mastered_stalls():
    settings = Turns(patience=50)
    curriculum = Curriculum.start(settings)
    assert not any(curriculum.advance(settings, 0.8, steps, 16, may_price=True) for steps in range(60))
    assert (curriculum.stalled(settings, 50), curriculum.stalled(settings, 51)) == (False, True)


def twins_of(vocabulary):
    contents = np.eye(5, dtype=np.float32)[None, None, [0, 1, 1, 4]]
    twins = Twins(1, 1, 4, vocabulary, np.random.default_rng(0))
    twins.draw(np.array([0]), contents, np.array([[[False, False, False, True]]]))
    return twins, contents


def test_a_twin_differs_in_one_slot_that_holds_no_meeting_and_remembers_its_own_words():
    twins, contents = twins_of(Vocabulary())
    differs = (twins.features[..., :5] != contents).any(3)
    assert (differs.sum(), differs[0, 0, 3]) == (1, False)
    assert (differs == twins.changed).all()
    real, own = np.array([[[1, 0, 0, 0], [0, 0, 1, 0]]]), np.array([[[0, 1, 0, 0], [0, 0, 1, 0]]])
    assert twins.talk(np.array([0]), real, own).tolist() == [[True, False]]
    assert (own[0] == twins.features[0, 0, :, NAMED].T).all()


@pytest.mark.parametrize(("kind", "differs"), [("propose", False), ("cost", True)])
def test_stating_the_changed_slots_value_is_a_difference(kind, differs):
    twins, _ = twins_of(Vocabulary(statements=[kind]))
    said = np.ones((1, 2, 4), np.int64)
    assert twins.talk(np.array([0]), said, said).tolist() == [[differs, differs]]


def test_regret_is_zero_at_the_cheapest_common_slot_and_one_where_it_cannot_be_cleared():
    env = calbench_env.env(actions="turns", blocked=3)
    env.reset(seed=1)
    views = [env.game.view(seat) for seat in env.view().meeting.participants]
    found = regrets(np.stack([TurnEncoder().observe(view) for view in views])[None], TurnLayout(5, 16))[0]
    totals = np.array([[np.inf if cost is None else cost for cost in view.clearing_costs()] for view in views]).sum(0)
    assert np.isinf(totals).any()
    assert ((found == 1) == np.isinf(totals)).all()
    assert ((found == 0) == (totals == totals.min())).all()
    assert (np.diff(found[totals.argsort()]) >= 0).all()


def test_the_numpy_network_equals_the_torch_actor():
    network = Emergent().network
    sizes = input_sizes(network.vocabulary)
    actor = TurnActor(*sizes, network.vocabulary.num_outputs, network.size)
    actor.load_state_dict({name: torch.tensor(array) for name, array in network.arrays.items()})
    slots, context = torch.rand(1, 7, sizes[0]), torch.rand(1, sizes[1])
    expected = actor(slots, context)[0].detach().numpy()
    assert network.outputs(slots[0].numpy(), context[0].numpy()) == pytest.approx(expected, rel=1e-3, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "changes", "problem"),
    [
        ("selfplay", {"imitation": {"teacher": "imap"}}, "imitation.teacher: cannot go with the table turns"),
        ("selfplay", {"rllib": {"runners": 0}}, "rllib: cannot go with the table turns"),
        ("selfplay", {"teammates": "imap"}, "turns.central_critic: is only for self-play"),
        ("selfplay", {"turns": {"statements": ["shout"]}}, "turns.statements"),
        ("selfplay", {"ppo": {"mix": [{"share": 0.5, "env": {"truthful": False}}]}}, "cannot change truthful"),
    ],
)
def test_settings_that_do_not_fit_are_refused(name, changes, problem):
    with pytest.raises(InputError, match=problem):
        load_recipe(name, changes)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the real game was never reached")
class TestRuns:
    def test_self_play_learns_a_small_game_from_scratch(self, tmp_path):
        game = {"num_agents": 3, "num_slots": 8, "num_meetings": 2, "meeting_size": 2}
        changes = {"env": game, "ppo": {"steps": 200_000}, "evaluation": {"games": 30, "times": 1}}
        run = train(load_recipe("selfplay", changes), tmp_path, threads=1)
        first, last = run.curve
        assert last["success_rate"] > first["success_rate"] + 0.15
        assert last["excess_cost"] < run.references["silent"]["excess_cost"] / 3
        with (tmp_path / "curve.csv").open() as file:
            assert float(list(csv.DictReader(file))[-1]["exposure"]) > 0
        assert play(calbench_env.load_suite()[0], f"learned:{tmp_path}").metrics().invalid_turns == 0

    @pytest.mark.parametrize(
        ("name", "changes"),
        [
            ("selfplay", {"turns": {"central_critic": False}}),
            ("selfplay", {"turns": {"information_price": 0}}),
            ("selfplay", {"turns": {"reward": "game"}}),
            ("selfplay", {"turns": {"statements": ["ask", "cost", "confirm"]}, "env": {"truthful": False}}),
            ("selfplay", {"env": {"reward_mode": "individual"}}),
            ("selfplay", {"ppo": {"mix": [{"share": 0.5, "env": {"num_slots": 7, "num_agents": 4}}]}}),
            ("selfplay", {"start_from": "emergent"}),
            ("selfish", {"env": {"truthful": False}}),
        ],
        ids=str,
    )
    def test_each_setting_changes_what_is_learned(self, name, changes):
        assert learned_with(name, changes) != learned_plainly(name)

    def test_a_recipe_gives_the_same_weights_twice(self):
        assert learned_with("selfplay", {}) == learned_plainly("selfplay")

    @pytest.mark.parametrize("finished", [False, True])
    def test_release_0_1s_exposure_is_kept_apart_on_resuming(self, tmp_path, monkeypatch, request, finished):
        def stop(row):
            if row["steps"] and not finished:
                raise KeyboardInterrupt

        with suppress(KeyboardInterrupt):
            train(brief(), tmp_path, threads=1, on_evaluation=stop)
        stored = torch.load(tmp_path / "checkpoint.pt")
        del stored["version"]
        for row in (*stored["curve"], *stored["references"].values()):
            row.update(exposure=-7.0, score_strict=7.0)  # No measurement gives these.
        torch.save(stored, tmp_path / "checkpoint.pt")
        run, figures = train(brief(), tmp_path, threads=1), []
        request.getfixturevalue("real_plots")
        monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
        assert train(brief(), tmp_path, threads=1).curve == run.curve
        with (tmp_path / "curve.csv").open() as file:
            rows = list(csv.DictReader(file))
        old = [("-7.0", "7.0")] * len(stored["curve"]) + [("", "")] * (not finished)
        assert [(row["exposure_v1"], row["score_strict_v1"]) for row in rows] == old
        assert [bool(row["exposure"]) for row in rows] == [bool(row["score_strict"]) for row in rows] == [0, 0, 1]
        strict, *_, exposure = figures[-1].axes
        assert all(y <= 0 for line in strict.lines for y in line.get_ydata())
        assert all(y >= 0 for line in exposure.lines for y in line.get_ydata())
        assert list(exposure.lines[0].get_ydata()) == [run.curve[-1]["exposure"]]

    def test_a_stalled_curriculum_restarts(self, tmp_path):
        train(brief("selfplay", {"turns": {"patience": 1, "advance_at": 1.0}}), tmp_path, threads=1)
        assert torch.load(tmp_path / "checkpoint.pt")["optimizer"]["curriculum"]["restarts"] == 2

    def test_a_callback_stops_a_run_which_then_resumes(self, tmp_path):
        class Stop(BaseCallback):
            def _on_step(self):
                return self.num_timesteps < 400

        assert train(brief(), tmp_path, callback=Stop()).curve[-1]["steps"] == 400
        assert train(brief(), tmp_path).curve[-1]["steps"] >= 576

    def test_a_users_own_network_trains_and_plays(self, tmp_path):
        class Linear(torch.nn.Module):
            def __init__(self, slot_features, context_features, outputs, size):
                super().__init__()
                self.layer = torch.nn.Linear(slot_features, outputs)

            def forward(self, slots, context):
                return self.layer(slots)

        train(brief(), tmp_path, actor=Linear)
        assert play(calbench_env.load_suite()[0], load_policy(tmp_path, Linear)).metrics().invalid_turns == 0
        with pytest.raises(InputError, match="do not fit this actor"):
            load_policy(tmp_path, TurnActor)
        with pytest.raises(InputError, match="actor"):
            train(brief(), tmp_path)

    def test_individual_rewards_in_self_play_report_the_seats_own_scores(self, tmp_path):
        first = train(brief("selfplay", {"env": {"reward_mode": "individual"}}), tmp_path).curve[0]
        assert first["team_score"] != first["score"]

    def test_trained_weights_skip_the_curriculum(self, tmp_path):
        train(brief("selfplay", {"start_from": "emergent"}), tmp_path)
        curriculum = Curriculum(**torch.load(tmp_path / "checkpoint.pt")["optimizer"]["curriculum"])
        assert (curriculum.slots, curriculum.pressure(576, 0)) == (None, 1)
        with pytest.raises(InputError, match="cannot go with start_from"):
            train(brief("selfplay", {"start_from": "emergent"}), tmp_path, actor=TurnActor)

    def test_weights_for_integer_actions_cannot_start_whole_turns(self, tmp_path):
        with pytest.raises(InputError, match="must both be for whole turns"):
            train(brief("selfplay", {"start_from": "learned"}), tmp_path)

    def test_stock_ppo_plays_itself_with_no_masks(self):
        games = SelfPlayVecEnv(4, actions="turns", num_agents=3, num_slots=5, num_meetings=1, max_sweeps=1)
        assert PPO("MlpPolicy", games, n_steps=16, n_epochs=1, device="cpu").learn(64).num_timesteps == 64
        with pytest.raises(InputError, match="whole turns have no masks"):
            games.action_masks()
