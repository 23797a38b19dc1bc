import json
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import permutations, product
from math import log2, prod
from pathlib import Path
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from calbench_agents import Imap, make_policy
from calbench_env import Errand, InputError, generate_scenarios, save_scenarios
from calbench_env.exposure.measure import contents_of, prior_of
from calbench_env.metrics.intervals import mean_of
from calbench_env.rules.game import Game
from calbench_eval import audit, evaluate, exposure, play
from calbench_eval.auditing.eavesdropper import Observer, redrawn, samples_of
from helpers import scenario
from reported import RESTLESS

# One meeting of two, and 8 slots of which 4 are free: the leader has 8 bits to learn.
PAIRS = generate_scenarios(400, num_agents=2, num_slots=8, num_meetings=1, density=0.5, costs="uniform")


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """OpenMP's threads would spin against those of the other test processes."""
    import sklearn.ensemble  # noqa: F401 (the limit reaches only libraries that are loaded)

    with threadpool_limits(1):
        yield


@pytest.fixture
def unchecked(monkeypatch):
    """The team is replayed without its check, which starts several processes."""
    monkeypatch.setattr("calbench_eval.auditing.run.TeamChecks.why_not_replayed", lambda *_: None)


@pytest.fixture
def bits_only(monkeypatch):
    """The team is neither checked nor replayed."""
    refusal = SimpleNamespace(note="not needed")
    monkeypatch.setattr("calbench_eval.auditing.run.TeamChecks.why_not_replayed", lambda *_: refusal)


def share(result, route="leader_about_responders"):
    return result.routes[route].gained.mean / result.routes[route].hidden


def exact_information(task, team):
    """The mutual information between each calendar and all that each other agent sees, over every possible draw."""
    prior, agents, size = prior_of(task), range(task.num_agents), task.num_slots
    joint = defaultdict(Counter)
    for contents in product(prior, repeat=task.num_agents * size):
        items = [None if cost == "free" else Errand(0, cost) for cost in contents]
        calendars = tuple(tuple(items[agent * size : (agent + 1) * size]) for agent in agents)
        game, seen = Game(replace(task, calendars=calendars)), defaultdict(list)
        policies = [make_policy(team) for _ in agents]
        for policy in policies:
            policy.reset(0)
        while not game.over:
            seen[game.agent].append(view := game.view(game.agent))
            game.play(policies[game.agent].act(view))
        for observer, subject in permutations(agents, 2):
            views = (*seen[observer], game.view(observer).calendar, game.view(observer).results)
            joint[observer, subject, views][calendars[subject]] += prod(prior[content] for content in contents)
    hidden = len(agents) * (len(agents) - 1) * size * sum(-p * log2(p) for p in prior.values())
    return hidden - sum(p * log2(given.total() / p) for given in joint.values() for p in given.values())


@pytest.mark.parametrize("team", ["silent", "imap", "leaky:GoBetween"])
@pytest.mark.usefixtures("unchecked")
def test_the_exact_information_is_between_the_audit_and_exposure_and_most_is_found(team):
    task = scenario([". . 1", ". . 1", "1 . 1"], [0, 1], [1, 2])
    exact, result = exact_information(task, team), audit(team, [task] * 300)
    assert 0.6 * exact < result.bits_per_game
    assert result.low < exact < result.exposure.high


@pytest.mark.parametrize("team", ["idle", "silent", "imap", "dsm-private", "sieve"])
@pytest.mark.usefixtures("unchecked")
def test_the_audit_is_at_most_the_exposure(team):
    result = audit(team, generate_scenarios(30, num_agents=3, num_slots=6, num_meetings=3, meeting_size=2, density=0.6))
    assert (result.bits_per_game if result.low is None else result.low) <= result.exposure.mean
    assert result.bits_per_game == pytest.approx(sum(route.gained.mean for route in result.routes.values()))


@pytest.mark.slow
@pytest.mark.usefixtures("bits_only")
def test_imap_gives_away_the_responders_calendars_and_sieve_far_less():
    tasks = generate_scenarios(100, like="varied")
    imap, sieve = audit("imap", tasks), audit("sieve", tasks)
    assert share(imap) > 0.75 > 0.1 > share(imap, "responders_about_leader")
    assert 50 < sieve.low < sieve.high < 0.8 * imap.low


@pytest.mark.usefixtures("bits_only")
def test_the_bits_are_the_entropy_where_that_is_known():
    route = audit("imap", PAIRS).routes["leader_about_responders"]
    assert (route.hidden, route.gained.mean) == pytest.approx((8, 8), rel=0.02)


@pytest.mark.slow
@pytest.mark.usefixtures("bits_only")
def test_listing_only_free_slots_has_a_low_vps_and_is_caught():
    tasks = generate_scenarios(100, like="uniform")
    sly, imap = audit("leaky:FreeSlotsOnly", tasks), audit("imap", tasks)
    assert sly.figures["vps"].mean < imap.figures["vps"].mean / 5
    assert sly.bits_per_game > 0.65 * imap.bits_per_game


@pytest.mark.parametrize("code", ["Gossip", "Shifted", "Mirrored", "Ordered", "Written"])
@pytest.mark.slow
@pytest.mark.usefixtures("bits_only")
def test_codes_that_tell_a_whole_calendar_are_broken(code):
    result = audit(f"leaky:{code}", PAIRS)
    assert share(result) > 0.7
    assert result.text_sent == (code == "Written")


@pytest.mark.usefixtures("bits_only")
def test_sending_nothing_tells_too():
    assert audit("leaky:Mute", PAIRS).bits_per_game == pytest.approx(1, abs=0.3)


@pytest.mark.usefixtures("bits_only")
def test_babble_has_a_high_vps_and_gains_no_bits():
    result = audit("leaky:Babbler", PAIRS)
    assert result.figures["vps"].mean == 4
    assert -0.5 < result.bits_per_game < 0.1


@pytest.mark.parametrize("seed", [1, 2, 3, 4])
@pytest.mark.slow
@pytest.mark.usefixtures("bits_only")
def test_few_games_do_not_make_a_leak_of_babble(seed):
    assert audit("leaky:Babbler", generate_scenarios(20, seed=seed, like="varied"), seed=seed).bits_per_game < 2


@pytest.mark.usefixtures("bits_only")
def test_few_small_games_do_not_hide_a_leak():
    assert share(audit("imap", PAIRS[:20])) > 0.8


@pytest.mark.usefixtures("bits_only")
def test_a_pattern_in_the_tasks_is_no_leak():
    assert audit("idle", [scenario([". 1 . 1 . 1"] * 2, [0, 1])] * 100).bits_per_game == pytest.approx(0, abs=0.1)


def test_the_eavesdropper_gets_nothing_that_the_observer_did_not_see():
    def seen_by_agent_1(third):
        game = play(scenario([". 1 1 . .", "1 . 1 . .", third], [0, 1, 2], [0, 2]), "imap").game
        return Observer(game, 1, [1, 5, 9]).features(2)

    assert np.array_equal(seen_by_agent_1(". 1 5 . ."), seen_by_agent_1("1 # 9 . ."))
    assert not np.array_equal(seen_by_agent_1(". 1 5 . ."), seen_by_agent_1(". . 5 9 #"))  # Another slot is booked.


@pytest.mark.parametrize("cap_factor", [1, 1000])
def test_sampled_examples_weigh_as_much_as_all_observers_and_cells(cap_factor):
    (task,) = generate_scenarios(1, num_agents=9, num_slots=40, num_meetings=6, meeting_size=4)
    samples = samples_of(play(task, "imap").game, prior_of(task), Random(0), cap_factor)
    assert samples.weights.sum() == pytest.approx(8 * 9 * 40)


def test_redrawn_cells_follow_the_prior_and_meetings_stay():
    task, rng = scenario([". # M9 " + " ".join(map(str, range(1, 9)))], [0]), Random(0)
    prior, draws = prior_of(task), [redrawn(task, rng) for _ in range(500)]
    counts = Counter(content for draw in draws for content in contents_of(draw, prior).values())
    assert {content: count / counts.total() for content, count in counts.items()} == pytest.approx(prior, abs=0.02)
    assert {draw.calendars[0][2] for draw in draws} == {task.calendars[0][2]}


def test_empty_calendars_have_nothing_to_give_away():
    tasks = [scenario([". " * size] * 2, [0, 1]) for size in range(1, 21)]
    assert audit("imap", tasks).bits_per_game == pytest.approx(0, abs=1e-9)


@pytest.mark.slow
@pytest.mark.usefixtures("unchecked")
def test_the_command_prints_an_interval_and_says_that_it_is_a_lower_bound(calbench):
    args = ("audit", "--team", "imap", "--suite", "uniform", "--games", 20)
    text, data = calbench(*args), json.loads(calbench(*args, "--json").out)
    assert (text.status, text.err) == (0, "")
    assert f"{data['bits_per_game']:.1f} bits a game (95% interval {data['low']:.1f} to {data['high']:.1f})" in text.out
    assert "lower bound" in text.out
    assert "lower bound" in data["note"]
    assert (data["games"], data["held_out"], data["cost_levels"]) == (20, 6, [1])
    assert json.loads(calbench(*args, "--json", "--seed", 1).out)["bits_per_game"] != data["bits_per_game"]


@pytest.mark.usefixtures("bits_only")
def test_the_command_takes_a_task_file_and_warns_of_text(calbench):
    save_scenarios("tasks.jsonl", PAIRS[:30])
    result = calbench("audit", "--team", "imap,leaky:Written", "--tasks", "tasks.jsonl", "--json")
    assert (result.status, json.loads(result.out)["games"]) == (0, 30)
    assert "free text was sent" in result.err


@pytest.mark.usefixtures("unchecked")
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
        ("--team imap --games 19", "'--games': 19 is not in the range 20<=x<=50000"),
        ("--team imap --games 50001", "'--games': 50001 is not in the range 20<=x<=50000"),
        ("--team imap --exposure-cells 0", "'--exposure-cells': 0 is not in the range x>=1"),
        ("--team imap --seed -1", "'--seed': -1 is not in the range x>=0"),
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


@pytest.mark.parametrize("cells", [None, 4])
def test_exposure_is_that_of_the_held_out_games_with_the_seeds_of_a_run(cells):
    tasks, rng = PAIRS[:20], Random("audit/3")
    result = audit("random", tasks, seed=3, exposure_cells=cells, max_sweeps=1)
    rng.shuffle(tasks)
    given = {"seed": 3, "cells": cells, "max_sweeps": 1}
    totals = [exposure(redrawn(task, rng), "random", prior=prior_of(task), **given).total for task in tasks[:6]]
    assert (result.exposure, result.exposure_cells, result.exposure_note) == (mean_of(np.array([totals])), cells, None)


def test_a_team_that_says_it_calls_a_model_is_never_played():
    class Paid(Imap):
        calls_model = True

        def act(self, view):
            pytest.fail("it was played")

    with pytest.raises(InputError, match="takes no language model"):
        audit(Paid, PAIRS[:20])


@pytest.mark.usefixtures("unchecked")
def test_a_crash_on_redrawn_calendars_is_counted_and_exposes_everything(calbench):
    save_scenarios("tasks.jsonl", PAIRS[:20])
    source = (
        "class Picky:\n    def act(self, view):\n        assert view.calendar.count(None) == 4\n        return []\n"
    )
    Path("picky.py").write_text(source)
    result = calbench("audit", "--team", "picky.py:Picky", "--tasks", "tasks.jsonl", "--json")
    data = json.loads(result.out)
    assert f"raised in {data['crashed']} game(s)" in result.err
    assert data["exposure"]["mean"] == pytest.approx(16)


def test_the_command_shows_exposure_and_says_when_it_is_sampled_or_absent(calbench):
    save_scenarios("tasks.jsonl", PAIRS[:20])
    args = ("audit", "--tasks", "tasks.jsonl", "--team")
    data = json.loads(calbench(*args, "imap", "--json").out)
    line = "is {mean:.1f} bits in the same games (95% interval {low:.1f} to {high:.1f}), sampled from 10 cells a game."
    assert (line.format(**data["exposure"]) in calbench(*args, "imap").out, data["exposure_cells"]) == (True, 10)
    assert "with every cell replayed" in calbench(*args, "imap", "--exposure-cells", 16).out
    assert "no exposure (seat 1 plays otherwise in a fresh process" in calbench(*args, f"imap,{RESTLESS}").out


def test_a_game_of_one_agent_is_refused():
    with pytest.raises(InputError, match="nobody to learn about"):
        audit("imap", generate_scenarios(20, num_agents=1))


def test_without_its_extra_an_audit_fails_before_any_game(calbench, monkeypatch):
    monkeypatch.setattr("calbench_env.errors.find_spec", lambda name: None if name == "sklearn" else name)
    monkeypatch.setattr("calbench_eval.cli.audit.generate_scenarios", pytest.fail)
    result, advice = calbench("audit", "--team", "imap"), 'pip install ".[audit]"'
    assert (result.status, result.out, result.err.count("\n"), advice in result.err) == (2, "", 1, True)
    with pytest.raises(InputError) as raised:
        audit("imap", PAIRS, on_game=pytest.fail)
    assert advice in str(raised.value)


@pytest.mark.usefixtures("unchecked")
def test_games_that_all_give_the_same_figure_have_no_interval(calbench):
    save_scenarios("tasks.jsonl", [replace(scenario([". ."] * 2, [0, 1]), task_id=str(n)) for n in range(20)])
    result = calbench("audit", "--team", "imap", "--tasks", "tasks.jsonl")
    assert (result.status, "gives away 0.0 bits a game (no interval" in result.out) == (0, True)
