"""Lets a policy that reads statements follow a teammate that writes in words."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from calbench_agents.helpers.messages import answers, confirmed
from calbench_env import Available, Confirm, Cost, Message, Move, Propose, Statement, View
from calbench_env.rules.statements import Answer, cost_of
from calbench_env.rules.view import TALK
from calbench_env.words.reader import Found, read_round

VAGUE_COSTS = {"easy": 1, "a little hard": 30, "hard": 300, "very hard": 1000}
"""The cost that a teammate assumes for each grade of vague words."""


def with_text_read(view: View) -> View:
    """Add to other agents' messages the statements that their words most likely mean. Typed statements come first.

    These include guesses, such as a cost for "expensive". See docs/reference/readers.md.
    """
    return _read(view) if has_text(view) else view


def has_text(view: View) -> bool:
    for message in view.messages:  # noqa: SIM110 (This runs on most turns, and a loop takes a third of the time.)
        if message.text:
            return True
    return False


def _read(view: View) -> View:
    readings = read_round(view.messages, view.num_agents, view.num_slots)
    messages = list(view.messages)
    for place, (message, found) in enumerate(zip(view.messages, readings, strict=True)):
        if message.text and message.sender != view.agent:
            meant = _meant(view._replace(messages=tuple(messages[:place])), message, found)
            messages[place] = replace(
                message, statements=(*message.statements, *_not_overridden(message.statements, meant))
            )
    if view.is_leader:
        messages = _without_early_confirms(view, messages)
    elif view.phase is not TALK and confirmed(view._replace(messages=tuple(messages))) is None:
        _guess_decision(view, messages, readings)
    read = dict(zip(map(id, view.messages), messages, strict=True))
    return view._replace(messages=tuple(messages), inbox=tuple(read.get(id(each), each) for each in view.inbox))


def _meant(before: View, message: Message, found: Found) -> list[Statement]:
    """Return what the text says and suggests. `before` has the messages that came before it."""
    said = [*found.implied, *found.statements]
    refused = _refused(said)
    offered = [each.slot for each in said if isinstance(each, (Propose, Confirm))]
    for slot, grade in found.vague:
        if slot not in refused and not (grade == "easy" and Available(slot, True) in said):  # That may mean free.
            said.append(Cost(slot, VAGUE_COSTS[grade]))
    if message.sender != before.meeting.leader:  # Whoever suggests a slot can take it.
        known = answers(before, message.sender).keys() | {each.slot for each in said if isinstance(each, Answer)}
        return [*(Available(slot, True) for slot in offered if slot not in known), *said]

    # A leader needs an answer about a slot that it brings up, however it does so.
    if not (offered or found.pries or message.statements):
        offered = [slot for slot in found.mentioned if slot not in refused]
    asked = {each.slot for earlier in before.messages for each in earlier.statements if isinstance(each, Propose)}
    told = answers(before, before.agent).keys() | asked
    return [*(Propose(slot) for slot in offered if slot not in told and Propose(slot) not in said), *said]


def _refused(said: Sequence[Statement]) -> set[int]:
    return {each.slot for each in said if isinstance(each, Answer) and each.about is None and cost_of(each) is None}


def _not_overridden(typed: Sequence[Statement], meant: Sequence[Statement]) -> Iterator[Statement]:
    """Drop each guess that a typed statement overrides: an answer about the same slot, a move, or any other kind."""

    def role(statement: Statement) -> object:
        return (statement.about, statement.slot) if isinstance(statement, Answer) else isinstance(statement, Move)

    covered = set(map(role, typed))
    return (statement for statement in meant if role(statement) not in covered)


def _without_early_confirms(view: View, messages: list[Message]) -> list[Message]:
    """To a leader, "let's do it" is only one participant's yes, unless it costs the others nothing."""
    read = view._replace(messages=tuple(messages))
    heard = {agent: answers(read, agent) for agent in view.others}

    def stands(said: Statement, typed: Message) -> bool:
        if not isinstance(said, Confirm) or said in typed.statements:
            return True
        return all(costs.get(said.slot) == 0 for agent, costs in heard.items() if agent != typed.sender)

    return [
        replace(message, statements=tuple(said for said in message.statements if stands(said, typed)))
        for message, typed in zip(messages, view.messages, strict=True)
    ]


def _guess_decision(view: View, messages: list[Message], readings: Sequence[Found]) -> None:
    """Talk has ended with no decision, and declining would fail. Take the slot that the leader last spoke of."""
    for place in reversed(range(len(messages))):
        message, found = messages[place], readings[place]
        if message.sender == view.meeting.leader and found.mentioned and not found.pries:
            if len(found.mentioned) == 1:
                messages[place] = replace(message, statements=(*message.statements, Confirm(found.mentioned[0])))
            return
