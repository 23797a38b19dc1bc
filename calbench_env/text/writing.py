"""Writes a typed turn as the reply that plays it. This is the inverse of `replies.parse_reply`."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from calbench_env.errors import InputError
from calbench_env.io.action_json import action_to_json, statement_to_json
from calbench_env.limits import MAX_TEXT, MESSAGES_PER_AGENT
from calbench_env.rules.actions import Action, Send
from calbench_env.rules.view import View
from calbench_env.text.settings import TextSettings
from calbench_env.text.wording import sentence

_NOTHING = "(nothing)"  # The rules allow an empty message, and a reply does not.


def write_reply(turn: Sequence[Action], view: View, settings: TextSettings) -> str:
    """With `statements` off, each statement becomes a sentence in its message's content."""
    sends = [action for action in turn if isinstance(action, Send)]
    actions = _messages(sends, view, settings) if sends else list(map(action_to_json, turn))
    if sends and len(actions) > MESSAGES_PER_AGENT * view.num_agents:
        actions = _messages(_one_for_each_recipient(sends), view, settings)
    if settings.prompt_version == "compact":
        return json.dumps({"actions": actions}, ensure_ascii=False, separators=(",", ":"))
    return json.dumps({"thinking": "", "actions": actions}, ensure_ascii=False)


def _messages(sends: Sequence[Send], view: View, settings: TextSettings) -> list[dict[str, Any]]:
    return [
        to | body for send in sends for body in _bodies(send, settings) for to in _addresses(send.to, view, settings)
    ]


def _one_for_each_recipient(sends: Sequence[Send]) -> list[Send]:
    """Messages to many different groups can become more direct messages than a turn allows."""
    received = {agent: [send for send in sends if agent in send.to] for each in sends for agent in each.to}
    return [
        Send([agent], [said for send in own for said in send.statements], " ".join(send.text for send in own).strip())
        for agent, own in received.items()
    ]


def _addresses(to: Sequence[int], view: View, settings: TextSettings) -> list[dict[str, Any]]:
    """A group that has no channel of its own gets a direct message each."""
    everyone = {*range(view.num_agents)} - {view.agent}
    groups = {"participant_groupchat": set(view.others), "all_groupchat": everyone}
    channel = next((name for name in settings.channels if groups.get(name) == set(to)), None)
    if "dm" in settings.channels and (channel is None or len(to) == 1):
        return [{"type": "dm", "to": agent} for agent in to]
    if channel is None:
        raise InputError(f"no channel reaches just agent(s) {', '.join(map(str, to))}")
    return [{"type": channel}]


def _bodies(send: Send, settings: TextSettings) -> Iterator[dict[str, Any]]:
    text = [send.text] if send.text.strip() else []
    if settings.statements and send.statements:
        yield ({"content": send.text} if text else {}) | {"statements": [*map(statement_to_json, send.statements)]}
        return
    content, *rest = [*map(sentence, send.statements), *text] or [_NOTHING]
    for part in rest:
        if len(content) + 1 + len(part) > MAX_TEXT:
            yield {"content": content}
            content = part
        else:
            content += f" {part}"
    yield {"content": content}
