"""Following a teammate that writes in words: reading them as statements, and asking again when they are unclear."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from calbench_agents.helpers import answers, confirmed, unrefused_costs, without_repeats
from calbench_env import Available, Confirm, Cost, Message, Move, Propose, Send, Statement, View
from calbench_env.rules.player import TALK
from calbench_env.rules.statements import Answer, cost_of
from calbench_env.words.reader import Found, Topic, read_round, read_text

VAGUE_COSTS = {"easy": 1, "a little hard": 30, "hard": 300, "very hard": 1000}
"""The cost that a teammate assumes for each grade of vague words."""
YES_OR_NO = "Sorry, I need to ask again. Please answer yes or no."
WHICH_SLOT = "Sorry, I did not follow. Please give the slot number, and say whether you are asking or have decided."
AFTER_ALL = "We have not found a time yet, so I need to ask again. Please reply with a slot number if you have one."
GIVING_UP = "Sorry, I have not found a time for this meeting."
# With more sweeps left than this, a leader asks about one slot at a time, which is the easiest question to answer.
_HURRIED_SWEEPS, _SLOTS_IN_A_HURRY = 4, 4
_REQUESTS_TO_A_LEADER = 2  # How often in a round a follower asks its leader to be clearer.


def with_text_read(view: View) -> View:
    """Add to other agents' messages the statements that their words most likely mean. Typed statements come first.

    These include guesses, such as a cost for "expensive". See docs/reference/words.md.
    """
    for message in view.messages:  # This runs on most turns, and a loop takes a third of the time of `any`.
        if message.text:
            return _read(view)
    return view


def _read(view: View) -> View:
    readings = read_round(view.messages, view.num_agents, view.num_slots)
    messages = list(view.messages)
    for place, (message, found) in enumerate(zip(view.messages, readings, strict=True)):
        if message.text and message.sender != view.agent:
            meant = _meant(view._replace(messages=tuple(messages[:place])), message, found)
            typed = set(map(_override_key, message.statements))
            guesses = (said for said in meant if _override_key(said) not in typed)
            messages[place] = replace(message, statements=(*message.statements, *guesses))
    if view.is_leader:
        messages = _without_early_confirms(view, messages)
    elif view.phase is not TALK and confirmed(view._replace(messages=tuple(messages))) is None:
        _guess_decision(view, messages, readings)
    read = dict(zip(map(id, view.messages), messages, strict=True))
    return view._replace(messages=tuple(messages), inbox=tuple(read.get(id(each), each) for each in view.inbox))


def _meant(before: View, message: Message, found: Found) -> list[Statement]:
    """Return what the text says and suggests. `before` has the messages that came before it."""
    said = [*found.implied, *found.statements]
    own_answers = [each for each in said if isinstance(each, Answer) and each.about is None]
    refused = {each.slot for each in own_answers if cost_of(each) is None}
    offered = [each.slot for each in said if isinstance(each, (Propose, Confirm))]
    for slot, grade in found.vague:
        if slot not in refused and not (grade == "easy" and Available(slot, True) in said):  # That may mean free.
            said.append(Cost(slot, VAGUE_COSTS[grade]))
    if message.sender != before.meeting.leader:  # Whoever suggests a slot can take it.
        if not before.is_leader and confirmed(before) is not None:  # Only the leader can change a decision.
            said = [Propose(each.slot) if isinstance(each, Confirm) else each for each in said]
        known = answers(before, message.sender).keys() | {each.slot for each in said if isinstance(each, Answer)}
        return [*(Available(slot, True) for slot in offered if slot not in known), *said]

    # A leader needs an answer about a slot that it brings up, however it does so.
    if not (offered or found.pries or message.statements):
        offered = [slot for slot in found.mentioned if slot not in refused]
    asked = {each.slot for earlier in before.messages for each in earlier.statements if isinstance(each, Propose)}
    told = answers(before, before.agent).keys() | asked
    return [*(Propose(slot) for slot in offered if slot not in told and Propose(slot) not in said), *said]


def _override_key(statement: Statement) -> object:
    """A typed statement overrides each guess with the same key: an answer about one slot, a move, or any other kind."""
    return (statement.about, statement.slot) if isinstance(statement, Answer) else isinstance(statement, Move)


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


def ask_again(view: View) -> list[Send]:
    """Ask once more of each agent whose latest words answered nothing, or of a leader whose words were unclear."""
    if view.sweeps_left < 2:
        return []
    sends = []
    for agent in sorted({message.sender for message in view.inbox if _is_worded(view, message)}):
        received = [message for message in view.inbox if message.sender == agent]
        sent = [message for message in view.messages if message.sender == view.agent and agent in message.to]
        if agent == view.meeting.leader:
            is_patient = sum(message.text == WHICH_SLOT for message in sent) < _REQUESTS_TO_A_LEADER
            if view.is_participant and is_patient and _leaves_unclear(view, received):
                sends.append(Send((agent,), (), WHICH_SLOT))
        elif sent and not sent[-1].text and confirmed(view) is None and not any(each.statements for each in received):
            heard = answers(view, agent)
            missing = [said for said in sent[-1].statements if isinstance(said, Propose) and said.slot not in heard]
            sends += [Send((agent,), missing[:1], YES_OR_NO)] if missing else []
    return sends


def is_withdrawn(view: View, slot: int) -> bool:
    """Whether a participant has refused the confirmed slot in words since it was confirmed."""
    for message in reversed(view.messages):
        if Confirm(slot) in message.statements:
            return False
        if _is_worded(view, message) and message.sender in view.others:
            for said in message.statements:
                if isinstance(said, Answer) and (said.slot, said.about) == (slot, None):
                    return cost_of(said) is None
    return False


def is_doubtful(view: View, slot: int) -> bool:
    """True if a teammate has called the slot hard, and the most promising slot still lacks an answer."""
    if view.sweeps_left <= _HURRIED_SWEEPS:
        return False
    is_hard = any((answers(view, agent).get(slot) or 0) >= VAGUE_COSTS["hard"] for agent in _writers(view))
    return is_hard and any(missing for _, missing in _candidates(view)[:1])


def keep_looking(view: View) -> list[Send]:
    """Lead on when the policy's own protocol has no step left: ask about the most promising slot, or confirm it."""
    writers = _writers(view)
    if not writers:
        return []
    candidates = _candidates(view)
    if not candidates:
        return _ask_after_all(view, writers)
    if view.sweeps_left < 2:
        return without_repeats(view, [Send(view.others, [Confirm(min(candidates, key=lambda pair: len(pair[1]))[0])])])

    slot, missing = candidates[0]
    asking = [each for each in view.messages if each.sender == view.agent and Propose(slot) in each.statements]
    if any(agent in each.to for each in asking for agent in missing if agent not in writers):
        return []  # A typed teammate may still be working out its answer.
    asked_alone = Counter(agent for each in asking if len(each.statements) == 1 for agent in each.to)
    if all(asked_alone[agent] > 1 for agent in missing):  # Nobody has refused, and they still can.
        return [Send(view.others, [Confirm(slot)])] if confirmed(view) != slot else []
    width = 1 if view.sweeps_left > _HURRIED_SWEEPS else _SLOTS_IN_A_HURRY
    sends = []
    for agent in view.others:
        if offer := [Propose(slot) for slot, missing in candidates[:width] if agent in missing]:
            sends.append(Send((agent,), offer, YES_OR_NO if agent in writers and len(offer) == 1 else ""))
    return sends


def _candidates(view: View) -> list[tuple[int, list[int]]]:
    """Return the slots that nobody has refused, best first, each with the participants who have not answered."""
    heard = {agent: answers(view, agent) for agent in view.others}
    ranked = []
    for slot, total in unrefused_costs(view, heard.values()).items():
        missing = [agent for agent, costs in heard.items() if slot not in costs]
        ranked.append((total + len(missing) * VAGUE_COSTS["a little hard"], slot, missing))
    return [(slot, missing) for _, slot, missing in sorted(ranked)]


def _ask_after_all(view: View, writers: set[int]) -> list[Send]:
    """Every slot has been refused, but words may have been misread. Ask once about those refused only in words."""
    texts = {message.text for message in view.messages if message.sender == view.agent}
    heard = {agent: answers(view, agent) for agent in sorted(writers)}
    slots = unrefused_costs(view, [answers(view, agent) for agent in view.others if agent not in writers])
    if slots and AFTER_ALL not in texts and view.sweeps_left > 1:
        offers = {agent: [Propose(slot) for slot in slots if costs.get(slot) is None] for agent, costs in heard.items()}
        return [Send((agent,), offer, AFTER_ALL) for agent, offer in offers.items() if offer]
    return [] if GIVING_UP in texts else [Send(sorted(writers), (), GIVING_UP)]


def _leaves_unclear(view: View, received: list[Message]) -> bool:
    """True if the leader's latest words neither ask nor decide, unless they only follow up its confirmation."""
    for message in received:
        if not _is_worded(view, message) or any(not isinstance(said, Answer) for said in message.statements):
            return False
    slot = confirmed(view)
    return slot is None or any(set(_read_without_context(view, message).mentioned) - {slot} for message in received)


def _writers(view: View) -> set[int]:
    """Return the other participants who have written in words in this round."""
    return {message.sender for message in view.messages if _is_worded(view, message) and message.sender in view.others}


def _is_worded(view: View, message: Message) -> bool:
    """Whether the message has words of its sender's own, and not just a scripted policy's probe or request."""
    if message.text in ("", YES_OR_NO, WHICH_SLOT, AFTER_ALL, GIVING_UP):
        return False
    found = _read_without_context(view, message)
    return bool(found.statements or found.vague) or not found.pries


def _read_without_context(view: View, message: Message) -> Found:
    return read_text(message.text, message.sender, view.num_agents, view.num_slots, Topic())
