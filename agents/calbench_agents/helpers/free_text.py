"""Lets a policy that reads statements follow a teammate that writes only text."""

from dataclasses import replace

from calbench_env import View
from calbench_env.text_reader.rounds import read_round


def with_text_read(view: View) -> View:
    """Add the offline reader's statements to other agents' text-only messages. Typed statements are left unchanged."""
    for message in view.messages:  # This runs on most turns, and a loop takes a third of the time of `any`.
        if message.text:
            return _read(view)
    return view


def _read(view: View) -> View:
    readings = read_round(view.messages, view.num_agents, view.num_slots)
    read = {
        id(message): replace(message, statements=found.statements)
        for message, found in zip(view.messages, readings, strict=True)
        if found.statements and not message.statements and message.sender != view.agent
    }
    messages, inbox = (tuple(read.get(id(message), message) for message in box) for box in (view.messages, view.inbox))
    return view._replace(messages=messages, inbox=inbox)
