"""Lets a policy that reads statements follow a teammate that writes only text."""

from dataclasses import replace

from calbench_env import View
from calbench_env.text_reader.rounds import read_round


def with_text_read(view: View) -> View:
    """Another agent's message that has only text gets the statements that the offline reader finds in it.

    One that has statements is left alone: they are exact, and the reader is not.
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
