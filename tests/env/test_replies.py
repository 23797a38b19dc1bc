"""Parsing a model's reply: text around the JSON is removed, but an action is never guessed."""

import json
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from calbench_env import Ask, Available, Cost, Move, Reschedule, Schedule, Send
from calbench_env.rules.game import Game
from calbench_env.rules.player import Unreadable
from calbench_env.settings import TextSettings
from calbench_env.text.replies import parse_reply, reply_schema
from helpers import reply, scenario, to_decision

TASK = scenario([". 5 M90 9", ". . M90 .", ". . . .", ". . . ."], [0, 1, 2])
VIEW = Game(TASK).view(0)
GOOD, DRAFT = reply({"type": "schedule", "slot": 0}), reply({"type": "schedule", "slot": 3})


def read(text, cut_off=False, **settings):
    return parse_reply(text, VIEW, TextSettings(**settings), cut_off)


@pytest.mark.parametrize(
    ("text", "flaws"),
    [
        (GOOD, ""),
        (f"\ufeff \n{GOOD}\n", ""),
        ('{"actions": [{"type": "schedule", "slot": 0}]}', ""),
        ('{"thinking": "two\nlines", "actions": [{"type": "schedule", "slot": 0}]}', ""),
        (reply({"type": "schedule", "slot": 0}, thinking=f"<think>{DRAFT}</think> ```"), ""),
        (f"```json\n{GOOD}\n```", "fenced"),
        (f"```\n{GOOD}```", "fenced"),
        (f"Sure! Of {{0, 3}} I choose:\n{GOOD}\nHope that helps.", "prose"),
        (f"Here:\n```json\n{GOOD}\n```\nOnce more: {GOOD}", "prose"),
        (f'Their costs are {{"0": {{"3": 100}}}}, so: {GOOD}', "prose"),
        (f"<think>maybe {DRAFT}</think>\n{GOOD}", "reasoning"),
        (f"maybe {DRAFT}\n</think>\n\n{GOOD}", "reasoning"),
        (f"<think>a</think>{DRAFT}</think>{GOOD}", "reasoning"),
        (f"<THINKING>{DRAFT}</THINKING>```json\n{GOOD}```", "reasoning fenced"),
        (f"[THINK]{DRAFT}[/THINK]So: {GOOD}", "reasoning prose"),
        (f"<think>hm</think>{reply({'type': 'schedule', 'slot': 0}, thinking='a </think> tag')}", "reasoning"),
        (f"\u25c1think\u25b7{DRAFT}\u25c1/think\u25b7{GOOD}", "reasoning"),
        (f"<seed:think>{DRAFT}</seed:think>{GOOD}", "reasoning"),
        (f"<|channel|>analysis<|message|>{DRAFT}<|end|><|channel|>final<|message|>{GOOD}", "reasoning"),
        (f'The form is {{"thinking": "...", "actions": [...]}}. Costs: {{\'a\': 1}}. So: {GOOD}', "prose"),
        (f"{GOOD}<think>or {DRAFT}", "reasoning"),
    ],
)
def test_the_wrapping_is_repaired_and_counted(text, flaws):
    reading = read(text)
    assert (reading.turn, " ".join(reading.flaws)) == ([Schedule(0)], flaws)


@pytest.mark.parametrize(
    ("text", "flaw", "reason"),
    [
        ("", "empty", "no answer"),
        (" \n", "empty", "no answer"),
        (f"<think>{GOOD}</think>", "empty", "no answer"),
        (f"{GOOD}</think>", "empty", "no answer"),
        (f"<think>{GOOD}", "empty", "no answer"),
        ('{"actions": [], "statements": [{"kind": "ask"}]}', "bad_action", "statements: cannot stand beside"),
        ('{"actions": [], "type": "schedule", "slot": 0}', "bad_action", "type: cannot stand beside"),
        (f'{{"thinking": "a }} "b" {DRAFT}", "actions": []}}', "malformed", "not valid JSON"),
        ("I schedule slot 0.", "malformed", "no JSON object"),
        ('{"type": "schedule", "slot": 0}', "malformed", "every action in its list"),
        (f'Draft: {DRAFT} No, wait: [{{"type": "schedule", "slot": 0}}]', "malformed", "every action in its list"),
        (f'{DRAFT} Final: {{"action": []}}', "malformed", "every action in its list"),
        (f'{{"thinking": {GOOD}}}', "malformed", "every action in its list"),
        (f"{GOOD} or {DRAFT}", "malformed", "2 different answers"),
        (f'{{"thinking": "I could send {DRAFT}", "actions": []}}', "malformed", "not valid JSON"),
        (f"{{'thinking': '{DRAFT}', 'actions': []}}", "malformed", "not valid JSON"),
        (f"{{thinking: {DRAFT}, actions: []}}", "malformed", "not valid JSON"),
        ('{"actions": [{"type": "schedule", "slot": 0},]}', "malformed", "not valid JSON"),
        ('{"actions": [], "actions": [{"type": "schedule", "slot": 0}]}', "malformed", "appears twice"),
        ('{"actions": ' + "[" * 100_000, "malformed", "nested"),
        ('{"actions": [' + "9" * 5000 + "]}", "malformed", "digits"),
        ("x" * 1_000_001, "malformed", "the limit"),
        (GOOD[:-2], "cut_off", "middle of its JSON"),
        ('{"thinking": "I would', "cut_off", "middle of its JSON"),
    ],
    ids=lambda value: value[:20],
)
def test_nothing_is_guessed(text, flaw, reason):
    reading = read(text)
    (unreadable,) = reading.turn
    assert (type(unreadable), reading.flaws[-1]) == (Unreadable, flaw)
    assert reason in unreadable.reason


MARKERS = [
    ("<|channel>thought", "<channel|>"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
    ("<|inner_prefix|>", "<|inner_suffix|>"),
    ("<|think|>", "<|/think|>"),
    ("<scratchpad>", "</scratchpad>"),
    ("<thinking>", "</thinking>"),
    ("[THINK]", "[/THINK]"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ("analysisWe need", "assistantfinal"),
]


@pytest.mark.parametrize(("opening", "closing"), MARKERS)
def test_a_draft_in_reasoning_is_never_played(opening, closing):
    assert read(f"{opening} {DRAFT} {closing}I pass.").flaws == ("reasoning", "malformed")
    assert read(f"{opening} {DRAFT}").flaws == ("reasoning", "empty")
    for text in (f"{opening} {DRAFT} {closing}{GOOD}", f"{DRAFT} {closing}{GOOD}"):
        assert (read(text).turn, read(text).answer, read(text).flaws) == ([Schedule(0)], GOOD, ("reasoning",))


@pytest.mark.parametrize("text", [f"<|channel>thought hm <channel|>{GOOD}", f"{GOOD}<reflection>Best.</reflection>"])
def test_reasoning_is_left_out_of_the_history(text):
    assert (read(text).turn, read(text).answer) == ([Schedule(0)], GOOD)


def test_a_marker_inside_an_answers_own_strings_is_not_reasoning():
    text = "So: " + reply({"type": "schedule", "slot": 0}, thinking="a <scratchpad> and a <channel|>")
    assert (read(text).turn, read(text).answer) == ([Schedule(0)], text)


def test_a_reply_that_the_token_limit_ended_counts_only_if_it_is_a_whole_answer():
    assert read(f"Let me see. {DRAFT} Hm, or", cut_off=True).flaws == ("cut_off",)
    assert read("", cut_off=True).flaws == ("cut_off",)
    assert read(GOOD, cut_off=True).turn == [Schedule(0)]


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        ({"type": "dm", "to": 3, "content": "hi", "meeting_id": 1}, Send([3], [], "hi")),
        ({"type": "dm", "to": 1, "content": "hi", "meeting_id": 90, "statements": None}, Send([1], [], "hi")),
        ({"type": "participant_groupchat", "content": "hi"}, Send((1, 2), [], "hi")),
        ({"type": "all_groupchat", "statements": [{"kind": "ask", "about": None}]}, Send([1, 2, 3], [Ask()])),
        (
            {"type": "dm", "to": 1, "statements": [{"kind": "cost", "slot": 1, "value": None, "about": 2}]},
            Send([1], [Cost(1, None, about=2)]),
        ),
        (
            {"type": "dm", "to": 1, "statements": [{"kind": "move", "from_slot": 2, "to_slot": 0}]},
            Send([1], [Move(2, 0)]),
        ),
        ({"type": "schedule", "slot": 3, "meeting_id": 1}, Schedule(3)),
        ({"type": "schedule", "slot": 3, "meeting_id": None, "cost": -1000}, Schedule(3)),
        ({"type": "reschedule", "from_slot": 3, "to_slot": 0, "item_id": 2, "justification": "x"}, Reschedule(3, 0)),
        ({"type": "reschedule", "from_slot": 2, "to_slot": 0, "item_id": 90, "meeting_id": 90}, Reschedule(2, 0)),
    ],
)
def test_the_papers_shapes_are_read(action, expected):
    assert read(reply(action)).turn == [expected]


@pytest.mark.parametrize(
    ("action", "settings", "reason"),
    [
        ("pass", {}, "actions[0]: should be an object"),
        ({"kind": "ask"}, {}, "is a statement"),
        ({"type": "confirm", "slot": 1}, {}, "is a statement"),
        ({"type": "book"}, {}, "actions[0].type: should be one of dm,"),
        ({"type": ["dm"]}, {}, "actions[0].type"),
        ({"type": "schedule"}, {}, "actions[0].slot: is missing"),
        ({"type": "schedule", "slot": "3"}, {}, "should be an integer, got '3'"),
        ({"type": "schedule", "slot": True}, {}, "should be an integer"),
        ({"type": "schedule", "slot": 3, "meeting_id": 90}, {}, "meeting_id: should be 1 or left out, got 90"),
        ({"type": "schedule", "slot": 3, "meeting_id": True}, {}, "meeting_id"),
        ({"type": "reschedule", "from_slot": 3, "to_slot": 0, "item_id": 1}, {}, "item_id: should be 2"),
        ({"type": "reschedule", "from_slot": 3, "to_slot": 0, "meeting_id": 90}, {}, "meeting_id: should be 1"),
        ({"type": "dm", "to": [1, 2], "content": "hi"}, {}, "to: should be an integer"),
        ({"type": "dm", "to": 1, "content": "hi", "meeting_id": 2}, {}, "meeting_id"),
        ({"type": "dm", "to": 1, "message": "hi"}, {}, "needs content or statements"),
        ({"type": "dm", "to": 1, "content": 3}, {}, "content: should be a string"),
        ({"type": "dm", "to": 1, "content": "hi", "statement": [{"kind": "ask"}]}, {}, "dm takes only"),
        ({"type": "all_groupchat", "to": 1, "content": "for you alone"}, {}, "all_groupchat takes only"),
        ({"type": "dm", "to": 1, "statements": [{"kind": "cost", "slot": 1}]}, {}, "cost takes slot, value"),
        ({"type": "all_groupchat", "content": "hi"}, {"channels": ["dm"]}, "one of dm, schedule, reschedule"),
        ({"type": "dm", "to": 1, "statements": [{"kind": "ask"}]}, {"statements": False}, "not offered"),
        *(
            (
                {"type": "dm", "to": 1, "statements": [{"kind": kind, "slot": 1, "value": 5}]},
                {"share_costs": False},
                "should be one of ask, propose, available, confirm, move",
            )
            for kind in ("cost", "score")
        ),
    ],
)
def test_a_bad_action_comes_back_with_its_reason(action, settings, reason):
    reading = read(reply(action), **settings)
    assert reading.flaws == ("bad_action",)
    assert reason in reading.turn[0].reason


def test_without_exact_costs_a_seat_may_still_say_yes_or_no():
    said = reply({"type": "dm", "to": 1, "statements": [{"kind": "available", "slot": 1, "value": False}]})
    assert read(said, share_costs=False).turn == [Send([1], [Available(1, False)])]


KINDS = st.sampled_from(["dm", "schedule", "reschedule", "all_groupchat", "ask", "cost", "available", "move"])
FIELDS = ["to", "content", "statements", "slot", "from_slot", "to_slot", "meeting_id", "item_id", "kind", "value"]
WORDS = KINDS | st.sampled_from(FIELDS)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 4) | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=5),
)
ACTIONS = st.builds(lambda kind, rest: rest | {"type": kind}, KINDS, st.dictionaries(WORDS, JSON, max_size=3))
PIECES = st.sampled_from(["<think>", "</think>", "```", "{", '{"', "}", GOOD]) | st.text(max_size=5)


@given(st.lists(ACTIONS | JSON, max_size=2).map(lambda actions: reply(*actions)) | st.lists(PIECES).map("".join))
def test_any_reply_is_one_attempt_and_never_an_exception(text):
    for game in (Game(TASK), to_decision(Game(TASK))):
        before = len(game.rounds[0].attempts)
        game.play(parse_reply(text, game.view(0), TextSettings()).turn)
        assert len(game.rounds[0].attempts) == before + 1


def instances(schema):
    """An instance for each alternative of a schema."""
    if "anyOf" in schema:
        return [instance for option in schema["anyOf"] for instance in instances(option)]
    if schema["type"] == "object":
        assert (schema["required"], schema["additionalProperties"]) == (list(schema["properties"]), False)
        return [
            dict(zip(schema["required"], values, strict=True))
            for values in product(*map(instances, schema["properties"].values()))
        ]
    if schema["type"] == "array":
        return [instances(schema["items"])]
    return schema.get("enum") or [{"string": "hi", "boolean": True}.get(str(schema["type"]), 1)]


@pytest.mark.parametrize(
    ("settings", "actions", "statements"),
    [({}, 5, 7), ({"share_costs": False, "channels": "dm"}, 3, 5), ({"statements": False}, 5, 0)],
)
def test_whatever_the_schema_allows_is_read(settings, actions, statements):
    (everything,) = instances(reply_schema(TextSettings(**settings)))
    reading = read(json.dumps(everything), **settings)
    assert (reading.flaws, len(reading.turn), len(reading.turn[0].statements)) == ((), actions, statements)
