"""A mock model that plays IMAP. It imports nothing from the game, which shows that the prompts alone are enough."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Costs = dict[int, int | None]

_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"')


@dataclass(frozen=True)
class _Round:
    me: int
    others: list[int]
    leads: bool
    free: list[int]
    costs: Costs
    received: list[tuple[int, str]]
    sent: str


def play_imap(chat: Sequence[Mapping[str, str]]) -> str:
    seat = re.search(r"^You are agent (\d+)\.", chat[0]["content"], re.MULTILINE)
    if seat is None:
        return "OK"
    now, state = chat[-1]["content"], _read_round(int(seat[1]), chat)
    request = now.rpartition("\n")[2]
    actions = _talk(state, _received(now)) if request.startswith("Talk") else []
    if request.startswith("Decision") and (slot := _agreed(state)) is not None and state.costs[slot] is not None:
        if slot not in state.free:
            actions.append({"type": "reschedule", "from_slot": slot, "to_slot": state.free[0]})
        actions.append({"type": "schedule", "slot": slot})
    return json.dumps({"thinking": f"I am agent {state.me}.", "actions": actions})


def _read_round(me: int, chat: Sequence[Mapping[str, str]]) -> _Round:
    first = max(
        index
        for index, message in enumerate(chat)
        if message["role"] == "user" and re.search(r"^# Round \d+$", message["content"], re.MULTILINE)
    )
    opening = _QUOTED.sub("", chat[first]["content"])
    participants = [int(agent) for agent in re.findall(r"(?:are|is for) agents ([\d, ]+)\.", opening)[0].split(",")]
    prompts = "\n".join(message["content"] for message in chat if message["role"] == "user")
    slots = list(dict(re.findall(r"^slot (\d+): (.*)", prompts, re.MULTILINE)).values())  # The latest line counts.
    free = [slot for slot, text in enumerate(slots) if text == "free"]
    costs: Costs = {}
    for slot, text in enumerate(slots):
        errand = re.match(r"(?:errand[ \d]*, )?cost (\d+)", text)
        costs[slot] = 0 if slot in free else int(errand[1]) if errand and free else None
    heard, sent = (
        "\n".join(message["content"] for message in chat[first:] if message["role"] == role)
        for role in ("user", "assistant")
    )
    others = [agent for agent in participants if agent != me]
    return _Round(me, others, me == participants[0], free, costs, _received(heard), sent)


def _received(text: str) -> list[tuple[int, str]]:
    lines = re.findall(r"^From agent (\d+)[^:]*: (.*)", text, re.MULTILINE)
    return [(int(sender), _QUOTED.sub("", words)) for sender, words in lines]


def _slots(pattern: str, words: str) -> list[int]:
    return [int(slot) for listed in re.findall(pattern, words) for slot in listed.split(",")]


def _talk(state: _Round, inbox: list[tuple[int, str]]) -> list[dict[str, Any]]:
    actions: list[dict[str, Any]] = []
    for sender, words in inbox:
        proposed = _slots(r"How about slots? ([\d, ]+)\?", words)
        if asked := list(state.costs) if "Tell me about all your slots." in words else proposed:
            answers = [{"kind": "cost", "slot": slot, "value": state.costs[slot]} for slot in asked]
            actions.append({"type": "dm", "to": sender, "statements": answers})
    if state.leads and state.others and '"confirm"' not in state.sent:
        if '"ask"' not in state.sent:
            actions.append({"type": "participant_groupchat", "statements": [{"kind": "ask"}]})
        elif (slot := _agreed(state)) is not None:
            actions.append({"type": "participant_groupchat", "statements": [{"kind": "confirm", "slot": slot}]})
    return actions


def _agreed(state: _Round) -> int | None:
    """Return the confirmed slot or, for the leader, the cheapest slot that every participant can clear."""
    confirms = re.findall(r"The meeting goes in slot (\d+)\.", " ".join(words for _, words in state.received))
    if confirms or not state.leads:
        return int(confirms[-1]) if confirms else None
    totals = {slot: cost for slot, cost in state.costs.items() if cost is not None}
    for agent in state.others:
        words = " ".join(words for sender, words in state.received if sender == agent)
        costs = dict.fromkeys(_slots(r"I can clear slots? ([\d, ]+)\.", words), 0)
        for listed in re.findall(r"My cost to clear ([^.]*)", words):
            costs |= {int(slot): int(cost) for slot, cost in re.findall(r"slot (\d+): (\d+)", listed)}
        costs |= {int(slot): int(cost) for slot, cost in re.findall(r"Clearing slot (\d+) costs me (\d+)\.", words)}
        totals = {slot: total + costs[slot] for slot, total in totals.items() if slot in costs}
    return min(totals, key=totals.__getitem__, default=None)
