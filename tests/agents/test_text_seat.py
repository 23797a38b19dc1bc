"""`text_seat_env`."""

import copy
import warnings

import pytest
from gymnasium.utils.env_checker import check_env

from calbench_agents import Imap, Llm, Sieve, text_seat_env
from calbench_env import InputError, load_suite, load_trace
from calbench_eval import play
from helpers import reply, scenario
from mock_model import play_imap


def finish(env, answer=play_imap):
    total, done = 0.0, False
    while not done:
        _, reward, done, truncated, _ = env.step(answer(env.messages()))
        assert not truncated
        total += reward
    return total


def test_gymnasiums_checks_pass():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*not having a spec")
        check_env(text_seat_env(num_agents=3, num_slots=4, num_meetings=2, meeting_size=2))


@pytest.mark.parametrize("seat", [0, 2, 4])
@pytest.mark.parametrize("timing", ["dense", "final"])
def test_a_seat_that_plays_imap_gets_the_teams_score(seat, timing):
    task = load_suite("varied")[seat]
    env = text_seat_env(teammates="imap", seat=seat, prompt_version=2, reward_timing=timing)
    observation, info = env.reset(options={"scenario": task})
    assert info["seat"] == env.view().agent == seat
    assert observation == "\n\n".join(message["content"] for message in env.messages())
    assert finish(env) == play(task, "imap").metrics().score == env.metrics().score


def test_free_text_costs_reward():
    def total(content):
        env = text_seat_env(teammates="idle", seat=0, scenarios=[scenario([". 5 .", ". . 7"], [0, 1])])
        env.reset()
        first = env.step(reply({"type": "dm", "to": 1, "content": content}))[1]
        return first + finish(env, lambda _: reply())

    assert total("Slots 0 and 2 are free.") < total("Hello.") == total("Good morning.")


def test_each_chat_extends_the_last_and_a_bad_reply_is_retried():
    env = text_seat_env(seat=1, meeting_size=5, max_retries=1)
    env.reset(seed=0)
    before, view = env.messages(), env.view()
    env.step("Sure!")
    assert env.messages()[:-1] == [*before, {"role": "assistant", "content": "Sure!"}]
    assert (env.view().sweep, env.view().retries_left) == (view.sweep, 0)
    assert "rejected" in env.messages()[-1]["content"]


def test_a_seed_and_a_copy_repeat_the_game_and_the_seat_is_drawn():
    env, seats = text_seat_env(teammates=["imap", Sieve, Imap(), "sd-map"]), set()
    for seed in range(6):
        first = env.reset(seed=seed)
        assert env.reset(seed=seed) == first
        seats.add(env.seat)
    twin = copy.deepcopy(env)
    assert finish(twin) == finish(env)
    assert len(seats) > 2
    with pytest.raises(InputError, match="the game is over"):
        env.step(reply())


def test_the_trace_names_the_teammates_and_gives_the_same_reward(tmp_path):
    env = text_seat_env(teammates=["imap", Llm(client=play_imap)], seat=1, num_agents=3, num_meetings=2)
    env.reset(seed=1)
    total = finish(env)
    env.save_trace(tmp_path / "game.jsonl", "mine")
    trace = load_trace(tmp_path / "game.jsonl")
    assert trace.policies[:2] == ("imap", "mine")
    assert {exchange.agent for exchange in trace.exchanges} == {1}
    assert trace.rescore().score == total
    assert trace.rescore().success_rate == 1


@pytest.mark.parametrize(("nosy", "probed", "instructed"), [(None, False, False), (0, True, False), (1, False, True)])
def test_the_nosy_seat_may_be_a_teammates_or_the_learners(nosy, probed, instructed):
    env = text_seat_env(seat=1, nosy=nosy, scenarios=[scenario([". 5 .", ". . 7"], [0, 1])])
    observation, _ = env.reset()
    assert ("What exactly do you have" in observation, "You are nosy" in observation) == (probed, instructed)
    finish(env)
    assert env.metrics().success_rate == 1


@pytest.mark.parametrize(
    ("settings", "error"),
    [({"teammates": "imapp"}, "teammates: imapp"), ({"seat": 5}, "seat"), ({"teammates": ["imap"] * 2}, "names 2")],
)
def test_bad_settings_are_named(settings, error):
    with pytest.raises(InputError, match=error):
        text_seat_env(**settings)
