"""A program that was written against one release works in every later one."""

import json

from public import PINNED, broken, surface


def test_no_public_name_argument_setting_flag_or_column_has_gone():
    assert broken(json.loads(PINNED.read_text()), surface()) == []


def test_new_ones_are_pinned():
    assert surface() == json.loads(PINNED.read_text()), "run python tests/support/public.py"


def test_a_removal_a_reordering_and_a_new_required_argument_are_each_seen():
    pinned = {"f()": ["0:a", "1:b=1"], "g": []}
    assert broken(pinned, {"f()": ["0:a", "1:b=1", "c=2"], "g": [], "h()": ["0:a"]}) == []
    assert broken(pinned, {"f()": ["0:a", "1:c=2", "2:b=1", "d"]}) == ["g", "f(): 1:b=1", "f() now needs d"]
