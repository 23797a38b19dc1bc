"""`curriculum.noise`: what it does to a turn, who hears it, and when it applies."""

import numpy as np
import pytest
import torch
from stable_baselines3.common.logger import Logger

from calbench_agents.learned import roles
from calbench_env import InputError
from calbench_env.turns import Say
from calbench_training import train
from calbench_training.ppo.learner import Learner
from calbench_training.ppo.networks import TurnActor
from hand_made import HandMade, recipe_of, rollout
from helpers import scenario

GAME = {"num_agents": 4, "num_slots": 8, "num_meetings": 1, "max_sweeps": 1}
# The leader cannot clear slot 7. Its peers 0 and 1 take part, and its peer 2 does not.
TASK = scenario([". . . . . . . #", *[". . . . . . . ."] * 3], [0, 1, 2])
SPOKEN = {(0, Say.CONFIRM), (1, Say.COST)}


def speak(turn):
    for role in (roles.NEXT, roles.PREVIOUS):
        turn.say(Say.COST, role, torch.arange(8)[None] == 1)
        turn.open(roles.CONFIRM, role, turn.of_round(0))


def first_turns(rule=speak, progress=0.5, **curriculum):
    """For each of many games, what the leader's first turn tells each peer: "ask", and pairs of a slot and a kind."""
    recipe, turns = recipe_of(600, 2, env=GAME, curriculum=curriculum), []

    def listen(games, actions, *_):
        parts = games.env.turn_layout.split_action(actions)
        for asks, says in zip(parts.ask.tolist(), parts.say.tolist(), strict=True):
            named = [{(slot, kind) for slot, kind in enumerate(said) if kind} for said in says]
            turns.append([said | {"ask"} if ask else said for ask, said in zip(asks, named, strict=True)])

    rollout(recipe, HandMade(recipe, rule), TASK, listen, int(progress * recipe.ppo.steps))
    return turns[:600]


def test_a_turn_is_lost_or_gains_an_ask_or_a_few_statements_or_another_confirmation():
    kinds, counts, slots = [], {}, {}
    for heard in (each for turn in first_turns(noise=1) for each in turn[:2] if each != SPOKEN):
        added, missing = heard - SPOKEN, SPOKEN - heard
        if not heard or "ask" in heard:
            assert heard in (set(), SPOKEN | {"ask"})
            kinds.append("ask" if heard else "lost")
        elif added:
            (kind,) = {kind for _, kind in added}
            assert missing == ({(0, Say.CONFIRM)} if kind == Say.CONFIRM else set())
            kinds.append(kind)
            counts.setdefault(kind, set()).add(len(added))
            slots.setdefault(kind, set()).update(slot for slot, _ in added)
        else:  # The noise's confirmation fell on a slot that was named already, or that cannot be cleared.
            assert missing == {(0, Say.CONFIRM)}
    assert set(kinds) == {"lost", "ask", Say.PROPOSE, Say.COST, Say.CONFIRM}
    # Of any four slots that noise draws here, one is named already or cannot be cleared.
    assert counts == {Say.PROPOSE: {1, 2, 3}, Say.COST: {1, 2, 3, 4}, Say.CONFIRM: {1}}
    assert slots == {Say.PROPOSE: {2, 3, 4, 5, 6}, Say.COST: {2, 3, 4, 5, 6, 7}, Say.CONFIRM: {2, 3, 4, 5, 6}}


def test_one_participant_hears_it_or_all_do_and_no_outsider_does():
    turns = first_turns(lambda turn: None, noise=1)
    assert {tuple(map(bool, turn)) for turn in turns} == {(one, other, False) for one in (0, 1) for other in (0, 1)}
    assert all(first == second for first, second, _ in turns if first and second)


@pytest.mark.parametrize(("noise", "progress", "share"), [(0, 1, 0), (1, 0.49, 0), (1, 0.5, 1), (0.3, 1, 0.3)])
def test_it_garbles_its_share_of_the_turns_once_the_channel_opens(noise, progress, share):
    garbled = np.mean([turn != [SPOKEN, SPOKEN, set()] for turn in first_turns(progress=progress, noise=noise)])
    assert garbled == pytest.approx(0.96 * share, rel=0.2)  # A few find no slot to name.


def test_the_network_pays_for_its_lapses_in_noise_and_not_for_what_the_noise_says():
    def played(noise):
        recipe = recipe_of(200, 3, env=GAME, curriculum={"noise": noise, "channel_opens": 0})
        return rollout(recipe, HandMade(recipe), TASK)

    (rows, totals), (_, quiet) = played(1), played(0)
    assert totals["lapses"] > quiet["lapses"] == 0
    assert rows.turns["reward"].sum() == pytest.approx(-totals["lapses"] / 4)
    assert not rows.turns["price"].any()


@pytest.mark.parametrize("company", [{"teammates": "sieve"}, {"ppo": {"mix": [{"share": 0.5, "teammates": "sieve"}]}}])
def test_uncompiled_teammates_refuse_it_before_anything_is_trained(tmp_path, company):
    recipe = recipe_of(imitation={"teacher": "imap"}, curriculum={"noise": 0.1}, **company)
    with pytest.raises(InputError, match=r"curriculum\.noise: should be 0 in games with sieve, which is not compiled"):
        train(recipe, tmp_path)
    assert {path.name for path in tmp_path.iterdir()} <= {".lock"}


def test_a_variant_with_uncompiled_teammates_can_turn_it_off():
    mix = [{"share": 0.5, "teammates": "sieve", "curriculum": {"noise": 0}}]
    recipe = recipe_of(teammates="imap", ppo={"mix": mix}, curriculum={"noise": 0.1})
    assert len(Learner(recipe, 0, torch.device("cpu"), Logger(None, []), TurnActor).actors) == 1
