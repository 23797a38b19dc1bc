"""Exposure of single games: its definition, its published values, its sample and its bound on mutual information."""

import asyncio
import random
from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from itertools import combinations, product
from math import log2, prod
from statistics import fmean, stdev

import pytest
from pydantic import TypeAdapter

from calbench_agents import Imap, Policy, make_policy
from calbench_env import Errand, InputError, Meeting, Phase, Propose, Scenario, Send, load_scenarios
from calbench_env.exposure.measure import (
    changed_tasks,
    checked_prior,
    contents_of,
    measure_exposure,
    mediated_game,
    mediator_exposure,
    prior_of,
    sample_cells,
    worst_exposure,
)
from calbench_env.exposure.result import Exposure, NotReproducibleError
from calbench_env.rules.game import Rules
from helpers import AUTHORS, needs_authors, scenario
from plain_replays import drawn_task, played, seeded, sights

SMALL = scenario([". 1 1 1", ". 1 1 1"], [0, 1])
UNEVEN = scenario([". 1 M8 M9 5 #", ". . M8 M9 1 1", "5 . 1 M9 . 5", "1 5 . . # 1"], [0, 1], [1, 2])


def exposure(task, make, **options):
    makers = seeded(make, task)
    return measure_exposure(played(task, makers), makers, **options)


@needs_authors
@pytest.mark.slow
@pytest.mark.parametrize(
    ("team", "uniform", "varied"),
    [
        ("silent", 48.30, 48.30),
        ("sd-map", 67.62, 67.62),
        ("dsm-private", 102.17, 110.29),
        ("mediator", 109.91, 115.50),
        ("imap", 161.37, 302.49),
        ("dsm-welfare", 201.02, 354.46),
    ],
)
def test_the_means_on_the_papers_tasks_are_those_of_an_independent_implementation(team, uniform, varied):
    def bits(task):
        return mediator_exposure(task) if team == "mediator" else exposure(task, partial(make_policy, team))

    for name, mean in (("uniform", uniform), ("varied", varied)):
        assert round(fmean(bits(task).total for task in load_scenarios(AUTHORS / f"{name}.jsonl")), 2) == mean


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
    found = exposure(SMALL, partial(Tells, say))
    assert found.by_slot == pytest.approx(by_slot)
    assert (found.by_seat, found.by_observer, found.by_round) == ((found.total, 0), (0, found.total), (found.total,))


def test_a_cell_counts_once_in_a_game_and_each_round_gets_what_it_adds():
    def say(view, _):
        return view.calendar[0] is None if view.round == 0 else view.calendar[0] and view.calendar[0].cost

    task = scenario(["5 1 . .", "1 1 . ."], [0, 1], [0, 1], [0, 1])
    assert exposure(task, partial(Tells, say)).by_round == pytest.approx([1, 2, 0])


def test_differences_within_a_group_of_costs_are_not_counted():
    task = scenario([". 1 2 3 4", ". 5 6 7 8"], [0, 1])
    tells = partial(Tells, lambda view, _: view.calendar[2] and view.calendar[2].cost)
    assert exposure(task, tells).total == pytest.approx(log2(5))
    assert exposure(task, tells, prior=prior_of(task)) == exposure(task, tells)


def test_a_callers_prior_is_used_and_no_slot_exposes_more_than_its_rarest_content():
    tells = partial(Tells, lambda view, _: view.calendar[1] and view.calendar[1].cost)
    assert exposure(SMALL, tells, prior=checked_prior({"free": 7, 1: 1})).total == 3
    assert exposure(SMALL, tells, prior=checked_prior({"free": 3, 5: 1})).total == 2


def test_a_changed_errand_keeps_its_label_a_new_one_gets_one_and_errands_are_numbered_as_real_ones():
    seen = set()
    task = Scenario("t", ((None, Errand(7, 5, label="gym")), (Errand(1, 5, label="vet"), None)), (Meeting(1, (0, 1)),))
    prior = checked_prior({"free": 1, "blocked": 1, 9: 1})
    exposure(task, partial(Tells, lambda view, _: seen.add(view.calendar)), prior=prior)
    old = [None, Errand(1, 5, False, "gym"), Errand(1, 5, True, "gym"), Errand(1, 9, False, "gym")]
    new = [(errand, Errand(2, 5, label="gym")) for errand in (Errand(1, 1, True, "vet"), Errand(1, 9, False, "vet"))]
    assert seen == {*((None, item) for item in old), *new}


def raising(error):
    """A policy that raises if agent 0's last slot is free."""

    def say(view, _):
        if view.calendar[-1] is None:
            raise error

    return partial(Tells, say)


@pytest.mark.parametrize("error", [ValueError, SystemExit, asyncio.CancelledError])
def test_a_policy_that_raises_rules_the_content_out_for_all_others_even_one_with_no_turn(error):
    found = exposure(scenario([". 1 1 1"] * 3, [0, 1]), raising(error))
    assert found.by_observer == pytest.approx([0, log2(4 / 3), log2(4 / 3)])


def test_an_interrupt_comes_through():
    with pytest.raises(KeyboardInterrupt):
        exposure(SMALL, raising(KeyboardInterrupt))


@pytest.mark.parametrize("prior", [[1], {}, {"free": 0}, {"busy": 1}, {1: -1}, {1: float("nan")}, {1: "1"}])
def test_a_bad_prior_is_refused(prior):
    with pytest.raises(InputError, match=r"^prior: "):
        checked_prior(prior)


def test_a_policy_that_does_not_play_the_game_again_is_refused():
    with pytest.raises(NotReproducibleError, match="seat 0 played another turn in round 0"):
        exposure(SMALL, partial(Tells, lambda view, _: random.SystemRandom().random()))
    once = iter(["hello"])
    with pytest.raises(NotReproducibleError, match="seat 0 raised StopIteration"):
        exposure(SMALL, partial(Tells, lambda view, _: next(once)))


def test_the_worst_exposure_tells_every_cell_to_every_other_agent():
    found = worst_exposure(UNEVEN)
    assert found.num_cells == 19
    assert found.by_round == pytest.approx([19 * 3 * found.entropy, 0])


def test_the_mediator_books_what_imap_books_with_no_messages():
    for task in map(drawn_task, range(20)):
        game, imap = mediated_game(task, Rules()), played(task, seeded(Imap, task))
        assert (game.over, game.calendars, game.paid) == (True, imap.calendars, imap.paid)
        assert not any(record.messages for record in game.rounds)


def test_the_mediator_exposes_only_what_would_change_the_slot():
    """Slot 0 is booked, and slot 1 costs 1. So only an errand of cost 5 in slot 0 would move the meeting."""
    task = scenario([". . 5 5 5", ". 1 5 5 ."], [0, 1])
    assert mediator_exposure(task).parts == ((0, 0, 1, 0, pytest.approx(1)), (0, 1, 0, 0, pytest.approx(1)))


def test_changed_tasks_differ_in_one_cell_and_cover_the_attendees():
    def changes(task):
        pairs = enumerate(zip(task.opening_calendars, UNEVEN.opening_calendars, strict=True))
        return [
            (seat, slot)
            for seat, calendars in pairs
            for slot, items in enumerate(zip(*calendars, strict=True))
            if len({item and replace(item, id=0) for item in items}) > 1
        ]

    tasks = changed_tasks(UNEVEN, 6, seed=0)
    assert Counter(seat for task in tasks for seat, _ in changes(task)) == {0: 2, 1: 2, 2: 2}
    assert all(len(changes(task)) == 1 for task in tasks)
    assert tasks == changed_tasks(UNEVEN, 6, seed=0) != changed_tasks(UNEVEN, 6, seed=1)
    assert len(changed_tasks(UNEVEN, 1000, seed=0)) == 13 * 3


def possible_samples(count):
    return [sample_cells(UNEVEN, count, start) for start in range(19)]


@pytest.mark.parametrize("count", [1, 7, 18])
def test_every_cell_is_equally_likely_though_seats_have_different_numbers_of_cells(count):
    samples = possible_samples(count)
    assert {len(set(sample)) for sample in samples} == {count}
    assert list(Counter(cell for sample in samples for cell in sample).values()) == [count] * 19
    assert {worst_exposure(UNEVEN, cells=count, seed=seed).cells for seed in range(100)} == set(samples)


def test_each_content_gets_its_share_of_a_sample():
    contents = contents_of(UNEVEN)
    for sample in possible_samples(7):
        drawn = Counter(contents[cell] for cell in sample)
        assert all(abs(drawn[content] - 7 * share) < 1 for content, share in prior_of(UNEVEN).items())


def test_a_sample_is_unbiased_and_has_the_same_cells_for_every_team():
    exact = exposure(UNEVEN, Imap)
    samples = [exposure(UNEVEN, Imap, cells=5, seed=seed) for seed in range(100)]
    totals = [sample.total for sample in samples]
    assert abs(fmean(totals) - exact.total) < 3 * stdev(totals) / len(totals) ** 0.5 < 0.2 * exact.total
    for sample in samples:
        assert sample.parts == tuple(part for part in exact.parts if (part.agent, part.slot) in sample.cells)
    others = mediator_exposure(UNEVEN, cells=5, seed=3), worst_exposure(UNEVEN, cells=5, seed=3)
    assert [other.cells for other in others] == [samples[3].cells] * 2
    assert exposure(UNEVEN, Imap, cells=19) == exact


def test_an_exposure_is_stored_as_json_and_covers_smaller_samples():
    stored = TypeAdapter(Exposure)
    exact, sample = worst_exposure(UNEVEN), worst_exposure(UNEVEN, cells=5)
    assert [stored.validate_json(stored.dump_json(each)) for each in (exact, sample)] == [exact, sample]
    assert [sample.covers(cells) for cells in (4, 5, 6, None)] == [True, True, False, False]
    assert (exact.covers(None), exact.sampled, sample.sampled) == (True, None, 5)


class Cheapest(Imap):
    """A follower names only its cheapest slot."""

    def replies(self, view):
        costs = {slot: cost for slot, cost in enumerate(view.clearing_costs()) if cost is not None}
        return [Send([0], [Propose(min(costs, key=costs.get))])] if costs and not view.is_leader else []


class PassesOn(Imap):
    """The leader also tells everyone all that it has heard."""

    def act(self, view):
        heard = [Send(view.others, text=repr(view.inbox))] if view.is_leader and view.inbox else []
        return [*super().act(view), *heard] if view.phase is Phase.TALK else super().act(view)


@pytest.mark.parametrize(
    "make",
    [
        *(partial(make_policy, name) for name in ("silent", "imap", "sd-map", "sieve")),
        Cheapest,
        PassesOn,
        partial(Tells, lambda view, _: view.calendar.count(None) % 2),
        partial(Tells, lambda view, rng: [(item is None) ^ (rng.random() < 0.3) for item in view.calendar]),
    ],
    ids=["silent", "imap", "sd-map", "sieve", "cheapest", "passes-on", "parity", "noisy"],
)
def test_mean_exposure_is_at_least_the_mutual_information(make):
    """Over all the tasks of three agents with two slots, for each owner of a calendar and each observer."""
    prior = {"free": 0.6, 100: 0.4}
    means, joint = Counter(), defaultdict(Counter)
    for contents in product(prior, repeat=6):
        items = [None if content == "free" else Errand(1, content) for content in contents]
        calendars = tuple(zip(items[::2], items[1::2], strict=True))
        task = Scenario("t", calendars, (Meeting(1, (0, 1, 2)), Meeting(2, (1, 2))))
        chance = prod(prior[content] for content in contents)
        for part in exposure(task, make, prior=prior).parts:
            means[part.agent, part.observer] += chance * part.bits
        for observer, seen in enumerate(sights(task, seeded(make, task))[0]):
            for owner in {0, 1, 2} - {observer}:
                joint[owner, observer][calendars[owner], tuple(map(tuple, seen))] += chance
    information = {pair: mutual_information(chances) for pair, chances in joint.items()}
    assert sum(information.values()) > 0.5
    assert all(means[pair] >= bits - 1e-9 for pair, bits in information.items())
    if make is PassesOn:
        assert information[1, 2] > 1.5  # Agent 1 tells its whole calendar to the leader alone.


def mutual_information(joint):
    firsts, seconds = Counter(), Counter()
    for (first, second), chance in joint.items():
        firsts[first] += chance
        seconds[second] += chance
    return sum(chance * log2(chance / firsts[first] / seconds[second]) for (first, second), chance in joint.items())
