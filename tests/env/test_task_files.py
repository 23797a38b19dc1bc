import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from calbench_env import (
    InfeasibleError,
    InputError,
    generate_scenarios,
    load_scenarios,
    parse_scenario,
    save_scenarios,
    solve,
)
from helpers import AUTHORS, needs_authors, task

pytestmark = pytest.mark.usefixtures("no_exposure")


def sample(task_id="a"):
    data = task(["100 . M9 .", ". # M9 ."], [0, 1], [1, 0], task_id=task_id)
    data["calendars"][0][0]["label"] = "歯医者 \u2028 café"
    return data | {"prior_meetings": [{"id": 9, "participants": [0, 1], "slot": 2, "cost": 1}]}


def changed(path, value):
    data = target = sample("b")
    *parents, last = path
    for key in parents:
        target = target[key]
    if value is ...:
        del target[last]
    else:
        target[last] = value
    return data


TWO = [sample("a"), sample("b")]
LINES = "".join(json.dumps(data, ensure_ascii=False) + "\n" for data in TWO)


@pytest.fixture
def load(tmp_path):
    def write_and_load(content):
        path = tmp_path / "my tasks.jsonl"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_scenarios(path)

    return write_and_load


@pytest.mark.parametrize(
    "content",
    [
        *[LINES.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32")],
        LINES.replace("\n", "\r\n"),
        LINES.replace("\n", "\r"),
        "\n" + LINES.replace("\n", "\n \n"),
        LINES.replace("\n", "\n\ufeff"),
        LINES.rstrip(),
        LINES.replace("100", "100.0"),
        json.dumps(TWO),
        json.dumps(TWO, indent=2),
        "\n".join(json.dumps(data, indent=2) for data in TWO),
    ],
    ids=range(14),
)
def test_files_load_however_they_were_saved(load, content):
    assert load(content) == [parse_scenario(data) for data in TWO]


def test_saving_and_loading_loses_nothing(tmp_path):
    data = sample() | {"note": {"by": ["someone", 1.5]}}
    data["meetings"][0] |= {"speaker_order": [1, 0], "topic": "budget"}
    tasks = [parse_scenario(data), *generate_scenarios(3, prior_meetings=2, blocked=1)]
    save_scenarios(tmp_path / "t.jsonl", tasks)
    assert load_scenarios(tmp_path / "t.jsonl") == tasks
    assert tasks[0].metadata == {"note": data["note"], "extra_fields": {"meetings[0]": {"topic": "budget"}}}


def test_prior_meetings_can_be_left_to_the_calendars_and_ids_may_collide_with_errands():
    data = changed(["prior_meetings"], ...)
    data["calendars"][0][0]["errand_id"] = 9
    assert parse_scenario(data).prior_meetings == parse_scenario(sample()).prior_meetings


def test_a_stored_optimum_is_not_trusted(load):
    (loaded,) = load(json.dumps(sample() | {"optimal": {"cost": 3}, "greedy": {"cost": -5}}))
    assert solve(loaded).cost == 100


@needs_authors
def test_the_papers_files_load_unchanged_and_their_optima_hold():
    tasks = load_scenarios(AUTHORS / "uniform.jsonl") + load_scenarios(AUTHORS / "varied.jsonl")
    assert [solve(each).cost == each.metadata["optimal"]["cost"] for each in tasks] == [True] * 72


@pytest.mark.parametrize(
    ("path", "value", "error"),
    [
        (["task_id"], ..., "task_id: is missing"),
        (["task_id"], "a", "task_id: 'a' is also in"),
        (["calbench_format"], 2, "calbench_format: this release reads format 1, not 2"),
        (["calendars"], [[None]] * 257, "calendars: has 257 entries; the limit is 256"),
        (["calendars", 0], [None] * 2049, "calendars[0]: has 2,049 entries; the limit is 2,048"),
        (["calendars", 1], [None, None, {"meeting_id": 9, "cost": 1}], "calendars[1]: has 3 slots"),
        (["calendars", 0, 0], 5, "calendars[0][0]: should be an object, got 5"),
        (["calendars", 0, 0, "cost"], -1, "calendars[0][0].cost: should be greater than or equal to 0, got -1"),
        (["calendars", 0, 0, "cost"], 1.5, "calendars[0][0].cost: should be a valid integer, got 1.5"),
        (["calendars", 0, 0, "cost"], True, "calendars[0][0].cost: should be a valid integer, got True"),
        (["calendars", 0, 0, "cost"], float("nan"), "calendars[0][0].cost: should be a valid integer, got nan"),
        (["calendars", 0, 0, "cost"], 10**9 + 1, "calendars[0][0].cost: 1000000001 is over the limit"),
        (["calendars", 0, 0, "blocked"], "no", "calendars[0][0].blocked: should be a valid boolean"),
        (["calendars", 0, 0, "Blockd"], True, "calendars[0][0].Blockd: unknown field; did you mean 'blocked'?"),
        (["calendars", 0, 0, "errand_id"], ..., "calendars[0][0]: needs exactly one of"),
        (["calendars", 0, 1], {"errand_id": 0, "cost": 1}, "calendars[0][1].errand_id: another errand"),
        (["calendars", 0, 2, "blocked"], True, "calendars[0][2]: only an errand can be blocked"),
        (["calendars", 1, 2, "cost"], 2, "calendars[1][2]: meeting 9 is elsewhere given slot 2 and cost 1"),
        (["calendars", 1, 2], None, "prior_meetings[0].participants: is [0, 1], but the calendars say [0]"),
        (["meetings"], [], "meetings: is empty"),
        (["meetings"], [sample()["meetings"][0]] * 1025, "meetings: has 1,025 entries; the limit is 1,024"),
        (["meetings", 0, "duration"], 2, "meetings[0].duration: 2 is over the limit of 1"),
        (["meetings", 1, "id"], 1, "meetings[1].id: another meeting has the id 1"),
        (["meetings", 1, "id"], 9, "meetings[1].id: another meeting has the id 9"),
        (["meetings", 0, "participants"], [0, 2], "meetings[0].participants: there is no agent 2"),
        (["meetings", 0, "participants"], [0, 0], "meetings[0].participants: names an agent twice"),
        (["meetings", 0, "speaker_order"], [0], "meetings[0].speaker_order: must name each participant once"),
        (["prior_meetings", 0, "slot"], 1, "prior_meetings[0].slot: is 1, but the calendars say 2"),
        (["prior_meetings", 0, "id"], 8, "prior_meetings[0].id: meeting 8 is on no calendar"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_field_is_named_with_its_file_and_line(load, path, value, error):
    with pytest.raises(InputError) as raised:
        load(f"{json.dumps(sample())}\n\n{json.dumps(changed(path, value))}\n")
    assert f"my tasks.jsonl, line 3: {error}" in str(raised.value)


@pytest.mark.parametrize(
    ("content", "error"),
    [
        ("", "holds no scenario"),
        (LINES[:-30], "line 2: not valid JSON, or cut off"),
        (LINES[:50] + "\n" + LINES, "line 1: not valid JSON, or cut off"),
        (json.dumps(TWO)[:-1], "line 1: not valid JSON"),
        (LINES + "7", "line 3: expected a JSON object"),
        (LINES + '{"a": 1, "a": 2}', "line 3: the key 'a' appears twice"),
        (LINES.encode() + b'{"a": "caf\xe9"}', "line 3: not Unicode text"),
        (LINES + '{"a": ' + "[" * 10**5, "line 3: nested too deeply"),
        (LINES + '{"a": ' + "9" * 5000 + "}", "line 3: Exceeds the limit"),
    ],
    ids=range(9),
)
def test_a_broken_file_is_refused(load, content, error):
    with pytest.raises(InputError, match=f"my tasks.jsonl.* {error}"):
        load(content)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("encoding", "bad"), [("utf-8", b"\xe9"), ("utf-8-sig", b"\xe9"), ("utf-16", b"\xdc\xdc")])
def test_bad_bytes_far_into_a_file_are_reported_on_their_own_line(load, newline, encoding, bad):
    with pytest.raises(InputError, match=r"my tasks.jsonl, line 5001: not Unicode text"):
        load(("    " + newline).join([""] * 5001).encode(encoding) + bad)


def test_several_files_load_as_one_unless_they_share_an_id(tmp_path):
    for data in TWO:
        save_scenarios(tmp_path / data["task_id"], [parse_scenario(data)])
    assert load_scenarios(tmp_path / "a", tmp_path / "b") == [parse_scenario(data) for data in TWO]
    with pytest.raises(InputError, match=r"a, line 1: task_id: 'a' is also in .*a, line 1; rename it"):
        load_scenarios(tmp_path / "a", tmp_path / "b", tmp_path / "a")


def test_an_infeasible_task_is_refused_with_its_line(load):
    with pytest.raises(InfeasibleError, match="line 1: infeasible: agent 0 has 1 new meeting"):
        load(json.dumps(task(["1 1"], [0])))


def paths(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [found for key, child in children for found in [(*path, key), *paths(child, (*path, key))]]


junk = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)


@given(st.sampled_from(paths(sample())), junk | st.just(...))
def test_any_damage_gives_a_scenario_or_one_clear_line(path, value):
    try:
        outcome = str(parse_scenario(changed(path, value)).num_agents)
    except InputError as error:
        outcome = str(error)
    assert outcome
    assert "\n" not in outcome
