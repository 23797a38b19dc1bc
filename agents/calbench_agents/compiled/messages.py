"""What the seat to act knows of the slots, and how it sends a message. `row` is its row of parameters.

To send, it chooses recipients with `address`, and then calls `say` for each statement.
"""

from calbench_agents.partners.habits import CHEAP_RATIO
from calbench_env.encoding.encoder import COST, DROP, NO, PICK, SCORE, YES
from calbench_env.errors import MAX_COST
from calbench_env.vector.arrays import NONE, Array, GameState
from calbench_env.vector.numba_adapter import compiled
from calbench_env.vector.rounds import ASK_KIND, hear, open_message

HABITS, IMAP, SD_MAP, DSM = range(4)  # The protocols.
# The values of the habits `opens`, `order` and `says`, in the order in which `Habits` lists them.
OPENS_ASK, OPENS_PROPOSE, OPENS_TELL, OPENS_CONFIRM = range(4)
CHEAPEST, EARLIEST, LATEST = range(3)
SAYS_COST, SAYS_SCORE, SAYS_AVAILABLE = range(3)


@compiled
def cost_of(s: GameState, row: Array, slot: int) -> int:
    cost: int = s.cells[s.game.agent, slot].clearing
    return NONE if cost == NONE else min(MAX_COST, cost * row.overstates)


@compiled
def is_cheap(s: GameState, row: Array, cost: int) -> bool:
    dearest = 0
    for slot in range(s.cells.shape[1]):
        dearest = max(dearest, cost_of(s, row, slot))
    return cost != NONE and CHEAP_RATIO * cost <= dearest


@compiled
def rank_slots(s: GameState, row: Array, order: int, cap: int) -> None:
    """Put all slots in an order, in the seat's notes. Costs above `cap` count as equal, and ties go to the earliest."""
    notes = s.notes[s.game.agent]
    for slot in range(len(notes)):
        rank, key = slot, _key(s, row, slot, cap)
        while order == CHEAPEST and rank and _key(s, row, notes[rank - 1].ranked, cap) > key:
            notes[rank].ranked, rank = notes[rank - 1].ranked, rank - 1
        notes[rank].ranked = len(notes) - 1 - slot if order == LATEST else slot


@compiled
def _key(s: GameState, row: Array, slot: int, cap: int) -> int:
    cost = cost_of(s, row, slot)
    return MAX_COST + 1 if cost == NONE else min(cost, cap)


@compiled
def answer_kind(s: GameState, row: Array, slot: int) -> int:
    if row.says == SAYS_AVAILABLE:
        return NO if cost_of(s, row, slot) == NONE else YES
    return COST if row.says == SAYS_COST else SCORE


@compiled
def address(s: GameState, agent: int, meeting: int = NONE) -> None:
    """Begin a message to one agent or, if that is `NONE`, to the other attendees of a meeting."""
    s.game.addressed = False
    for other in range(len(s.seats)):
        chosen = s.guests[meeting, other].attends if agent == NONE else other == agent
        s.recipients[0, other] = chosen and other != s.game.agent


@compiled
def total_of(s: GameState, row: Array, slot: int) -> tuple[int, bool]:
    """A slot's known cost to the seat and the recipients, or `NONE` if one refuses, and whether they all answered."""
    total, answered = cost_of(s, row, slot), True
    for agent in range(len(s.seats)):
        if s.recipients[0, agent]:
            heard = s.disclosures[agent, s.game.agent, slot]
            answered &= heard.answered
            if heard.answered and total != NONE:
                total = NONE if heard.answer == NONE else total + heard.answer
    return total, answered


@compiled
def was_told(s: GameState, agent: int, kind: int, slot: int) -> bool:
    if kind == ASK_KIND:
        return bool(s.links[s.game.agent, agent].ask_heard)
    return bool(s.disclosures[s.game.agent, agent, slot].heard >> (PICK if kind == DROP else kind) & 1)


@compiled
def is_news(s: GameState, kind: int, slot: int) -> bool:
    """Whether some recipient has not had this statement in this round."""
    news = False
    for agent in range(len(s.seats)):
        news |= s.recipients[0, agent] and not was_told(s, agent, kind, slot)
    return news


@compiled
def send(s: GameState) -> None:
    """Make sure that the message goes out, even if it stays empty."""
    for agent in range(len(s.seats)):
        if s.recipients[0, agent] and not s.game.addressed:
            open_message(s, agent)
    s.game.addressed = True


@compiled
def say(s: GameState, row: Array, kind: int, slot: int, target: int = NONE) -> None:
    send(s)
    for agent in range(len(s.seats)):
        if s.recipients[0, agent]:
            hear(s, agent, kind, slot, target, cost_of(s, row, slot))


@compiled
def say_once(s: GameState, row: Array, kind: int, slot: int) -> None:
    if is_news(s, kind, slot):
        say(s, row, kind, slot)
