"""Every environment obeys an option of `reset` or refuses it, and ignores only keys that mean nothing to CalBench."""

import gymnasium
import pytest

import calbench_env
from calbench_agents import text_seat_env
from calbench_env import InputError, load_trace
from calbench_env.settings import TextSettings
from helpers import reply

SMALL = {"num_agents": 4, "num_slots": 4, "num_meetings": 2, "meeting_size": 4}
SEATS = {"seat": lambda **settings: gymnasium.make("calbench_env:CalBench-v0", **settings), "text seat": text_seat_env}
WHOLE = {
    "aec": calbench_env.env,
    "parallel": calbench_env.parallel_env,
    "text": calbench_env.text_env,
    "vector": lambda **settings: calbench_env.vector_env(2, **settings),
}
MAKERS = SEATS | WHOLE


def played(env, **options):
    """The learner's seat and the game's transcript, if the learner always passes."""
    seat = env.reset(seed=0, options=options)[1]["seat"]
    while not env.step([])[2]:
        pass
    return seat, env.aec.transcript()


@pytest.mark.parametrize("kind", SEATS)
def test_a_seat_and_teammates_are_obeyed_for_one_game(kind):
    def make(**settings):
        return SEATS[kind](**SMALL, **settings)

    env, others = make(teammates="imap", seat=1), ["sd-map", "dsm-private", "sieve"]
    usual = played(env)
    assert played(env, seat=3) == played(make(teammates="imap", seat=3))
    assert played(env, teammates="silent") == played(make(teammates="silent", seat=1)) != usual
    assert played(env, teammates=others, seat=0) == played(make(teammates=others, seat=0))
    assert played(env) == played(env, seat=None, teammates=None) == usual
    assert [played(make(), seat=seat)[0] for seat in range(4)] == [0, 1, 2, 3]


def test_a_trace_names_the_teammates_who_played(tmp_path):
    env = text_seat_env(teammates="imap", seat=0, **SMALL)
    for options, names in [({"teammates": "idle", "seat": 2}, "idle,idle,me,idle"), ({}, "me,imap,imap,imap")]:
        env.reset(seed=0, options=options)
        while not env.step(reply())[2]:
            pass
        env.save_trace(path := tmp_path / f"{len(options)}.jsonl", "me")
        assert ",".join(load_trace(path).policies) == names


@pytest.mark.parametrize("kind", SEATS)
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seat": 4}, "seat: should be a seat from 0 to 3"),
        ({"teammates": "imp"}, "teammates: imp: unknown policy"),
        ({"teammates": "imap,imap"}, "teammates: names 2 policies"),
        ({"reset_mask": [True]}, "reset_mask: is not an option"),
    ],
)
def test_a_bad_option_is_refused_and_the_game_goes_on(kind, options, message):
    env = SEATS[kind](**SMALL)
    env.reset(seed=0)
    before = env.view()
    with pytest.raises(InputError, match=message):
        env.reset(options=options)
    assert env.view() == before


@pytest.mark.parametrize("kind", WHOLE)
@pytest.mark.parametrize("options", [{"seat": 0}, {"teammates": "imap"}])
def test_an_environment_of_all_seats_refuses_the_options_of_one(kind, options):
    with pytest.raises(InputError, match="it is for the one-seat environments"):
        WHOLE[kind](**SMALL).reset(options=options)


@pytest.mark.parametrize("kind", MAKERS)
def test_a_setting_is_refused_and_an_unknown_key_is_accepted(kind):
    env = MAKERS[kind](**SMALL)
    for name in ("max_sweeps", "density", "scenarios", "nosy", "prompt_version"):
        with pytest.raises(InputError, match=f"{name}: is a setting"):
            env.reset(options={name: 1})
    with pytest.raises(InputError, match="options: should be a dict"):
        env.reset(options=["seat"])
    assert repr(env.reset(seed=0, options={"a wrapper's key": 1})) == repr(env.reset(seed=0))


@pytest.mark.parametrize("name", TextSettings.model_fields)
def test_every_text_setting_is_refused_as_an_option(name):
    with pytest.raises(calbench_env.InputError, match=f"{name}: is a setting"):
        calbench_env.text_env().reset(options={name: 1})
