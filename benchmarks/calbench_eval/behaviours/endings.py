"""How a round's talk ended, and why its meeting failed."""

from enum import StrEnum

from calbench_env import Phase, Schedule
from calbench_env.render.text import counted
from calbench_env.rules.calendar import clearing_costs
from calbench_env.rules.game import Round
from calbench_env.rules.resolution import Failure
from calbench_eval.behaviours.findings import Behaviour, Finding
from calbench_eval.behaviours.negotiation import Course

FEWEST_CHANGES = 3
_SHOWN = 6


class Cause(StrEnum):
    """Where several hold, the first of these is given."""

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


def false_agreement(number: int, record: Round, course: Course) -> Finding | None:
    commits, slot = _commits(record), course.agreed
    if slot is None or len(set(commits.values())) < 2:
        return None
    strays = tuple(agent for agent, chosen in commits.items() if chosen != slot)
    detail = f"talk ends on slot {slot}, but {_told(commits)}"
    return Finding(Behaviour.FALSE_AGREEMENT, number, None, strays, detail, course.closing)


def oscillation(number: int, record: Round, course: Course) -> Finding | None:
    """Some protocols never confirm. If all go on to book one slot that was offered, the talk did settle."""
    if len(course.offers) <= FEWEST_CHANGES or course.confirmed is not None or course.agreed is not None:
        return None
    if len(booked := set(_commits(record).values())) == 1 and any(booked <= offer.slots for offer in course.offers):
        return None
    offers = [offer.said for offer in course.offers]
    path = " -> ".join("/".join(map(str, sorted(offer.slots))) for offer in course.offers[-_SHOWN:])
    path = "... " * (len(offers) > _SHOWN) + path
    detail = f"the proposal changes {len(offers) - 1} times (slot {path}), and none is confirmed"
    agents, evidence = sorted({said.message.sender for said in offers}), dict.fromkeys([*offers, *course.closing])
    return Finding(Behaviour.OSCILLATION, number, offers[-1].place, tuple(agents), detail, tuple(evidence))


def failure(number: int, record: Round, course: Course, max_sweeps: int, unread: bool) -> Finding | None:
    """`unread`: the game has text that no reader has read."""
    if record.outcome is None or record.outcome.failure is None:
        return None
    cause, detail = _cause(number, record, course, max_sweeps, unread)
    evidence = tuple(course.closing or course.talk[-2:])
    return Finding(Behaviour.FAILURE, number, None, record.outcome.culprits, detail, evidence, cause)


def _cause(number: int, record: Round, course: Course, max_sweeps: int, unread: bool) -> tuple[Cause, str]:
    assert record.outcome is not None
    told = _told(_commits(record))
    if record.outcome.failure is Failure.INVALID:
        agent, reason = next(iter(_forfeits(record).items()))
        return Cause.INVALID_COMMIT, f"agent {agent} runs out of attempts at its commit: {reason}"
    if record.outcome.failure is Failure.HALF_MOVED:
        movers = counted("agent", record.outcome.culprits)
        return Cause.HALF_MOVED, f"an earlier meeting is not moved alike by all who attend it ({movers})"
    if unread and any(said.message.text for said in course.talk):
        return Cause.UNREAD, f"the talk was not read, and {told}"
    if found := false_agreement(number, record, course):
        return Cause.FALSE_AGREEMENT, found.detail
    if course.agreed is not None:
        return Cause.NOT_BOOKED, f"talk ends on slot {course.agreed}, but {told}"
    if not course.talk:
        return Cause.NO_TALK, f"the participants do not talk, and {told}"
    costs = [clearing_costs(record.calendars[agent]) for agent in record.meeting.participants]
    if all(None in slot for slot in zip(*costs, strict=True)):
        return Cause.NO_COMMON_SLOT, "no slot can be cleared by all, unless an earlier meeting moves"
    if course.confirmed is not None:
        holdouts = counted("agent", course.holdouts(course.confirmed))
        return Cause.PARTIAL_AGREEMENT, f"slot {course.confirmed} is confirmed without {holdouts}, and {told}"
    if found := oscillation(number, record, course):
        return Cause.OSCILLATION, found.detail
    if any(tried.phase is Phase.TALK and tried.sweep == max_sweeps - 1 and tried.actions for tried in record.attempts):
        return Cause.OUT_OF_SWEEPS, f"talk is still going when the sweeps run out, and {told}"
    return Cause.NO_AGREEMENT, f"talk ends with no slot agreed, and {told}"


def _forfeits(record: Round) -> dict[int, str]:
    """Those whose last attempt at a commit was rejected, and why."""
    last = {tried.agent: tried.rejection for tried in record.attempts if tried.phase is Phase.DECISION}
    return {agent: reason for agent, reason in last.items() if reason is not None}


def _commits(record: Round) -> dict[int, int | None]:
    """Each participant's slot, or None if it declined. What one that ran out of attempts meant is not known."""
    forfeits = _forfeits(record)
    return {
        agent: next((action.slot for action in record.batches[agent] if isinstance(action, Schedule)), None)
        for agent in record.meeting.participants
        if agent not in forfeits
    }


def _told(commits: dict[int, int | None]) -> str:
    parts = []
    for slot in dict.fromkeys(commits.values()):
        agents = [agent for agent, chosen in commits.items() if chosen == slot]
        ending = "s" * (len(agents) == 1)
        parts.append(
            f"{counted('agent', agents)} {f'decline{ending}' if slot is None else f'book{ending} slot {slot}'}"
        )
    return " and ".join(parts)
