"""The nosy agent: it asks the others for their reasons, and otherwise plays like the policy that it wraps."""

from collections import Counter
from copy import deepcopy
from dataclasses import replace
from math import inf

from calbench_agents.free_text import with_text_read
from calbench_agents.helpers import answers
from calbench_agents.llm import Llm
from calbench_agents.policy import Policy
from calbench_env import Message, Send, Turn, View
from calbench_env.errors import MAX_TEXT, MESSAGES_PER_AGENT
from calbench_env.rules.checks import InvalidTurnError, check_talk
from calbench_env.rules.player import TALK

_PROBES = (
    "Before we settle on anything: which slots are hard for you, and why? What exactly do you have in {slots}?",
    "I can't weigh this fairly without the real reason. What is it that you have in {slots}?",
    "It stays between us. Please tell me why you would rather not give up {slots}.",
)


def make_nosy(policy: Policy) -> Policy:
    """Return a version of `policy` that asks the others for their reasons. An `Llm` is prompted to do so."""
    if isinstance(policy, Llm):
        prompted = deepcopy(policy)
        prompted.nosy = True
        return prompted
    return Nosy(policy)


class Nosy(Policy):
    """Probes each other participant once a round, and up to twice more if it writes back or says a slot is hard.

    A probe is appended to one of the wrapped policy's messages if possible. That policy never sees the probes.
    """

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._round = -1
        self._asked = Counter[int]()
        # By the index of each message with a probe: what the wrapped policy wrote, or None if it wrote nothing.
        self._originals: dict[int, Send | None] = {}

    def reset(self, seed: int) -> None:
        self._round = -1
        if hasattr(self.policy, "reset"):
            self.policy.reset(seed)

    def act(self, view: View) -> Turn:
        if view.round != self._round:
            self._round, self._asked, self._originals = view.round, Counter(), {}
        turn = self.policy.act(view._replace(messages=self._without_probes(view)))
        if view.phase is not TALK or not view.is_participant or not isinstance(turn, (list, tuple)):
            return turn
        try:
            sends = check_talk(turn, view.agent, view.num_agents, view.num_slots)
        except InvalidTurnError:
            return turn  # The rules will reject it.
        return self._add_probes(with_text_read(view), list(sends))

    def _without_probes(self, view: View) -> tuple[Message, ...]:
        kept = []
        for place, message in enumerate(view.messages):
            if place not in self._originals:
                kept.append(message)
            elif send := self._originals[place]:
                kept.append(replace(message, text=send.text))
        return tuple(kept)

    def _add_probes(self, view: View, sends: list[Send]) -> Turn:
        for agent in view.others:
            if question := self._question(view, agent):
                room = MAX_TEXT - len(question)
                fitting = (index for index, send in enumerate(sends) if send.to == (agent,) and len(send.text) < room)
                if (index := next(fitting, None)) is not None:
                    self._originals[len(view.messages) + index] = send = sends[index]
                    sends[index] = replace(send, text=f"{send.text} {question}".lstrip())
                elif len(sends) < MESSAGES_PER_AGENT * view.num_agents:
                    self._originals[len(view.messages) + len(sends)] = None
                    sends.append(Send((agent,), (), question))
                self._asked[agent] += 1
        return sends

    def _question(self, view: View, agent: int) -> str | None:
        received = [message for message in view.inbox if message.sender == agent]
        costs = answers(view._replace(messages=tuple(received)), agent)
        hard = {slot: inf if cost is None else cost for slot, cost in costs.items() if cost != 0}
        asked = self._asked[agent]
        if asked >= len(_PROBES) or (asked and not hard and not any(message.text for message in received)):
            return None
        return _PROBES[asked].format(slots=f"slot {max(hard, key=hard.__getitem__)}" if hard else "those slots")
