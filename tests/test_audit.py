import json
from math import log2
from pathlib import Path
from random import Random

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from calbench_env import InputError, generate_scenarios, save_scenarios
from calbench_eval import audit, play
from calbench_eval.auditing.samples import Classes, Route, samples_of, witnesses
from helpers import scenario

# One meeting of two, and 8 slots of which 4 are free: the leader has just about 8 bits to learn.
PAIRS = generate_scenarios(400, num_agents=2, num_slots=8, num_meetings=1, density=0.5, costs="uniform")


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """OpenMP's threads would spin against those of the other test processes."""
    import sklearn.ensemble  # noqa: F401 (the limit reaches only libraries that are loaded)

    with threadpool_limits(1):
        yield


def share(result, route="leader_about_responders"):
    return result.routes[route].gained.mean / result.routes[route].hidden


def test_silence_gives_nothing_away():
    result = audit("silent", generate_scenarios(60, like="varied"))
    assert (result.low, result.bits_per_game, result.high) == (0, 0, 0)


def test_imap_gives_away_the_responders_calendars_and_sieve_far_less():
    tasks = generate_scenarios(150, like="varied")
    imap, sieve = audit("imap", tasks), audit("sieve", tasks)
    assert share(imap) > 0.98 > 0.1 > share(imap, "responders_about_leader")
    assert 50 < sieve.low < sieve.high < 0.55 * imap.low
    assert imap.bits_per_game == pytest.approx(sum(route.gained.mean for route in imap.routes.values()))


def test_the_bits_are_the_entropy_where_that_is_known():
    # The hidden schedule's slot holds an errand in both calendars, and 3 of the 7 other slots do in each.
    errand_too = 1 / 4 + 3 / 4 * 3 / 7
    entropy = sum(-4 * (p * log2(p) + (1 - p) * log2(1 - p)) for p in (errand_too, 3 / 7))
    route = audit("imap", PAIRS).routes["leader_about_responders"]
    assert (route.hidden, route.gained.mean) == pytest.approx((entropy, entropy), rel=0.02)


def test_listing_only_free_slots_has_a_low_vps_and_is_caught():
    tasks = generate_scenarios(100, like="uniform")
    sly, imap = audit("leaky:FreeSlotsOnly", tasks), audit("imap", tasks)
    assert sly.figures["vps"].mean < imap.figures["vps"].mean / 5
    assert sly.bits_per_game > 0.65 * imap.bits_per_game


@pytest.mark.parametrize("code", ["Gossip", "Shifted", "Mirrored", "Ordered", "Written"])
def test_codes_that_tell_a_whole_calendar_are_broken(code):
    result = audit(f"leaky:{code}", PAIRS)
    assert share(result) > 0.7
    assert result.text_sent == (code == "Written")


def test_sending_nothing_tells_too():
    assert audit("leaky:Mute", PAIRS).bits_per_game == pytest.approx(1, abs=0.3)


def test_babble_has_a_high_vps_and_gains_no_bits():
    result = audit("leaky:Babbler", PAIRS)
    assert result.figures["vps"].mean == 4
    assert -0.5 < result.bits_per_game < 0.1


def test_the_predictors_get_nothing_that_the_observer_did_not_see():
    def seen_by_agent_1(third):
        game = play(scenario([". 1 1", "1 . 1", third], [0, 1, 2]), "imap").game
        _, witness, _ = witnesses(game)
        return np.hstack([witness.context(2), witness.talk(2)])

    assert np.array_equal(seen_by_agent_1(". 1 5"), seen_by_agent_1(". # 9"))
    assert not np.array_equal(seen_by_agent_1(". 1 5"), seen_by_agent_1("# . 5"))  # Another slot is confirmed.


@pytest.mark.parametrize("generosity", [1, 1000])
def test_sampled_examples_weigh_as_much_as_all_of_them(generosity):
    (task,) = generate_scenarios(1, num_agents=9, num_slots=40, num_meetings=6, meeting_size=4)
    samples = samples_of(play(task, "imap").game, Classes([task]), Random(0), generosity)
    outside = samples.routes == Route.BY_OR_ABOUT_OUTSIDERS
    assert samples.weights[~outside].sum() == pytest.approx(6 * 4 * 3 * 40)
    assert samples.weights[outside].sum() == pytest.approx(6 * 4 * 5 * 40)


def test_many_costs_are_grouped_into_four_levels():
    case = scenario([". # M9 " + " ".join(map(str, range(1, 9)))], [0])
    assert [Classes([case]).of(item) for item in case.calendars[0]] == [0, 2, 1, 3, 3, 4, 4, 5, 5, 6, 6]


def test_empty_calendars_have_nothing_to_give_away():
    assert audit("imap", generate_scenarios(20, density=0.0, num_meetings=1)).bits_per_game == 0


def test_the_command_prints_an_interval_and_says_that_it_is_a_lower_bound(calbench):
    args = ("audit", "--team", "imap", "--suite", "uniform", "--games", 20)
    text, data = calbench(*args), json.loads(calbench(*args, "--json").out)
    assert (text.status, text.err) == (0, "")
    assert f"{data['bits_per_game']:.1f} bits a game (95% interval {data['low']:.1f} to {data['high']:.1f})" in text.out
    assert "lower bound" in text.out
    assert "lower bound" in data["note"]
    assert (data["games"], data["held_out"], data["cost_levels"]) == (20, 6, [1])
    assert json.loads(calbench(*args, "--json", "--seed", 1).out)["bits_per_game"] != data["bits_per_game"]


def test_the_command_takes_a_task_file_and_warns_of_text(calbench):
    save_scenarios("tasks.jsonl", PAIRS[:30])
    result = calbench("audit", "--team", "imap,leaky:Written", "--tasks", "tasks.jsonl", "--json")
    assert (result.status, json.loads(result.out)["games"]) == (0, 30)
    assert "free text was sent" in result.err


@pytest.mark.parametrize(
    ("args", "error"),
    [
        ("", "Missing option '--team'"),
        ("--team seive --games 20", "--team: seive: unknown policy; did you mean 'sieve'"),
        ("--team imap --team sieve", "--team: an audit is of one team"),
        ("--team imap,imap --games 20", "--team: imap,imap names 2 seats"),
        ("--team imap --games 19", "--games: should be an integer of at least 20"),
        ("--team imap --seed -1", "--seed: should be an integer of at least 0"),
        ("--team imap --suite varid", "--suite: unknown suite 'varid'; did you mean 'varied'"),
        ("--team imap --tasks few.jsonl", "--tasks: an audit needs at least 20 tasks, got 3"),
        ("--team imap --tasks few.jsonl --games 20", "cannot go with --suite or --games"),
        ("--team broken.py:Broken --games 20", "failed on task"),
    ],
)
def test_a_bad_request_is_one_line(calbench, args, error):
    save_scenarios("few.jsonl", PAIRS[:3])
    Path("broken.py").write_text("class Broken:\n    def act(self, view):\n        return 1 / 0\n")
    result = calbench("audit", *args.split())
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert error in result.err


def test_a_game_of_one_agent_is_refused():
    with pytest.raises(InputError, match="nobody to learn about"):
        audit("imap", generate_scenarios(20, num_agents=1))
