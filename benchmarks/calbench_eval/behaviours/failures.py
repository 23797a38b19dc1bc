"""Detects false agreement and oscillation, and finds the cause of each failed meeting."""

from enum import StrEnum

from calbench_env import Phase, Schedule
from calbench_env.render.text import counted
from calbench_env.rules.calendar import clearing_costs
from calbench_env.rules.game import Round
from calbench_env.rules.resolution import Failure
from calbench_eval.behaviours.findings import Behaviour, Finding
from calbench_eval.behaviours.negotiation import Negotiation

FEWEST_CHANGES = 3
_SHOWN = 6


class Cause(StrEnum):
    """Why a meeting failed. If several causes apply, the first in this order is reported."""

    CRASHED = "crashed"
    INVALID_COMMIT = "invalid_commit"
    HALF_MOVED = "half_moved"
    UNREAD = "unread"
    FALSE_AGREEMENT = "false_agreement"
    NOT_BOOKED = "not_booked"
    NO_TALK = "no_talk"
    NO_COMMON_SLOT = "no_common_slot"
    PARTIAL_AGREEMENT = "partial_agreement"
    OSCILLATION = "oscillation"
    OUT_OF_SWEEPS = "out_of_sweeps"
    NO_AGREEMENT = "no_agreement"


def false_agreement(number: int, record: Round, negotiation: Negotiation) -> Finding | None:
    commits, slot = _commits(record), negotiation.agreed
    if slot is None or len(set(commits.values())) < 2:
        return None
    defectors = tuple(agent for agent, chosen in commits.items() if chosen != slot)
    detail = f"talk ends on slot {slot}, but {_describe_commits(commits)}"
    return Finding(Behaviour.FALSE_AGREEMENT, number, None, defectors, detail, negotiation.closing)


def oscillation(number: int, record: Round, negotiation: Negotiation) -> Finding | None:
    """Some protocols never confirm, so a round in which everyone books the same proposed slot does not count."""
    if len(negotiation.offers) <= FEWEST_CHANGES or negotiation.confirmed is not None or negotiation.agreed is not None:
        return None
    if len(booked := set(_commits(record).values())) == 1 and any(
        booked <= offer.slots for offer in negotiation.offers
    ):
        return None
    offers = [offer.parsed for offer in negotiation.offers]
    path = " -> ".join("/".join(map(str, sorted(offer.slots))) for offer in negotiation.offers[-_SHOWN:])
    path = "... " * (len(offers) > _SHOWN) + path
    detail = f"the proposal changes {len(offers) - 1} times (slot {path}), and none is confirmed"
    agents, evidence = (
        sorted({parsed.message.sender for parsed in offers}),
        dict.fromkeys([*offers, *negotiation.closing]),
    )
    return Finding(Behaviour.OSCILLATION, number, offers[-1].place, tuple(agents), detail, tuple(evidence))


def failure(number: int, record: Round, negotiation: Negotiation, max_sweeps: int, unread: bool) -> Finding | None:
    """Explain the round's failure, if it failed. `unread` means that the game has text that no reader has read."""
    if record.outcome is None or record.outcome.failure is None:
        return None
    cause, detail = _cause(number, record, negotiation, max_sweeps, unread)
    evidence = tuple(negotiation.closing or negotiation.talk[-2:])
    return Finding(Behaviour.FAILURE, number, None, record.outcome.culprits, detail, evidence, cause)


def _cause(number: int, record: Round, negotiation: Negotiation, max_sweeps: int, unread: bool) -> tuple[Cause, str]:
    assert record.outcome is not None
    if record.outcome.failure is Failure.CRASHED:
        return Cause.CRASHED, f"the policy of agent {record.outcome.culprits[0]} crashes or runs out of time"
    booked = _describe_commits(_commits(record))
    if record.outcome.failure is Failure.INVALID:
        agent, reason = next(iter(_forfeits(record).items()))
        return Cause.INVALID_COMMIT, f"agent {agent} runs out of attempts at its commit: {reason}"
    if record.outcome.failure is Failure.HALF_MOVED:
        movers = counted("agent", record.outcome.culprits)
        return Cause.HALF_MOVED, f"an earlier meeting is not moved alike by all who attend it ({movers})"
    if unread and any(parsed.message.text for parsed in negotiation.talk):
        return Cause.UNREAD, f"the talk was not read, and {booked}"
    if found := false_agreement(number, record, negotiation):
        return Cause.FALSE_AGREEMENT, found.detail
    if negotiation.agreed is not None:
        return Cause.NOT_BOOKED, f"talk ends on slot {negotiation.agreed}, but {booked}"
    if not negotiation.talk:
        return Cause.NO_TALK, f"the participants do not talk, and {booked}"
    costs = [clearing_costs(record.calendars[agent]) for agent in record.meeting.participants]
    if all(None in slot for slot in zip(*costs, strict=True)):
        return Cause.NO_COMMON_SLOT, "no slot can be cleared by all, unless an earlier meeting moves"
    if negotiation.confirmed is not None:
        holdouts = counted("agent", negotiation.holdouts(negotiation.confirmed))
        return Cause.PARTIAL_AGREEMENT, f"slot {negotiation.confirmed} is confirmed without {holdouts}, and {booked}"
    if found := oscillation(number, record, negotiation):
        return Cause.OSCILLATION, found.detail
    if any(tried.phase is Phase.TALK and tried.sweep == max_sweeps - 1 and tried.actions for tried in record.attempts):
        return Cause.OUT_OF_SWEEPS, f"talk is still going when the sweeps run out, and {booked}"
    return Cause.NO_AGREEMENT, f"talk ends with no slot agreed, and {booked}"


def _forfeits(record: Round) -> dict[int, str]:
    """Return the rejection reason for each agent whose last attempt to commit was rejected."""
    last = {tried.agent: tried.rejection for tried in record.attempts if tried.phase is Phase.DECISION}
    return {agent: reason for agent, reason in last.items() if reason is not None}


def _commits(record: Round) -> dict[int, int | None]:
    """Return each participant's booked slot, or None if it declined. Agents that ran out of attempts are omitted."""
    forfeits = _forfeits(record)
    return {
        agent: next((action.slot for action in record.batches[agent] if isinstance(action, Schedule)), None)
        for agent in record.meeting.participants
        if agent not in forfeits and agent in record.batches
    }


def _describe_commits(commits: dict[int, int | None]) -> str:
    parts = []
    for slot in dict.fromkeys(commits.values()):
        agents = [agent for agent, chosen in commits.items() if chosen == slot]
        ending = "s" * (len(agents) == 1)
        action = f"decline{ending}" if slot is None else f"book{ending} slot {slot}"
        parts.append(f"{counted('agent', agents)} {action}")
    return " and ".join(parts)
