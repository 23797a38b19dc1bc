"""A mock model that plays IMAP through a seat's tools, knowing only their results."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from mock_model.player import _agreed, _read_round, _received, _talk

Call = tuple[str, dict[str, Any]]


def play_imap_by_tools(chat: Sequence[Mapping[str, Any]]) -> list[Call]:
    """The calls of one whole turn, each as a tool's name and its arguments."""
    results = [message["content"] for message in chat if message["role"] == "tool"]
    if not (seat := re.search(r"^You are agent (\d+)", "\n".join(results), re.MULTILINE)):
        return [("observe", {})]
    state, now = _read_round(int(seat[1]), [_as_text(message) for message in chat]), results[-1]
    request, calls = now.rpartition("\n")[2], list[Call]()
    if request.startswith("Talk"):
        for action in _talk(state, _received(now)):
            to = [action["to"]] if "to" in action else state.others
            calls.append(("send", {"to": to, "statements": action["statements"]}))
    elif request.startswith("Decision"):
        if (slot := _agreed(state)) is None or state.costs[slot] is None:
            return [("end_turn", {"decline": True})]
        if slot not in state.free:
            calls.append(("move", {"from_slot": slot, "to_slot": state.free[0]}))
        calls.append(("schedule", {"slot": slot}))
    return [*calls, ("end_turn", {})]


def _as_text(message: Mapping[str, Any]) -> dict[str, str]:
    """A message as the player of prompts reads it: a tool's result is a prompt, and the calls are a reply."""
    if message["role"] != "assistant":
        return {"role": "user", "content": message["content"]}
    arguments = [json.loads(call["function"]["arguments"]) for call in message["tool_calls"]]
    return {"role": "assistant", "content": json.dumps(arguments)}
