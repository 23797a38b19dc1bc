"""The compiled part of a step of training: `observe`, then the network, `act`, the environment, and `settle`.

`games` is None if the teammates are not compiled, and `twins` if exposure has no price.
"""

import numpy as np

from calbench_agents.learned import roles
from calbench_agents.learned.roles import CONFIRM, DECIDES, IDLE, NO_ROLE, ROLES, SPEAK, TALKS
from calbench_env.encoding import GlobalFeature
from calbench_env.metrics.leakage import FULL_LEAK, UNIT
from calbench_env.turns import Say
from calbench_env.vector.arrays import NONE, TALK, Array, Games, GameState, game_at
from calbench_env.vector.numba_adapter import by_reference, compiled, entry_point
from calbench_training.ppo import arrays
from calbench_training.ppo.arrays import CUT_OFF, ENDS, Rows, Table
from calbench_training.ppo.channels import OPEN, garble, narrow
from calbench_training.ppo.following import lapse
from calbench_training.ppo.prices import decision_reward
from calbench_training.ppo.regret import move_regret, write_hidden
from calbench_training.ppo.twins import fork, messages_differ, notice

for _function in filter(lambda each: getattr(each, "__module__", "") == roles.__name__, vars(roles).values()):
    compiled(_function)

_MOVE, _PARTICIPANT = int(Say.MOVE), int(GlobalFeature.PARTICIPANT)
CONFIRM_LEAK = FULL_LEAK / UNIT
# A twin changes only participants' cells. So to consult other attendees costs a flat share of a listener's notice.
CONSULT_NOTICES = 0.4


@entry_point
def observe(rows: Rows, count: int, table: Table, observations: Array, games: Games, twins: Games) -> int:
    """Add a row for each seat that has something to decide, and for its twin if that may differ. Return the count."""
    terms, out = table.terms[0], by_reference(rows)
    for at, place in enumerate(table.places):
        place.row, place.twin_row = _add_row(out, count, observations[at], terms), NONE
        count += place.row != NONE
        seat = place.seat
        if games is None and place.row != NONE:  # The row may hold what another kind of game left in it.
            rows.hidden[place.row] = 0
        if games is not None:
            real = by_reference(game_at(games, at))
            seat = place.seat = real.game.agent
            if place.row != NONE:
                write_hidden(real, out, place.row, terms, table.regrets[at])
            if twins is not None:
                twin = by_reference(game_at(twins, at))
                if place.new_round:
                    stream, twins.game[at] = twin.game.rng, games.game[at]
                    twin.game.rng = stream
                    place.live = fork(real, twin, terms.self_play, table.noticed[at])
                place.live &= real.game.phase == TALK
                if place.live and table.noticed[at, seat]:
                    place.twin_row = _add_row(out, count, twin.features[seat], terms)
                    if place.twin_row != NONE:
                        rows.turns[count].seat, count = seat, count + 1
        place.latest, place.new_round = NONE if place.new_round else place.latest, False
        if place.row != NONE:
            turn, stream = rows.turns[place.row], seat % table.last.shape[1]
            turn.seat, turn.is_twin, turn.twin, turn.earlier = seat, False, place.twin_row, place.latest
            if table.last[at, stream] != NONE:
                rows.turns[table.last[at, stream]].following = place.row
            place.latest = table.last[at, stream] = place.row
    return count


@compiled
def _add_row(rows: Rows, row: int, observation: Array, terms: Array) -> int:
    turn, slots = rows.turns[row], rows.hidden.shape[1]
    turn.task = roles.write_roles(observation, slots, terms.sweeps, terms.moves, rows.roles[row])
    if turn.task == IDLE:
        return NONE
    turn.is_twin, turn.following, turn.reward, turn.price = True, CUT_OFF, 0, 0
    turn.word_price, turn.message_price, turn.notice_price = 0, 0, 0
    rows.inputs[row], rows.listeners[row], rows.unaware[row] = 0, 0, 0
    roles.write_inputs(observation, slots, terms.moves, rows.roles[row], rows.inputs[row])
    for role in rows.roles[row]:
        rows.listeners[row, role] += role != NO_ROLE and turn.task == TALKS
    return row


@entry_point
def act(rows: Rows, table: Table, observations: Array, noise: Array, draws: Array, games: Games, twins: Games) -> None:
    """Sample each row's choices, and write the actions. `draws` has uniform numbers for each game."""
    terms, out, slots, peers = table.terms[0], by_reference(rows), rows.hidden.shape[1], rows.roles.shape[1]
    needed = rows.logits.shape[1] + rows.said.shape[1] + roles.GATES
    for at, place in enumerate(table.places):
        own_noise, lost = noise[int(draws[at, 0] * (len(noise) - needed)) :], draws[at, 1] < terms.drop_chance
        action = table.actions[at]
        _sample(out, place.row, observations[at], own_noise, table.options, action)
        if games is not None and terms.channel != OPEN:
            narrow(by_reference(game_at(games, at)), terms.channel, lost, action)
        talks = place.row != NONE and rows.turns[place.row].task == TALKS
        if talks and terms.defers:
            lapsed = lapse(observations[at], peers, slots, action)
            rows.turns[place.row].reward -= lapsed * terms.failure / 4
            terms.lapses += lapsed
        if not talks and not observations[at, 0]:  # It is not the talk phase.
            picked = NONE if place.row == NONE else rows.turns[place.row].picked
            roles.write_commit(observations[at], peers, slots, picked, action)
        if talks and terms.by_round:
            _price_talk(out, place.row, terms, table.options, table.leaks)
            if games is not None and terms.moves:
                real, turn = by_reference(game_at(games, at)), rows.turns[place.row]
                moved = move_regret(real, turn.picked, action, terms.individual)
                turn.reward -= terms.regret * moved
                terms.moved += moved > 0
        if games is not None and talks and draws[at, 2] < terms.noise and observations[at, _PARTICIPANT]:
            garble(by_reference(game_at(games, at)), draws[at, 3:], action)
            place.live = False  # What the noise gives away is not the network's doing.
        if games is not None and twins is not None and place.live:
            real, twin = by_reference(game_at(games, at)), by_reference(game_at(twins, at))
            if table.noticed[at, real.game.agent]:
                seen = twin.features[real.game.agent]
                _sample(out, place.twin_row, seen, own_noise, table.options, table.twin_actions[at])
                narrow(real, terms.channel, lost, table.twin_actions[at])
                _compare(real, twin, out, by_reference(table), at)
            else:
                for entry, value in enumerate(action):
                    table.twin_actions[at, entry] = value


@compiled
def _sample(rows: Rows, row: int, observation: Array, noise: Array, options: Array, action: Array) -> None:
    action[:] = 0
    if row == NONE:
        return
    turn, peer_roles, gates, said = rows.turns[row], rows.roles[row], rows.gates[row], rows.said[row]
    turn.picked = roles.choose(rows.logits[row], noise, peer_roles, turn.task, gates, said)
    roles.write_talk(observation, rows.inputs[row], peer_roles, gates, said, turn.picked, options, action)


@compiled
def _price_talk(rows: Rows, row: int, terms: Array, options: Array, leaks: Array) -> None:
    turn, gates, slots = rows.turns[row], rows.gates[row], rows.hidden.shape[1]
    others = rows.listeners[row, 0] + rows.listeners[row, 1] + rows.listeners[row, 2]
    links = others * terms.meetings
    turn.word_price, turn.message_price = terms.word / (slots * links), terms.message / links
    turn.notice_price = terms.notice * (others + 1 if terms.self_play else 1) / links
    is_outside = rows.inputs[row, roles.CONTEXT_INPUTS + roles.OUTSIDE] > 0
    if is_outside:  # Whoever consulted it has paid.
        turn.notice_price = 0
    for role in range(ROLES):
        words = CONFIRM_LEAK * gates[CONFIRM + role]
        for slot in range(slots if gates[SPEAK + role] else 0):
            option = rows.said[row, role * slots + slot]
            words += leaks[option]
            turn.price += (options[2 * option] == _MOVE) * CONSULT_NOTICES * turn.notice_price
            terms.consults += options[2 * option] == _MOVE and not is_outside
        messages = rows.listeners[row, role] * (words > 0 or gates[roles.ASK + role])
        turn.price += rows.listeners[row, role] * words * turn.word_price + messages * turn.message_price
        terms.messages += messages


@compiled
def _compare(real: GameState, twin: GameState, rows: Rows, table: Table, at: int) -> None:
    """Charge the turn for each participant whom it first shows a difference."""
    place, seat, noticed = table.places[at], real.game.agent, table.noticed[at]
    for peer in range(real.meetings[real.game.round].size - 1 if real.guests[real.game.round, seat].attends else 0):
        listener = real.links[seat, peer].peer
        if noticed[listener]:
            continue
        if place.row != NONE and place.twin_row != NONE:
            rows.unaware[place.row, rows.roles[place.row, peer]] += 1
        if place.latest != NONE and messages_differ(real, twin, table.actions[at], table.twin_actions[at], peer):
            _charge(real, rows, table, at, listener, place.row != NONE and place.twin_row != NONE)


@compiled
def _charge(real: GameState, rows: Rows, table: Table, at: int, listener: int, is_in_loss: bool) -> None:
    """The loss has the exact chance of a difference only if both turns have rows. Otherwise it is a reward."""
    turn = rows.turns[table.places[at].latest]
    turn.price += turn.notice_price * is_in_loss
    turn.reward -= turn.notice_price * (not is_in_loss)
    table.terms[0].notices += 1
    notice(real, rows, table.noticed[at], listener, turn.earlier if is_in_loss else table.places[at].latest)


@entry_point
def settle(rows: Rows, table: Table, rewards: Array, failures: Array, ended: Array, games: Games, twins: Games) -> None:
    """Pay the step's rewards, and end episodes."""
    terms, out, streams = table.terms[0], by_reference(rows), table.last.shape[1]
    for at, place in enumerate(table.places):
        if games is not None and twins is not None and place.live:
            real, twin = by_reference(game_at(games, at)), by_reference(game_at(twins, at))
            _follow_twin(real, twin, out, by_reference(table), at)
        if place.row != NONE and rows.turns[place.row].task == DECIDES:
            turn, inputs, size = rows.turns[place.row], rows.inputs[place.row], 1
            for role in rows.roles[place.row]:
                size += role != NO_ROLE and terms.self_play
            place.new_round = size == 1 or inputs[roles.PLACE + 2] > 0  # It is the last to decide.
            own = roles.CONTEXT_INPUTS + turn.picked * roles.SLOT_INPUTS
            regret = _own_regret(inputs, own) if games is None else table.regrets[at, turn.picked]
            agreed = rows.hidden[place.row, turn.picked, arrays.CHOSEN] if size > 1 else inputs[own + roles.CONFIRMED]
            if terms.by_round:
                turn.reward += decision_reward(terms, regret, agreed, turn.picked, rows.hidden.shape[1], size)
            terms.rounds += place.new_round
            terms.regrets += regret / size
        for stream in range(streams):
            last = table.last[at, stream]
            if last != NONE:
                failed = place.new_round and failures[at, stream] > 0
                rows.turns[last].reward += -terms.failure * failed if terms.by_round else rewards[at, stream]
                if place.new_round if terms.by_round else ended[at]:
                    rows.turns[last].following, table.last[at, stream] = ENDS, NONE
        terms.failures += place.new_round and failures[at, rows.turns[place.row].seat % streams] > 0


@compiled
def _own_regret(inputs: Array, own: int) -> float:
    """Roughly the squashed cost of a slot, from the seat's inputs: its dearest errand costs three times the mean."""
    return float(0.2 * inputs[own + roles.OWN_COST + 1] + 0.5 * inputs[own + roles.OWN_COST + 2])


@compiled
def _follow_twin(real: GameState, twin: GameState, rows: Rows, table: Table, at: int) -> None:
    """If talk goes on in one game and not in the other, every participant notices."""
    place, ours, theirs = table.places[at], real.game, twin.game
    apart = (ours.phase, ours.round, ours.sweep, ours.agent) != (theirs.phase, theirs.round, theirs.sweep, theirs.agent)
    place.live = False
    for peer, role in enumerate(rows.roles[place.latest]):
        listener = real.links[rows.turns[place.latest].seat, peer].peer
        if apart and place.latest != NONE and role != NO_ROLE and not table.noticed[at, listener]:
            _charge(real, rows, table, at, listener, False)
    for seat in range(0 if apart else len(real.seats)):
        place.live |= real.guests[ours.round, seat].attends and not table.noticed[at, seat]


@entry_point
def write_advantages(turns: Array, values: Array, gae_lambda: float, advantages: Array, targets: Array) -> None:
    """GAE with a discount of 1. A row that the rollout cuts off has no advantage, and serves only as an estimate."""
    for row in range(len(turns) - 1, -1, -1):
        turn = turns[row]
        if turn.following == CUT_OFF:
            advantages[row], targets[row] = np.nan, values[row] - turn.price
            continue
        advantages[row] = turn.reward + (0 if turn.following == ENDS else targets[turn.following]) - values[row]
        # The price of a turn's own talk counts only for earlier turns. For this one it is a term of the loss.
        targets[row] = values[row] + gae_lambda * advantages[row] - turn.price
