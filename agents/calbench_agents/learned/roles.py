"""From a whole turn's observation to a network's inputs, and from its outputs to the turn's action.

The network knows no size of game: it tells the other participants apart only by their role. The functions here use
plain loops over flat sequences, so that training compiles the very code that a policy runs on Python's lists.
"""

from typing import Any

from calbench_env.encoding import GlobalFeature, PairFeature, PeerFeature, SlotFeature
from calbench_env.turns import COUNT_SCALE, Say, TurnPairFeature, TurnPeerFeature

Flat = Any  # A list, or an array with one axis.

NEXT, PREVIOUS, OTHERS = range(3)  # The roles, by the speaker order. With two participants, the other is `NEXT`.
ROLES, NO_ROLE = 3, -1
IDLE, TALKS, DECIDES = range(3)  # What a seat has to do. An idle seat passes, and its network is not run.

# A slot's inputs. A cost is three of them: whether it is above 0, and two ramps up to the seat's dearest errand.
OWN_COST, CLOSED, POSITION, AFTER_CONFIRMED, UP_TO_CONFIRMED, CONFIRMED, UNBOOKABLE = 0, 3, 4, 5, 6, 7, 8
ACCEPTED, REFUSED, CHEAP_FOR_ALL, ALWAYS = 9, 10, 11, 12
# Whether the seat could consult the attendees of the slot's meeting, knows where to move it, or has moved it; and
# whether the seat is an outsider to this round's meeting. To an outsider, a slot that it could offer is `MOVABLE`.
MOVABLE, HAS_TARGET, VACATED, OUTSIDE, SLOT_ROLES = 13, 14, 15, 16, 17
# Then, for each role: what it has said of the slot, and what the seat has said to it.
ITS_PROPOSAL, ITS_YES, ITS_NO, ITS_COST, ITS_LATEST, PROPOSED, TOLD, PER_SLOT_ROLE = 0, 1, 2, 3, 6, 7, 8, 9
SLOT_INPUTS = SLOT_ROLES + ROLES * PER_SLOT_ROLE
# The context's inputs. The first are one-hots of the sweep, or else the decision, and of the place in the order.
SWEEPS, PLACE, LEADS, SIZE, ANY_CONFIRMED, STANDS, DEAREST, LATENESS, CONTEXT_ROLES = 6, 7, 10, 11, 13, 14, 15, 16, 17
ITS_MAIL, ITS_ASK, ASKED, HEARD, SAID, ITS_LEAD, PER_CONTEXT_ROLE = range(7)
CONTEXT_INPUTS = CONTEXT_ROLES + ROLES * PER_CONTEXT_ROLE
# A slot's outputs are the logit of picking it, the gates of each role, and each role's logit of each statement.
# A gate's logit is the mean over the slots. A closed `SPEAK` gate also stops the `ASK`.
PICK, GATES_AT, STATEMENTS_AT = 0, 1, 1 + 3 * ROLES
SPEAK, ASK, CONFIRM = (gate * ROLES for gate in range(3))
GATES = STATEMENTS_AT - GATES_AT

_GLOBALS, _PER_PEER, _PER_SLOT, _PER_PAIR = len(GlobalFeature), len(PeerFeature), len(SlotFeature), len(PairFeature)
_PER_TURN_PEER, _PER_TURN_PAIR = len(TurnPeerFeature), len(TurnPairFeature)
_SAYS_COST, _CONFIRM, _MOVE = int(Say.COST), int(Say.CONFIRM), int(Say.MOVE)
_TALK, _PARTICIPANT, _LEADER = (int(GlobalFeature[name]) for name in ("TALK", "PARTICIPANT", "LEADER"))
_PEER_LEADS, _MAIL, _ASKED_ME, _ASKED = (int(PeerFeature[name]) for name in ("LEADER", "IN_INBOX", "ASKED_ME", "ASKED"))
_BEFORE_ME, _NEXT, _PREVIOUS, _HEARD, _SAID = map(int, TurnPeerFeature)
_ERRAND, _MEETING, _COST, _CLEARABLE = (int(SlotFeature[name]) for name in ("ERRAND", "MEETING", "COST", "CLEARABLE"))
_REFUSED, _TOTAL, _CONFIRMED = (int(SlotFeature[name]) for name in ("REFUSED", "TOTAL_COST", "CONFIRMED"))
_MOVE_FROM, _MOVE_TO = int(SlotFeature.MOVE_FROM), int(SlotFeature.MOVE_TO)
_ANSWER, _ITS_COST, _PROPOSED_TO_ME, _PROPOSED, _TOLD, _ATTENDS = map(int, PairFeature)
# In the observation's scale, a tenth of a cost is 1/3 less, and a cost of 1 is 0.1.
_TENTH, _LEAST = 1 / 3, 0.1
_NO_WAY = 100.0  # It is above any cost.


def slot_at(peers: int, slot: int) -> int:
    """Where a slot's features begin in an observation. The sweep follows the last slot's."""
    return _GLOBALS + peers * _PER_PEER + slot * (_PER_SLOT + peers * _PER_PAIR)


def write_roles(observation: Flat, slots: int, sweeps: int, moves: bool, roles: Flat) -> int:
    """Write each peer's role, and return what the seat has to do. It talks in at most `sweeps` sweeps.

    If it `moves` meetings, it also talks outside its own rounds, where whoever has just asked it is `NEXT`.
    """
    peers, takes_part = len(roles), observation[_PARTICIPANT] > 0
    sweep_at, has_mail, has_listener = slot_at(peers, slots), False, False
    for peer in range(peers):
        at, order = _GLOBALS + peer * _PER_PEER, sweep_at + 1 + peer * _PER_TURN_PEER
        role = NEXT if observation[order + _NEXT] else PREVIOUS if observation[order + _PREVIOUS] else OTHERS
        if takes_part:
            roles[peer] = role if observation[at] else NO_ROLE
        else:
            roles[peer] = NEXT if moves and observation[at + _MAIL] * observation[at + _ASKED_ME] else NO_ROLE
        has_mail |= observation[at + _MAIL] > 0 and (moves or observation[at] > 0)
        has_listener |= roles[peer] != NO_ROLE
    if not observation[_TALK]:
        return DECIDES if takes_part else IDLE
    if not has_listener or observation[sweep_at] * COUNT_SCALE >= sweeps:
        return IDLE
    is_content = False  # With no news, a follower is content with the confirmed slot, unless it has vacated another.
    for slot in range(0 if has_mail or observation[_LEADER] else slots):
        at = slot_at(peers, slot)
        if observation[at + _CONFIRMED]:
            is_content = is_bookable(observation, at) and not observation[at + _REFUSED]
        elif is_vacated(observation, at):
            return TALKS
    return IDLE if is_content else TALKS


def is_vacated(observation: Flat, at: int) -> bool:
    return bool(observation[at + _MEETING] * observation[at + _MOVE_FROM])


def is_bookable(observation: Flat, at: int) -> bool:
    return bool(observation[at + _CLEARABLE] > observation[at + _MOVE_TO] or is_vacated(observation, at))


def attends(observation: Flat, peers: int, slot: int, peer: int) -> bool:
    """Whether a peer attends the meeting in one of the seat's slots."""
    return bool(observation[slot_at(peers, slot) + _PER_SLOT + peer * _PER_PAIR + _ATTENDS])


def is_unasked_outsider(observation: Flat, peer: int) -> bool:
    at = _GLOBALS + peer * _PER_PEER
    return not observation[at] and not observation[at + _ASKED]


def is_worth_consulting(observation: Flat, peers: int, slot: int) -> bool:
    """Whether only its meeting keeps the participants from a slot, and an attendee has yet to be asked."""
    unasked = False
    for peer in range(peers):
        answer = observation[slot_at(peers, slot) + _PER_SLOT + peer * _PER_PAIR + _ANSWER]
        if attends(observation, peers, slot, peer):
            unasked |= is_unasked_outsider(observation, peer)
        elif observation[_GLOBALS + peer * _PER_PEER] and answer <= 0:
            return False
    return unasked


def best_target(observation: Flat, peers: int, slots: int, source: int) -> tuple[int, float]:
    """Of the slots that all attendees have offered for an earlier meeting, the cheapest and its cost. Or -1."""
    best, least, first, width = -1, _NO_WAY, _PER_SLOT, _PER_SLOT + peers * _PER_PAIR
    start, held = slot_at(peers, 0), slot_at(peers, source)
    while first < width and not observation[held + first + _ATTENDS]:
        first += _PER_PAIR
    for at in range(start, start + slots * width if first < width else start, width):
        if observation[at + first + _ANSWER] > 0 and observation[at + _CLEARABLE]:
            cost = observation[at + _COST]
            for pair in range(at + first, at + width, _PER_PAIR):
                if observation[pair - at + held + _ATTENDS]:
                    cost = max(cost, observation[pair + _ITS_COST]) if observation[pair + _ANSWER] > 0 else _NO_WAY
            if cost < least:
                best, least = (at - start) // width, cost
    return best, least


def write_inputs(observation: Flat, slots: int, moves: bool, roles: Flat, inputs: Flat) -> None:
    """Write the context and then each slot, into zeros. Several peers of one role are averaged."""
    peers, others, dearest, confirmed = len(roles), 0, _LEAST, -1
    may_move = moves and observation[_TALK] * observation[_PARTICIPANT] > 0
    starts = range(slot_at(peers, 0), slot_at(peers, slots), _PER_SLOT + peers * _PER_PAIR)
    for role in roles:
        others += role != NO_ROLE
    for slot, at in enumerate(starts):
        dearest = observation[at + _COST] if observation[at + _ERRAND] * observation[at + _COST] > dearest else dearest
        confirmed = slot if observation[at + _CONFIRMED] else confirmed
        may_move &= not observation[at + _MOVE_FROM]  # A turn carries out only one move.
    write_context(observation, slots, roles, others, inputs)
    inputs[ANY_CONFIRMED], inputs[DEAREST] = confirmed >= 0, dearest

    cheap, origin = max(0.0, dearest - 1.5 * _TENTH), max(0, confirmed)
    for slot, at in enumerate(starts):
        row = CONTEXT_INPUTS + slot * SLOT_INPUTS
        cost = observation[at + _COST] if observation[at + _CLEARABLE] > observation[at + _MOVE_TO] else _NO_WAY
        if may_move and observation[at + _MEETING]:
            cost = max(observation[at + _COST], best_target(observation, peers, slots, slot)[1])
            inputs[row + HAS_TARGET] = cost < _NO_WAY
            inputs[row + MOVABLE] = is_worth_consulting(observation, peers, slot)
        elif observation[at + _MEETING] and is_vacated(observation, at):
            cost, inputs[row + VACATED] = observation[at + _COST], 1.0
        write_cost(inputs, row + OWN_COST, cost, dearest, 1.0)
        inputs[row + (CLOSED if cost == _NO_WAY else ACCEPTED)], inputs[row + POSITION] = 1.0, 2 * slot / slots - 1
        inputs[row + AFTER_CONFIRMED] = 2 * ((slot - origin) % slots) / slots - 1
        inputs[row + UP_TO_CONFIRMED], inputs[row + ALWAYS] = slot <= confirmed, 1.0
        inputs[row + CHEAP_FOR_ALL] = cost <= cheap and observation[at + _TOTAL] <= cheap
    for peer in range(peers):
        if roles[peer] != NO_ROLE:
            write_answers(observation, slots, peer, roles, 1 / (others - 2) if roles[peer] == OTHERS else 1.0, inputs)
    for slot in range(0 if observation[_PARTICIPANT] else slots):
        at, row = slot_at(peers, slot), CONTEXT_INPUTS + slot * SLOT_INPUTS
        inputs[row + OUTSIDE], inputs[row + MOVABLE] = 1, observation[at + _CLEARABLE] > inputs[row + SLOT_ROLES + TOLD]
    if confirmed >= 0:
        row = CONTEXT_INPUTS + confirmed * SLOT_INPUTS
        inputs[row + (UNBOOKABLE if inputs[row + CLOSED] else CONFIRMED)] = 1
        inputs[STANDS] = is_bookable(observation, slot_at(peers, confirmed)) and not inputs[row + REFUSED]


def write_answers(observation: Flat, slots: int, peer: int, roles: Flat, share: float, inputs: Flat) -> None:
    """Write what a peer and the seat have said of each slot. If a meeting can make way, an attendee counts as yes."""
    peers, own = len(roles), SLOT_ROLES + roles[peer] * PER_SLOT_ROLE
    first, width = slot_at(peers, 0) + _PER_SLOT + peer * _PER_PAIR, _PER_SLOT + peers * _PER_PAIR
    latest = slot_at(peers, slots) + 1 + peers * _PER_TURN_PEER + peer * slots * _PER_TURN_PAIR
    for slot in range(slots):
        pair, row = first + slot * width, CONTEXT_INPUTS + slot * SLOT_INPUTS
        answer = 1.0 if observation[pair + _ATTENDS] and not inputs[row + CLOSED] else observation[pair + _ANSWER]
        if answer <= 0:
            inputs[row + ACCEPTED] = inputs[row + CHEAP_FOR_ALL] = 0.0
        if answer:
            inputs[row + own + (ITS_YES if answer > 0 else ITS_NO)] += share
            inputs[row + REFUSED] = answer < 0 or inputs[row + REFUSED] > 0
            write_cost(inputs, row + own + ITS_COST, observation[pair + _ITS_COST], inputs[DEAREST], share)
        if observation[pair + _PROPOSED_TO_ME] and not (answer and observation[_LEADER]):
            inputs[row + own + ITS_PROPOSAL] += share  # To a leader, a proposal adds nothing to an answer.
        if observation[latest + slot * _PER_TURN_PAIR]:
            inputs[row + own + ITS_LATEST] += share
        if observation[pair + _PROPOSED]:
            inputs[row + own + PROPOSED] += share
        if observation[pair + _TOLD]:
            inputs[row + own + TOLD] += share


def write_context(observation: Flat, slots: int, roles: Flat, others: int, inputs: Flat) -> None:
    sweep_at, rank = slot_at(len(roles), slots), 0
    sweep = int(observation[sweep_at] * COUNT_SCALE)
    inputs[min(sweep, SWEEPS - 1) if observation[_TALK] else SWEEPS] = 1
    for peer in range(len(roles)):
        if roles[peer] == NO_ROLE:
            continue
        at, order = _GLOBALS + peer * _PER_PEER, sweep_at + 1 + peer * _PER_TURN_PEER
        to, share = CONTEXT_ROLES + roles[peer] * PER_CONTEXT_ROLE, 1 / (others - 2) if roles[peer] == OTHERS else 1.0
        rank += observation[order + _BEFORE_ME] > 0 or not observation[_PARTICIPANT]
        inputs[to + ITS_MAIL] += share * observation[at + _MAIL]
        inputs[to + ITS_ASK] += share * observation[at + _ASKED_ME]
        inputs[to + ASKED] += share * observation[at + _ASKED]
        inputs[to + HEARD] += share * min(1.0, 2 * observation[order + _HEARD])
        inputs[to + SAID] += share * min(1.0, 2 * observation[order + _SAID])
        inputs[to + ITS_LEAD] += observation[at + _PEER_LEADS]
    inputs[PLACE + (0 if rank == 0 else 2 if rank == others else 1)] = 1
    inputs[LEADS], inputs[LATENESS] = observation[_LEADER], sweep / 8
    inputs[SIZE], inputs[SIZE + 1] = others < 2, others > 2


def write_cost(inputs: Flat, at: int, cost: float, dearest: float, share: float) -> None:
    """The ramps run from a thousandth of the dearest errand's cost to a tenth, and from there to all of it."""
    if cost > 0:
        low, high = (cost - dearest + 1 - _LEAST) / (1 - _LEAST - _TENTH), (cost - dearest + _TENTH) / _TENTH
        inputs[at] += share
        inputs[at + 1] += share if low > 1 else share * low if low > 0 else 0.0
        inputs[at + 2] += share if high > 1 else share * high if high > 0 else 0.0


def choose(logits: Flat, noise: Flat, roles: Flat, task: int, gates: Flat, said: Flat) -> int:
    """Write the gates and, for each role and slot, the statement, of which 0 is none. Return the slot that is picked.

    `logits` has the slots' outputs in a row. Each choice is the largest of logit plus `noise`: with zeros the
    likeliest, and with Gumbel noise a sample. `noise` is as long as `logits`, `said` and `gates` together.
    """
    slots, picked = len(said) // ROLES, 0
    width = len(logits) // slots
    for slot in range(slots):
        if logits[slot * width] + noise[slot * width] > logits[picked * width] + noise[picked * width]:
            picked = slot
    for gate in range(GATES):
        heard = task == TALKS and gate % ROLES in roles and (gate // ROLES != ASK // ROLES or gates[gate % ROLES])
        total = 0.0
        for at in range(GATES_AT + gate, len(logits) if heard else 0, width):
            total += logits[at]
        gates[gate] = heard and total / slots + noise[GATES_AT + gate] > noise[len(logits) + len(said) + gate]
    for index in range(len(said)):
        said[index] = 0
        if gates[SPEAK + index // slots]:
            row, best = index % slots * width, noise[len(logits) + index]
            for at in range(row + STATEMENTS_AT + index // slots, row + width, ROLES):
                if logits[at] + noise[at] > best:
                    said[index], best = (at - row - STATEMENTS_AT) // ROLES + 1, logits[at] + noise[at]
    return picked


def write_talk(
    observation: Flat, inputs: Flat, roles: Flat, gates: Flat, said: Flat, picked: int, options: Flat, action: Flat
) -> None:
    """Write a turn of talk into zeros. `options` has a `Say` and a `Claim` for each statement, in a row."""
    peers, slots = len(roles), len(said) // ROLES
    can_lie, row = len(action) > peers + peers * slots + 3, CONTEXT_INPUTS + picked * SLOT_INPUTS
    for peer in range(peers):
        role, start = roles[peer], peers + peer * slots
        if role == NO_ROLE:
            continue
        action[peer] = gates[ASK + role]
        for slot in range(slots if gates[SPEAK + role] else 0):
            option = 2 * said[role * slots + slot]
            action[start + slot] = options[option]
            if options[option] == _MOVE:  # An outsider offers the slot as a target. A participant consults, below.
                action[start + slot] = 0 if observation[_PARTICIPANT] else _SAYS_COST
            if can_lie:
                action[start + peers * slots + slot] = options[option + 1]
        about = row + SLOT_ROLES + role * PER_SLOT_ROLE
        knows = inputs[row + CONFIRMED] > 0 and max(inputs[about + ITS_LATEST], inputs[about + TOLD]) > 0.99
        knows &= not inputs[row + VACATED] or inputs[CONTEXT_ROLES + role * PER_CONTEXT_ROLE + ITS_MAIL] > 0
        if gates[CONFIRM + role] and not inputs[row + HAS_TARGET] and not knows:
            action[start + picked] = _CONFIRM
    for slot in range(slots if gates[SPEAK + NEXT] else 0):  # To consult attendees is to ask them for their costs.
        if options[2 * said[NEXT * slots + slot]] == _MOVE:
            for peer in range(peers):
                action[peer] |= attends(observation, peers, slot, peer) and is_unasked_outsider(observation, peer)
    if inputs[row + HAS_TARGET] and (gates[CONFIRM + NEXT] or gates[CONFIRM + PREVIOUS] or gates[CONFIRM + OTHERS]):
        action[len(action) - 1] = best_target(observation, peers, slots, picked)[0]  # The meeting must move first.
        for peer in range(peers):
            if attends(observation, peers, picked, peer):
                action[peers + peer * slots + picked] = _MOVE


def write_commit(observation: Flat, peers: int, slots: int, picked: int, action: Flat) -> None:
    """Schedule the picked slot, unless it is -1, and carry out a move that others have asked for."""
    action[len(action) - 3] = picked + 1
    for slot in range(slots):
        at = slot_at(peers, slot)
        if is_vacated(observation, at):
            action[len(action) - 2] = slot + 1
        elif observation[at + _MOVE_TO]:
            action[len(action) - 1] = slot
