"""One turn of a compiled teammate. A baseline answers as a partner with no habits does once a slot is confirmed."""

from typing import Any

from calbench_agents.compiled import leading, messages
from calbench_agents.compiled.booking import plan_batch, submit
from calbench_agents.compiled.bumping import handle_bumps, is_bump
from calbench_agents.compiled.messages import HABITS, SD_MAP, address, answer_kind, cost_of, rank_slots, say, was_told
from calbench_agents.partners.habits import HURRIED_SWEEPS
from calbench_env.encoding.encoder import CONFIRM, PROPOSE
from calbench_env.errors import MAX_COST
from calbench_env.vector.arrays import DECISION, NONE, TALK, Array, GameState
from calbench_env.vector.numba_adapter import compiled
from calbench_env.vector.rounds import SCORED_UP_TO, request_move


def act(team: Any, s: GameState, sweeps_left: int) -> None:
    state = s.seats[s.game.agent]
    row, leads = team.rows[state.member], s.meetings[s.game.round].leader == s.game.agent
    if s.game.phase != TALK:
        _commit(s, row, leads)
        return
    if row.protocol != HABITS and not state.has_inbox and not (leads and s.game.sweep == 0):
        return
    slot, hurried = state.confirmed, sweeps_left <= HURRIED_SWEEPS
    settled = slot != NONE and plan_batch(s, slot, slot) != NONE
    for agent in range(len(s.seats)):
        if s.links[agent, s.game.agent].heard or (agent == s.meetings[s.game.round].leader and not leads):
            _reply(s, row, agent, settled or row.protocol != HABITS, hurried)
    if row.protocol == SD_MAP:
        _rank_as_leader(s, row)
        handle_bumps(s, row, sweeps_left)
    if leads and s.meetings[s.game.round].size > 1:
        address(s, NONE, s.game.round)
        stands = settled and (s.notes[s.game.agent, slot].target != NONE or messages.total_of(s, row, slot)[0] != NONE)
        if settled and (stands or row.protocol != HABITS):
            messages.say_once(s, row, CONFIRM, slot)
            return
        _rank_as_leader(s, row)
        if row.protocol == HABITS:
            leading.lead_by_habit(s, row, hurried)
        else:
            leading.lead_as_baseline(s, row)


@compiled
def _rank_as_leader(s: GameState, row: Array) -> None:
    rank_slots(s, row, row.order, SCORED_UP_TO if row.protocol == messages.DSM else MAX_COST)


@compiled
def _reply(s: GameState, row: Array, agent: int, settled: bool, hurried: bool) -> None:
    seat, invited = s.game.agent, s.guests[s.game.round]
    link, notes = s.links[agent, seat], s.notes[seat]
    to_leader = not settled and invited[seat].attends and agent == s.meetings[s.game.round].leader
    everything = (link.ask_unread if settled else link.ask_heard) or (to_leader and row.volunteers)
    objection, waiting, link.ask_unread = s.seats[seat].confirmed if to_leader else NONE, False, False
    if not (everything or link.offered_in or objection != NONE):
        return
    for slot, heard in enumerate(s.disclosures[agent, seat]):  # `filled` marks the slots that are left to answer.
        asked = everything or slot == objection or (heard.unread if settled else heard.heard >> PROPOSE & 1)
        untold = asked and not was_told(s, agent, answer_kind(s, row, slot), slot)
        notes[slot].filled, heard.unread = untold and not (row.protocol == SD_MAP and is_bump(s, agent, slot)), False
        waiting |= notes[slot].filled
    if not waiting:
        return
    address(s, NONE if row.broadcasts and invited[seat].attends and invited[agent].attends else agent, s.game.round)
    if not settled:
        messages.send(s)
    if s.game.sweep < row.stalls and not hurried:
        return
    left = len(notes) if hurried else row.reveals
    rank_slots(s, row, messages.CHEAPEST if left < len(notes) else messages.EARLIEST, MAX_COST)
    holding_out = s.game.sweep < row.concedes and not hurried
    counters = row.counters and seat != s.meetings[s.game.round].leader
    for note in notes:
        slot = note.ranked
        if notes[slot].filled:
            cheap = (holding_out or counters) and messages.is_cheap(s, row, cost_of(s, row, slot))
            if slot == objection or (left > 0 and (cheap or not holding_out)):
                left -= slot != objection
                say(s, row, answer_kind(s, row, slot), slot)
                if counters and cheap:
                    say(s, row, PROPOSE, slot)


@compiled
def _commit(s: GameState, row: Array, leads: bool) -> None:
    seat, meeting, slot = s.game.agent, s.meetings[s.game.round], s.seats[s.game.agent].confirmed
    alone = leads and meeting.size == 1
    bumped = row.protocol == SD_MAP and slot != NONE and is_bump(s, meeting.leader, slot)
    if alone or (bumped and s.meetings[s.calendars[seat, slot].meeting].size == 1):
        address(s, seat)  # With no recipients, only its own costs count.
        _rank_as_leader(s, row)
        own = leading.best_slot(s, row)[0] if row.protocol in (HABITS, messages.IMAP) else leading.first_open(s, row)[0]
        if alone:
            slot = own
        elif own != NONE:  # A meeting of one has nobody to send its `Move` to.
            request_move(s, seat, slot, own)
    booked = slot if s.game.phase == DECISION else NONE
    moves = plan_batch(s, booked, slot)
    if moves != NONE and (booked != NONE or s.game.phase != DECISION):
        submit(s, booked, moves)
