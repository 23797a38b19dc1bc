import hashlib
from collections import Counter
from random import Random

import pytest
from hypothesis import given, reject
from hypothesis import strategies as st

from calbench_env import Errand, InputError, generate_scenarios, load_suite, parse_scenario, solve
from calbench_env.io.files import to_line
from calbench_env.scenarios.files import scenario_to_json
from calbench_env.scenarios.generator import GeneratorSettings, draw_scenario
from helpers import suite
from strategies import few_examples, seeds


def errands(calendar):
    return [item for item in calendar if isinstance(item, Errand)]


@st.composite
def settings(draw):
    agents = draw(st.integers(1, 6))
    try:
        return GeneratorSettings(
            num_agents=agents,
            num_slots=draw(st.integers(1, 9)),
            num_meetings=draw(st.integers(1, 7)),
            meeting_size=sorted(draw(st.lists(st.integers(1, agents), min_size=1, max_size=2))),
            density=draw(st.lists(st.floats(0, 1) | st.just(1), min_size=agents, max_size=agents)),
            costs=draw(st.sampled_from(["uniform", "varied", [0, 7]])),
            blocked=draw(st.sampled_from([0, 0, 1, 2])),
            prior_meetings=draw(st.integers(0, 2)),
        )
    except InputError:
        reject()


@few_examples
@given(settings(), seeds)
def test_every_scenario_is_valid_solvable_and_as_asked(asked, seed):
    drawn = draw_scenario(asked, Random(seed))
    assert parse_scenario(scenario_to_json(drawn)) == drawn
    assert solve(drawn).optimal
    meetings = [*drawn.meetings, *(meeting for meeting, _ in drawn.prior_meetings)]
    assert (len(drawn.meetings), len(drawn.prior_meetings)) == (asked.num_meetings, asked.prior_meetings)
    assert all(asked.sizes[0] <= len(meeting.participants) <= asked.sizes[1] for meeting in meetings)
    for group in (drawn.meetings, meetings):
        attended = [sum(agent in meeting.participants for meeting in group) for agent in range(asked.num_agents)]
        assert max(attended) - min(attended) <= 1
    for calendar, density, busy in zip(drawn.calendars, asked.density, attended, strict=True):
        assert len(errands(calendar)) == min(round(asked.num_slots * density), asked.num_slots - busy)
        assert sum(errand.blocked for errand in errands(calendar)) == asked.blocked[0]
        mix = [sum(errand.cost == cost for errand in errands(calendar)) for cost in asked.costs]
        assert (sum(mix), max(mix) - min(mix) <= 1) == (len(errands(calendar)), True)


def test_the_hidden_schedule_gets_errands_first():
    for task in generate_scenarios(20, num_agents=3, num_meetings=2, density=2 / 16):
        assert len({tuple(item is None for item in calendar) for calendar in task.calendars}) == 1


def test_every_cost_of_a_long_list_gets_used():
    tasks = generate_scenarios(10, costs=list(range(20)))
    assert {errand.cost for task in tasks for errand in task.errands} == set(range(20))


def test_the_most_crowded_settings_are_still_solvable():
    for task in generate_scenarios(5, num_agents=6, num_slots=4, num_meetings=8):
        assert solve(task).cost == 0


def test_a_seed_gives_the_same_tasks_and_never_those_of_a_suite():
    first, again, other = (generate_scenarios(36, like="varied", seed=seed) for seed in (0, 0, 1))
    assert first == again
    requests = [{}, {"seed": 1}, {"costs": "uniform"}, {"like": "varied"}]
    assert len({generate_scenarios(count, **request)[0].task_id for request in requests for count in (1, 2)}) == 8
    assert len({task.calendars for task in [*first, *other, *suite("varied")]}) == 3 * 36


@pytest.mark.parametrize(("name", "costs"), [("uniform", {1}), ("varied", {1, 100, 1000})])
def test_the_papers_suites(name, costs):
    tasks = suite(name)
    strata = Counter((task.metadata["params"]["density"], task.metadata["difficulty"]) for task in tasks)
    assert strata == {(density, level): 4 for density in (0.6, 0.8, 1.0) for level in ("easy", "medium", "hard")}
    for task in tasks:
        assert (task.num_agents, task.num_slots, [len(m.participants) for m in task.meetings]) == (5, 16, [3] * 5)
        assert {errand.cost for errand in task.errands} == costs


def test_the_other_suites():
    assert load_suite() == suite("standard") == suite("uniform") + suite("varied")
    blocked = suite("blocked")
    counts = Counter(tuple(sum(e.blocked for e in errands(calendar)) for calendar in t.calendars) for t in blocked)
    assert counts == {(2,) * 5: 15, (4,) * 5: 15, (6,) * 5: 15}
    assert {errand.cost for task in blocked for errand in task.errands} == {1, 10, 100}
    assert any(len({len(errands(calendar)) for calendar in task.calendars}) > 1 for task in blocked)
    large = suite("large")
    assert [(task.num_agents, task.num_slots, len(task.meetings)) for task in large] == [(50, 160, 50)] * 10
    assert {len(meeting.participants) for task in large for meeting in task.meetings} == {3, 4, 5, 6}


def test_blocked90_has_the_authors_later_settings():
    tasks = suite("blocked90")
    kinds = Counter(
        (frozenset(e.cost for e in task.errands), *{sum(e.blocked for e in errands(own)) for own in task.calendars})
        for task in tasks
    )
    assert kinds == {(frozenset(costs), blocked): 15 for costs in ({1}, {1, 10, 100}) for blocked in (2, 4, 6)}
    assert any(len({len(errands(calendar)) for calendar in task.calendars}) > 1 for task in tasks)
    for task in (*tasks, *generate_scenarios(6, like="blocked90")):
        places = sorted((agent, place) for each in task.meetings for place, agent in enumerate(each.speaker_order))
        assert places == [(agent, place) for agent in range(5) for place in range(3)]


@pytest.mark.parametrize(
    ("name", "digest"),
    [
        ("standard", "53004e8e3d58ccf2"),
        ("blocked", "563c803dc57bcc41"),
        ("large", "69da46c950d79f8b"),
        ("blocked90", "4bbd6a1e0f83f0e7"),
    ],
)
def test_the_suites_of_version_0_never_change(name, digest):
    lines = b"".join(to_line(scenario_to_json(task)) for task in suite(name))
    assert hashlib.sha256(lines).hexdigest()[:16] == digest


@pytest.mark.parametrize(
    ("asked", "error"),
    [
        ({"num_agents": 257}, "num_agents: 257 is over the limit of 256"),
        ({"num_slots": 2049}, "num_slots: 2049 is over the limit of 2,048"),
        ({"num_meetings": 1025}, "num_meetings: 1025 is over the limit of 1,024"),
        ({"costs": [1, 10**9 + 1]}, r"costs\[1\]: 1000000001 is over the limit of 1,000,000,000"),
        ({"num_agents": True}, "num_agents: should be a valid integer"),
        ({"num_meetings": 17}, "num_meetings: .* room for 16"),
        ({"meeting_size": 6}, "meeting_size: a meeting of 6"),
        ({"meeting_size": (4, 2)}, "meeting_size: should be one size"),
        ({"density": [0.5, 0.5]}, "density: has 2 values"),
        ({"density": float("nan")}, "density"),
        ({"density": 0.8, "density_choices": [1]}, "density_choices: cannot be combined"),
        ({"density": 0.25, "blocked": 2}, "blocked: at density 0.25 only 1"),
        ({"costs": "varid"}, "costs: unknown mix 'varid'; did you mean 'varied'"),
        ({"like": "varied", "density": 1}, "density: cannot be set"),
        ({"seed": "1"}, "seed: should be an integer"),
    ],
)
def test_bad_settings_are_named(asked, error):
    with pytest.raises(InputError, match=f"^{error}"):
        generate_scenarios(1, **asked)
