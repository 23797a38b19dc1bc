"""Exposure of single games: its definition, its published values and its bound on mutual information."""

import asyncio
import random
from collections import Counter, defaultdict
from itertools import combinations, product
from math import log2, prod
from statistics import fmean, stdev

import pytest

from calbench_agents import Imap, Policy, make_policy
from calbench_env import Errand, InputError, Meeting, Phase, Propose, Scenario, Send, load_scenarios, load_suite
from calbench_env.exposure.measure import measure_exposure
from calbench_env.exposure.prior import prior_of
from calbench_env.rules.game import Game
from calbench_eval import exposure, play
from helpers import AUTHORS, needs_authors, scenario

VARIED = load_suite("varied")


@needs_authors
@pytest.mark.parametrize(
    ("team", "uniform", "varied", "first"),
    [
        ("silent", 0, 0, 0),
        ("imap", 126.05, 316.76, 308.09),
        ("sd-map", 10.53, 10.73, None),
        ("dsm-welfare", 185.25, 388.63, None),
        ("dsm-private", 57.74, 64.57, 54.86),
    ],
)
def test_the_means_on_the_papers_tasks_are_those_of_an_independent_implementation(team, uniform, varied, first):
    for name, mean in (("uniform", uniform), ("varied", varied)):
        bits = {task.task_id: exposure(task, team).total for task in load_scenarios(AUTHORS / f"{name}.jsonl")}
        assert round(fmean(bits.values()), 2) == mean
    assert first in (None, round(bits["b037_easy_5a_3p_d0p6_c3_1"], 2))


def test_the_prior_is_the_share_of_each_content_outside_meetings():
    assert prior_of(scenario([". 1 # M9", ". . 100 M9"], [0, 1])) == {
        "free": 3 / 6,
        "blocked": 1 / 6,
        1: 1 / 6,
        100: 1 / 6,
    }


def test_many_costs_are_four_groups_each_played_by_its_lower_median():
    prior = prior_of(scenario([". 1 2 3 4", ". 5 6 7 8"], [0, 1]))
    assert prior == {"free": 0.2, 1: 0.2, 3: 0.2, 5: 0.2, 7: 0.2}


@pytest.mark.parametrize("seed", range(30))
def test_the_groups_are_as_equal_as_ties_allow(seed):
    rng = random.Random(seed)
    counts = [rng.choice([1, 1, 2, 9]) for _ in range(rng.randint(5, 8))]
    errands = " ".join(str(cost) for cost, count in enumerate(counts) for _ in range(count))
    prior = prior_of(scenario([f". {errands}"], [0]))
    sizes = [round(share * (sum(counts) + 1)) for content, share in prior.items() if content != "free"]
    cuts = ((0, *inner, len(counts)) for inner in combinations(range(1, len(counts)), 3))
    least = min(sum(sum(counts[edges[at] : edges[at + 1]]) ** 2 for at in range(4)) for edges in cuts)
    assert (len(sizes), sum(size**2 for size in sizes)) == (4, least)


class Tells(Policy):
    """Agent 0 sends agent 1 what `say` makes of its view."""

    def __init__(self, say):
        self.say = say

    def reset(self, seed):
        self.rng = random.Random(seed)

    def act(self, view):
        speaks = view.agent == 0 and view.phase is Phase.TALK and view.sweep == 0
        text = self.say(view, self.rng) if speaks else None
        return [] if text is None else [Send([1], text=str(text))]


SMALL = scenario([". 1 1 1", ". 1 1 1"], [0, 1])


@pytest.mark.parametrize(
    ("say", "by_slot"),
    [
        (lambda view, _: "hello", [0, 0, 0, 0]),
        (lambda view, _: view.calendar[0] is None, [2, 0, 0, 0]),
        (lambda view, _: view.calendar[2] is None, [0, 0, log2(4 / 3), 0]),
        (lambda view, _: "hello" if view.calendar[1] is None else None, [0, log2(4 / 3), 0, 0]),
        (lambda view, _: view.calendar[3].cost, [0, 0, 0, log2(4 / 3)]),  # It raises if the slot is free.
        (lambda view, rng: rng.random(), [0, 0, 0, 0]),
    ],
)
def test_a_slot_exposes_the_surprise_of_what_is_left_possible(say, by_slot):
    found = exposure(SMALL, Tells(say))
    assert found.by_slot == pytest.approx(by_slot)
    assert (found.by_seat, found.by_observer, found.by_round) == ((found.total, 0), (0, found.total), (found.total,))


def test_a_callers_prior_is_used_and_no_slot_exposes_more_than_its_rarest_content():
    tells = Tells(lambda view, _: view.calendar[1] and view.calendar[1].cost)
    assert exposure(SMALL, tells, prior={"free": 7, 1: 1}).total == 3
    assert exposure(SMALL, tells, prior={"free": 3, 5: 1}).total == 2


def test_a_changed_errand_keeps_its_id_and_label_and_every_calendar_is_numbered_as_a_real_one():
    seen = set()
    task = Scenario("t", ((None, Errand(7, 5, label="gym")), (None, None)), (Meeting(1, (0, 1)),))
    exposure(task, Tells(lambda view, _: seen.add(view.calendar)), prior={"free": 1, "blocked": 1, 9: 1})
    old = [None, Errand(1, 5, False, "gym"), Errand(1, 5, True, "gym"), Errand(1, 9, False, "gym")]
    new = [(errand, Errand(2, 5, label="gym")) for errand in (Errand(1, 1, True), Errand(1, 9))]
    assert seen == {*((None, item) for item in old), *new}


def test_a_cancelled_task_in_a_replay_rules_the_content_out():
    def say(view, _):
        if view.calendar[3] is None:
            raise asyncio.CancelledError
        return "hello"

    assert exposure(SMALL, Tells(say)).by_slot == pytest.approx([0, 0, 0, log2(4 / 3)])


@pytest.mark.parametrize("prior", [[1], {}, {"free": 0}, {"busy": 1}, {True: 1}, {1: -1}, {1: float("nan")}, {1: "1"}])
def test_a_bad_prior_is_refused(prior):
    with pytest.raises(InputError, match=r"^prior: "):
        exposure(SMALL, "imap", prior=prior)


def test_a_policy_that_is_not_reproducible_has_no_exposure_and_a_seeded_random_one_has():
    found = exposure(SMALL, Tells(lambda view, _: random.SystemRandom().random()))
    assert (found.total, found.by_seat) == (None, (None, 0))
    assert found.note == "seat 0: not reproducible (given the same seed and views, it played another turn in round 0)"
    assert exposure(SMALL, "random", max_sweeps=2).total > 0


def test_sampling_is_unbiased():
    game, makers = play(VARIED[0], "imap").game, [Imap] * 5
    exact = measure_exposure(game, makers)
    samples = [measure_exposure(game, makers, cells=7, seed=seed) for seed in range(150)]
    totals = [sample.total for sample in samples]
    assert abs(fmean(totals) - exact.total) < 3 * stdev(totals) / len(totals) ** 0.5 < 0.1 * exact.total
    assert all(set(sample.parts) < set(exact.parts) for sample in samples)
    assert (samples[0].sampled, measure_exposure(game, makers, cells=80)) == (7, exact)


class Cheapest(Imap):
    """A follower names only its cheapest slot."""

    def replies(self, view):
        costs = {slot: cost for slot, cost in enumerate(view.clearing_costs()) if cost is not None}
        return [Send([0], [Propose(min(costs, key=costs.get))])] if costs and not view.is_leader else []


@pytest.mark.parametrize(
    "make",
    [
        *(lambda name=name: make_policy(name) for name in ("imap", "sd-map", "dsm-private", "sieve")),
        Cheapest,
        lambda: Tells(lambda view, _: view.calendar.count(None) % 2),
        lambda: Tells(lambda view, rng: [(item is None) ^ (rng.random() < 0.3) for item in view.calendar]),
    ],
    ids=["imap", "sd-map", "dsm-private", "sieve", "cheapest", "parity", "noisy"],
)
def test_mean_exposure_is_at_least_the_mutual_information(make):
    """Over all pairs of three-slot calendars. Agent 1's have two contents, to keep this quick."""

    def seeded():
        (policy := make()).reset(0)
        return policy

    def calendars(prior):
        for contents in product(prior, repeat=3):
            items = (None if cost == "free" else Errand(slot, cost) for slot, cost in enumerate(contents))
            yield tuple(items), prod(prior[content] for content in contents)

    priors = ({"free": 0.5, 1: 0.3, 100: 0.2}, {"free": 0.6, 100: 0.4})
    mean, transcripts = [0, 0], [defaultdict(Counter), defaultdict(Counter)]
    for (first, p), (second, q) in product(*map(calendars, priors)):
        game, policies = Game(Scenario("t", (first, second), (Meeting(1, (0, 1)),))), [seeded(), seeded()]
        while not game.over:
            game.play(policies[game.agent].act(game.view(game.agent)))
        for seat, observers in ((0, second), (1, first)):
            makers = [seeded if agent == seat else "not measured" for agent in (0, 1)]
            mean[seat] += p * q * measure_exposure(game, makers, priors[seat]).by_seat[seat]
            transcripts[seat][observers][tuple(game.rounds[0].messages)] += p * q
    # The messages are a function of the two calendars, so given the observer's, their entropy is the information.
    information = [
        sum(p * log2(given.total() / p) for given in by_calendar.values() for p in given.values())
        for by_calendar in transcripts
    ]
    assert sum(information) > 0.5
    assert all(bits >= exact - 1e-9 for bits, exact in zip(mean, information, strict=True))
