"""How games are shared among runners, and turns among the seats' networks. No Ray instance is started."""

import numpy as np
import pytest
import torch

from calbench_training import load_recipe
from calbench_training.ppo.loss import Batch, Loss
from calbench_training.ppo.networks import SeatActors, TurnActor, TurnCritic, logits_of, new_actor
from calbench_training.ppo.sampler import Sampler, joined

RECIPE = load_recipe("rllib", {"ppo": {"envs": 12}, "curriculum": {"prices_rise": [0, 0]}})
CPU = torch.device("cpu")


@pytest.fixture
def actors():
    torch.manual_seed(0)
    return SeatActors(new_actor(TurnActor, RECIPE.vocabulary, RECIPE.network) for _ in range(3))


def test_the_parts_keep_the_mix_and_play_different_games():
    mix = [{"share": 0.1, "env": {"blocked": 1}}, {"share": 0.2, "env": {"num_slots": 7}}]
    parts = [Sampler(load_recipe("rllib", {"ppo": {"envs": 10, "mix": mix}}), 0, part, 4) for part in range(4)]
    counts = [{index: games.env.num_envs for index, games in part.games.items()} for part in parts]
    assert counts == [{0: 2, 2: 1}, {0: 2, 2: 1}, {0: 2}, {0: 1, 1: 1}]
    assert len({repr(part.games[0].env.scenario(0).calendars) for part in parts}) == 4


def test_joining_the_parts_changes_no_advantage_and_no_loss(actors):
    def measured(sample):
        batch = Batch(sample.rows[3, 6], critic, 0.7, CPU)
        assert (batch.twins[batch.usable] >= 0).any()
        losses = Loss(actors, RECIPE.vocabulary, 0.2).of(batch, batch.usable)
        return torch.stack([batch.advantages[batch.usable], losses], 1)

    critic, samples = TurnCritic(RECIPE.network), [Sampler(RECIPE, 0, n, 3).sample(actors, 0, None) for n in range(3)]
    whole = joined(samples)
    torch.testing.assert_close(measured(whole), torch.cat([measured(sample) for sample in samples]))
    assert (whole.steps, whole.totals[0]["rounds"]) == (12 * 32, sum(each.totals[0]["rounds"] for each in samples))


@pytest.mark.filterwarnings("ignore:.* is not compiled")
@pytest.mark.parametrize("teammates", [None, "training", "sieve"])
def test_each_turn_and_its_twin_are_played_by_the_network_of_their_seat(actors, teammates):
    def check_seats(games, actions, observations, rewards, ended, infos):
        if expected:
            assert games.seats.tolist() == expected.pop()
        expected.append(infos["seat"].tolist())

    recipe, expected = RECIPE.model_copy(update={"teammates": teammates}), []
    (rows,) = Sampler(recipe, 0).sample(actors, 0, check_seats).rows.values()
    seats, twins = rows.turns["seat"], rows.turns["twin"]
    (twinned,) = np.nonzero(~rows.turns["is_twin"] & (twins >= 0))
    assert (set(seats), len(twinned) > 0) == ({0, 1, 2}, teammates != "sieve")
    assert seats[twinned].tolist() == seats[twins[twinned]].tolist()
    for seat, actor in enumerate(actors):
        logits = logits_of(actor, torch.from_numpy(rows.inputs[seats == seat]), recipe.vocabulary)
        torch.testing.assert_close(logits.flatten(1), torch.from_numpy(rows.logits[seats == seat]))
