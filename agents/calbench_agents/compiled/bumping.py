"""Compiled version of how SD-MAP bumps a smaller meeting."""

from calbench_agents.baselines import SWEEPS_TO_SETTLE
from calbench_agents.compiled.leading import first_open
from calbench_agents.compiled.messages import address, is_news, say, say_once
from calbench_env.encoding.encoder import CONFIRM, DROP, NO, PROPOSE, YES
from calbench_env.vector.arrays import MEETING, NONE, Array, GameState
from calbench_env.vector.numba_adapter import compiled


@compiled
def is_bump(s: GameState, asker: int, slot: int) -> bool:
    """Whether the asker's open proposal of this slot alone would bump a smaller meeting."""
    seat, item, meeting = s.game.agent, s.calendars[s.game.agent, slot], s.meetings[s.game.round]
    if item.kind != MEETING or not s.disclosures[asker, seat, slot].alone_in:
        return False
    current, latest, smaller = s.seats[seat].confirmed, s.links[meeting.leader, seat], s.meetings[item.meeting]
    if current == NONE and latest.offered_in:
        current = latest.offer
    invited, attendees = s.guests[s.game.round], s.guests[item.meeting]
    from_leader = asker == meeting.leader and invited[seat].attends and not attendees[asker].attends
    forwarded = seat == smaller.leader != meeting.leader and attendees[asker].attends and invited[asker].attends
    is_open = (current == NONE) | (current == slot)
    return bool(is_open and smaller.size < meeting.size and (from_leader or forwarded))


@compiled
def handle_bumps(s: GameState, row: Array, sweeps_left: int) -> None:
    """Take the proposals in the order in which they came."""
    seat, done = s.game.agent, 0
    while True:
        message, asker, slot = s.game.delivered + 1, NONE, NONE
        for each, item in enumerate(s.calendars[seat]):
            for agent in range(len(s.seats) if item.kind == MEETING else 0):
                if done < s.disclosures[agent, seat, each].alone_in < message and is_bump(s, agent, each):
                    message, asker, slot = s.disclosures[agent, seat, each].alone_in, agent, each
        if asker == NONE:
            return
        done, owner = message, s.meetings[s.calendars[seat, slot].meeting].leader
        if owner == seat:
            _relocate(s, row, asker, slot, sweeps_left)
        else:
            _forward(s, row, asker, slot, owner)


@compiled
def _forward(s: GameState, row: Array, asker: int, slot: int, owner: int) -> None:
    verdict = s.disclosures[owner, s.game.agent, slot]
    address(s, asker if verdict.answered else owner)
    say_once(s, row, PROPOSE if not verdict.answered else NO if verdict.answer == NONE else YES, slot)
    settled = verdict.answered and verdict.answer != NONE and s.seats[s.game.agent].confirmed == slot
    if settled and not s.guests[s.game.round, owner].attends:
        address(s, owner)
        say_once(s, row, CONFIRM, slot)


@compiled
def _relocate(s: GameState, row: Array, asker: int, slot: int, sweeps_left: int) -> None:
    meeting = s.calendars[s.game.agent, slot].meeting
    address(s, NONE, meeting)
    target, accepted = first_open(s, row)
    if target != NONE and not accepted and sweeps_left > SWEEPS_TO_SETTLE:
        say_once(s, row, PROPOSE, target)
        return
    address(s, asker)
    say_once(s, row, YES if accepted else NO, slot)
    address(s, NONE, meeting)
    if accepted and s.seats[s.game.agent].confirmed == slot and (is_news(s, DROP, slot) or is_news(s, DROP, target)):
        say(s, row, DROP, slot, target)
