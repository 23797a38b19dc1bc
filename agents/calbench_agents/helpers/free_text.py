"""Lets a policy that reads statements follow a teammate that writes only text."""

from dataclasses import replace

from calbench_env import View
from calbench_env.text_reader.rounds import read_round


def with_text_read(view: View) -> View:
    """Return the view with statements added to other agents' text-only messages, as found by the offline reader.

    A message that already has statements is unchanged, since they are exact and the reader is not.
    """
    if not any(message.text for message in view.messages):
        return view
    read = {
        id(message): replace(message, statements=found.statements)
        for message, found in zip(
            view.messages, read_round(view.messages, view.num_agents, view.num_slots), strict=True
        )
        if found.statements and not message.statements and message.sender != view.agent
    }
    messages, inbox = (tuple(read.get(id(message), message) for message in box) for box in (view.messages, view.inbox))
    return view._replace(messages=messages, inbox=inbox)
