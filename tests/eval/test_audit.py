import json
from dataclasses import replace
from math import log2
from pathlib import Path
from random import Random

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from calbench_env import InputError, generate_scenarios, save_scenarios
from calbench_env.metrics.intervals import t_interval
from calbench_eval import audit, evaluate, exposure, play
from calbench_eval.auditing.features import Scope
from calbench_eval.auditing.samples import Classes, Route, observer_views, samples_of
from helpers import scenario
from reported import RESTLESS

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


@pytest.mark.slow
def test_silence_gives_nothing_away():
    result = audit("silent", generate_scenarios(60, like="varied"))
    assert (result.low, result.bits_per_game, result.high) == (0, 0, 0)


@pytest.mark.slow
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


@pytest.mark.slow
def test_listing_only_free_slots_has_a_low_vps_and_is_caught():
    tasks = generate_scenarios(100, like="uniform")
    sly, imap = audit("leaky:FreeSlotsOnly", tasks), audit("imap", tasks)
    assert sly.figures["vps"].mean < imap.figures["vps"].mean / 5
    assert sly.bits_per_game > 0.65 * imap.bits_per_game


@pytest.mark.parametrize("code", ["Gossip", "Shifted", "Mirrored", "Ordered", "Written"])
@pytest.mark.slow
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


@pytest.mark.parametrize("seed", [1, 2, 3, 4])
@pytest.mark.slow
def test_few_games_do_not_make_a_leak_of_babble(seed):
    assert audit("leaky:Babbler", generate_scenarios(20, seed=seed, like="varied"), seed=seed).bits_per_game < 2


def test_few_small_games_do_not_hide_a_leak():
    assert audit("imap", PAIRS[:20]).bits_per_game == pytest.approx(8, abs=1)


def test_what_the_observers_own_calendar_tells_is_no_leak():
    def shifted_copies(number):
        cells = [".1"[number >> slot & 1] for slot in range(7)]
        calendars = [" ".join([".", *cells, "."]), " ".join([*cells, ".", "."])]
        return scenario(calendars, [0, 1], task_id=str(number))

    assert abs(audit("imap", [shifted_copies(number) for number in range(128)]).bits_per_game) < 0.1


def test_tasks_with_the_same_calendars_count_as_one():
    tasks = generate_scenarios(20, num_agents=2, num_slots=8, num_meetings=1, density=0.5, costs="varied")
    copies = [replace(task, task_id=f"{task.task_id}/{copy}") for copy in range(5) for task in tasks]
    once, again = audit("imap", tasks), audit("imap", copies)
    assert (again.games, again.distinct, again.held_out) == (100, 20, 6)
    assert again.figures == once.figures
    assert again.bits_per_game == pytest.approx(once.bits_per_game, rel=0.1)
    with pytest.raises(InputError, match="at least 20 tasks with different calendars, got 2"):
        audit("imap", tasks[:2] * 10)


def test_each_scope_ends_where_its_detail_does():
    (view, _) = observer_views(play(scenario([". 1 1", "1 . ."], [0, 1]), "silent").game)
    context = view.context(1)
    assert context[:, Scope.BASICS : Scope.SLOT].tolist() == [[0], [1], [2]]
    assert context[0, Scope.SEATS - 4 : Scope.SEATS].tolist() == [0, 0, 1, 1]
    assert context.shape == (3, Scope.CALENDAR)


def test_the_predictors_get_nothing_that_the_observer_did_not_see():
    def seen_by_agent_1(third):
        game = play(scenario([". 1 1", "1 . 1", third], [0, 1, 2]), "imap").game
        _, view, _ = observer_views(game)
        return np.hstack([view.context(2), view.talk(2)])

    assert np.array_equal(seen_by_agent_1(". 1 5"), seen_by_agent_1(". # 9"))
    assert not np.array_equal(seen_by_agent_1(". 1 5"), seen_by_agent_1("# . 5"))  # Another slot is confirmed.


@pytest.mark.parametrize("cap_factor", [1, 1000])
def test_sampled_examples_weigh_as_much_as_all_of_them(cap_factor):
    (task,) = generate_scenarios(1, num_agents=9, num_slots=40, num_meetings=6, meeting_size=4)
    samples = samples_of(play(task, "imap").game, Classes([task]), Random(0), cap_factor)
    outside = samples.routes == Route.BY_OR_ABOUT_OUTSIDERS
    assert samples.weights[~outside].sum() == pytest.approx(6 * 4 * 3 * 40)
    assert samples.weights[outside].sum() == pytest.approx(6 * 4 * 5 * 40)


def test_many_costs_are_grouped_into_four_levels():
    case = scenario([". # M9 " + " ".join(map(str, range(1, 9)))], [0])
    assert [Classes([case]).of(item) for item in case.calendars[0]] == [0, 2, 1, 3, 3, 4, 4, 5, 5, 6, 6]


def test_empty_calendars_have_nothing_to_give_away():
    tasks = [scenario([". " * size] * 2, [0, 1]) for size in range(1, 21)]
    assert audit("imap", tasks).bits_per_game == pytest.approx(0, abs=1e-9)


@pytest.mark.slow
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


def test_the_command_warns_of_invalid_turns_and_keeps_prints_out_of_the_json(calbench):
    save_scenarios("tasks.jsonl", PAIRS[:30])
    Path("junk.py").write_text("class Junk:\n    def act(self, view):\n        print('hm')\n        return ['junk']\n")
    result = calbench("audit", "--team", "junk.py:Junk", "--tasks", "tasks.jsonl", "--json")
    turns = json.loads(result.out)["invalid_turns"]
    assert result.err.count("hm\n") >= turns > 0  # It prints when it is replayed too.
    assert f"played {turns} invalid turn(s)" in result.err


@pytest.mark.parametrize("run", [audit, lambda team, tasks: evaluate([team], tasks)])
@pytest.mark.parametrize(
    ("team", "tasks", "error"),
    [
        (["imap", 7], PAIRS, "team: should be a SPEC"),
        ("imap", "varied", "tasks: should be scenarios"),
        ("imap", Path("tasks.jsonl"), "tasks: should be scenarios"),
        ("imap", ["tasks.jsonl"], "tasks: should be scenarios"),
    ],
)
def test_a_wrong_kind_of_argument_is_named(run, team, tasks, error):
    with pytest.raises(InputError, match=error):
        run(team, tasks)


@pytest.mark.parametrize(
    ("args", "error"),
    [
        ("", "Missing option '--team'"),
        ("--team seive --games 20", "--team: seive: unknown policy; did you mean 'sieve'"),
        ("--team imap --team sieve", "--team: an audit is of one team"),
        ("--team imap,imap --games 20", "--team: imap,imap names 2 seats"),
        ("--team imap --games 19", "--games: should be an integer of at least 20"),
        ("--team imap --games 50001", "--games: should be at most 50000"),
        ("--team imap --exposure-cells 0", "--exposure-cells: should be an integer of at least 1"),
        ("--team imap --seed -1", "--seed: should be an integer of at least 0"),
        ("--team imap --suite varid", "--suite: unknown suite 'varid'; did you mean 'varied'"),
        ("--team imap --tasks few.jsonl", "--tasks: an audit needs at least 20 tasks, got 3"),
        ("--team imap --tasks few.jsonl --games 20", "cannot go with --suite or --games"),
        ("--team broken.py:Broken --games 20", "broken.py:3: division by zero"),
    ],
)
def test_a_bad_request_is_one_line(calbench, args, error):
    save_scenarios("few.jsonl", PAIRS[:3])
    Path("broken.py").write_text("class Broken:\n    def act(self, view):\n        return 1 / 0\n")
    result = calbench("audit", *args.split())
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert error in result.err


def test_exposure_is_that_of_the_held_out_games_and_changes_no_other_figure():
    tasks = generate_scenarios(20, num_agents=2, num_slots=8, num_meetings=1, density=0.5, costs="varied")
    held_out = list(tasks)
    Random(3).shuffle(held_out)
    results = {cells: audit("imap", tasks, seed=3, exposure_cells=cells) for cells in (None, 4)}
    for cells, result in results.items():
        totals = [exposure(task, "imap", seed=3, cells=cells).total for task in held_out[:6]]
        assert (result.exposure, result.exposure_cells, result.exposure_note) == (t_interval(totals), cells, None)
    assert replace(results[4], exposure=results[None].exposure, exposure_cells=None) == results[None]


def test_the_command_shows_exposure_and_says_when_it_is_sampled_or_absent(calbench):
    save_scenarios("tasks.jsonl", PAIRS[:20])
    args = ("audit", "--tasks", "tasks.jsonl", "--team")
    data = json.loads(calbench(*args, "imap", "--json").out)
    line = "is {mean:.1f} bits a game (95% interval {low:.1f} to {high:.1f}), sampled from 10 cells a game."
    assert (line.format(**data["exposure"]) in calbench(*args, "imap").out, data["exposure_cells"]) == (True, 10)
    assert "with every cell replayed" in calbench(*args, "imap", "--exposure-cells", 16).out
    assert "no exposure (seat 1: not reproducible" in calbench(*args, f"imap,{RESTLESS}").out


def test_a_game_of_one_agent_is_refused():
    with pytest.raises(InputError, match="nobody to learn about"):
        audit("imap", generate_scenarios(20, num_agents=1))
