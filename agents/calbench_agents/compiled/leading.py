"""The leader's step in each protocol. It starts with a message addressed to the participants, and its slots ranked."""

from math import inf, pow

from calbench_agents.compiled import messages
from calbench_agents.compiled.messages import address, cost_of, say, say_once, total_of, was_told
from calbench_env.encoding.encoder import CONFIRM, PROPOSE, YES
from calbench_env.rules.statements import TOP_SCORE
from calbench_env.vector.arrays import FREE, NONE, Array, GameState
from calbench_env.vector.numba_adapter import compiled
from calbench_env.vector.rounds import ASK_KIND


@compiled
def best_slot(s: GameState, row: Array) -> tuple[int, int]:
    """The slot to choose among those that all recipients have accepted, or `NONE`, and its total cost."""
    best = least = NONE
    for note in s.notes[s.game.agent]:
        total, answered = total_of(s, row, note.ranked)
        if total != NONE and answered and (best == NONE or (total < least and not row.first_fit)):
            best, least = note.ranked, total
    return best, least


@compiled
def first_open(s: GameState, row: Array) -> tuple[int, bool]:
    """The first slot that no recipient has refused, or `NONE`, and whether all have accepted it."""
    for note in s.notes[s.game.agent]:
        total, answered = total_of(s, row, note.ranked)
        if total != NONE:
            return note.ranked, answered
    return NONE, False


@compiled
def lead_as_baseline(s: GameState, row: Array) -> None:
    if row.protocol == messages.DSM:
        _lead_as_dsm(s, row)
    elif row.protocol == messages.IMAP and s.game.sweep == 0:
        say_once(s, row, ASK_KIND, 0)
    else:
        slot, accepted = first_open(s, row) if row.protocol == messages.SD_MAP else (best_slot(s, row)[0], True)
        if slot != NONE:
            say_once(s, row, CONFIRM if accepted else PROPOSE, slot)


@compiled
def _lead_as_dsm(s: GameState, row: Array) -> None:
    seat, notes, start, clearable = s.game.agent, s.notes[s.game.agent], 0, 0
    for slot in range(len(notes)):
        clearable += cost_of(s, row, slot) != NONE
    while start < clearable:
        end, answered, offered = start + _offer_size(s, row, start, clearable), True, False
        for agent in range(len(s.seats)):
            offered |= was_told(s, agent, PROPOSE, notes[start].ranked)
            replied = not s.recipients[0, agent]
            for rank in range(start, end):
                replied |= s.disclosures[agent, seat, notes[rank].ranked].answered
            answered &= replied
        if not (answered and offered):
            for rank in range(start, end):
                say_once(s, row, PROPOSE, notes[rank].ranked)
                say_once(s, row, YES, notes[rank].ranked)
            return
        best, most = NONE, 0
        for rank in range(start, end):
            slot = notes[rank].ranked
            score = _total_score(s, row, slot)
            if score > most or (score == most and slot < best):
                best, most = slot, score
        if best != NONE:
            say_once(s, row, CONFIRM, best)
            return
        start = end


@compiled
def _total_score(s: GameState, row: Array, slot: int) -> int:
    """The sum of the participants' scores, or 0 unless all have accepted the slot."""
    total, answered = total_of(s, row, slot)
    score = max(1, TOP_SCORE - cost_of(s, row, slot))
    for agent in range(len(s.seats)):
        score += s.recipients[0, agent] * max(1, TOP_SCORE - s.disclosures[agent, s.game.agent, slot].answer)
    return score if answered and total != NONE else 0


@compiled
def _offer_size(s: GameState, row: Array, start: int, end: int) -> int:
    calendar, free, scores, best, most = s.calendars[s.game.agent], 0, 0, 1, -inf
    for item in calendar:
        free += item.kind == FREE
    suits_all = max(0.01, pow(min(max(free / len(calendar), 0.05), 0.95), float(s.meetings[s.game.round].size - 1)))
    for size in range(1, min(row.lmax, end - start) + 1):
        scores += max(1, TOP_SCORE - cost_of(s, row, s.notes[s.game.agent, start + size - 1].ranked))
        miss = pow(1 - suits_all, float(size))
        utility = (1 - miss) * (scores / size / TOP_SCORE + row.w) - row.theta * size - row.beta * miss
        if utility > most:
            best, most = size, utility
    return best


@compiled
def lead_by_habit(s: GameState, row: Array, hurried: bool) -> None:
    notes, (best, total), first = s.notes[s.game.agent], best_slot(s, row), first_open(s, row)[0]
    opens = messages.OPENS_PROPOSE if hurried and row.opens == messages.OPENS_CONFIRM else row.opens
    place, offered = NONE, _mark_offer(s, row, NONE, len(notes) if hurried else row.batch)
    if row.one_by_one and not hurried:
        for place in range(s.meetings[s.game.round].size - 2, -1, -1):
            offered = _mark_offer(s, row, place, row.batch)
            if offered:
                break
    holding_out = offered and s.game.sweep < row.concedes and not hurried and not messages.is_cheap(s, row, total)
    if s.game.sweep < row.stalls and not hurried:
        messages.send(s)
    elif best != NONE and not holding_out:
        say(s, row, CONFIRM, best)
    elif opens == messages.OPENS_CONFIRM and first != NONE:
        say(s, row, PROPOSE, first)
        say(s, row, CONFIRM, first)
    elif offered:
        if place != NONE:
            address(s, s.links[s.game.agent, place].peer)
        if opens == messages.OPENS_ASK and messages.is_news(s, ASK_KIND, 0):
            say(s, row, ASK_KIND, 0)
            return
        for slot in range(len(notes)):
            if notes[slot].filled:
                say(s, row, PROPOSE, slot)
            if notes[slot].filled and opens == messages.OPENS_TELL:
                say(s, row, messages.answer_kind(s, row, slot), slot)


@compiled
def _mark_offer(s: GameState, row: Array, place: int, batch: int) -> int:
    """Mark as `filled` the slots to propose to the participant at `place`, or to all if it is `NONE`. Count them."""
    seat, notes, count = s.game.agent, s.notes[s.game.agent], 0
    for note in notes:
        slot, is_new, reached = note.ranked, False, True
        for other in range(s.meetings[s.game.round].size - 1):
            agent = s.links[seat, other].peer
            answered = s.disclosures[agent, seat, slot].answered
            is_new |= place in (NONE, other) and not answered and not was_told(s, agent, PROPOSE, slot)
            reached &= answered or other >= place
        notes[slot].filled = is_new and reached and count < batch and total_of(s, row, slot)[0] != NONE
        count += notes[slot].filled
    return count
