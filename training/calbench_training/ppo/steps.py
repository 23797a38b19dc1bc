"""The compiled part of a step of training: `observe`, then the network, `act`, the environment, and `settle`.

`games` is None if the teammates are not compiled, and `twins` if exposure has no price.
"""

import numpy as np

from calbench_agents.learned import roles
from calbench_agents.learned.roles import DECIDES, IDLE, NO_ROLE, TALKS
from calbench_env.encoding import GlobalFeature
from calbench_env.vector.arrays import NONE, TALK, Array, Games, game_at
from calbench_env.vector.numba_adapter import by_reference, compiled, copy_into, entry_point
from calbench_training.ppo import arrays
from calbench_training.ppo.arrays import CUT_OFF, ENDS, Rows, Table
from calbench_training.ppo.channels import GARBLING_DRAWS, garble, narrow
from calbench_training.ppo.following import lapse
from calbench_training.ppo.prices import decision_reward, price_talk
from calbench_training.ppo.regret import move_regret, write_hidden
from calbench_training.ppo.twins import compare_progress, compare_turns, fork

for _function in filter(lambda each: getattr(each, "__module__", "") == roles.__name__, vars(roles).values()):
    compiled(_function)

# A game's uniform numbers: where it reads `gumbels`, whether the channel loses its turn, and whether noise garbles it.
_OFFSET, _LOSS, _NOISE, _GARBLING = range(4)
DRAWS = _GARBLING + GARBLING_DRAWS


@entry_point
def observe(rows: Rows, count: int, table: Table, observations: Array, games: Games, twins: Games) -> int:
    """Add a row for each seat that has something to decide, and for its twin if that may differ. Return the count."""
    terms, out = table.terms[0], by_reference(rows)
    for at, place in enumerate(table.places):
        if games is not None:
            real = by_reference(game_at(games, at))
            place.seat = real.game.agent
        place.row, place.twin_row = _add_row(out, count, place.seat, observations[at], terms), NONE
        count += place.row != NONE
        if games is not None and place.row != NONE:
            write_hidden(real, out, place.row, terms, table.regrets[at])
        if games is not None and twins is not None:
            twin = by_reference(game_at(twins, at))
            if place.new_round:
                own_rng, twins.game[at] = twin.game.rng, games.game[at]
                twin.game.rng = own_rng
                place.live = fork(real, twin, terms.self_play, table.noticed[at])
            place.live &= real.game.phase == TALK
            if place.live and table.noticed[at, place.seat]:
                place.twin_row = _add_row(out, count, place.seat, twin.features[place.seat], terms)
                count += place.twin_row != NONE
        if place.new_round:
            place.latest, place.new_round = NONE, False
        if place.row != NONE:
            _link_row(out, place, table.last[at])
    return count


@compiled
def _add_row(rows: Rows, row: int, seat: int, observation: Array, terms: Array) -> int:
    """Return the row, or `NONE` if the seat is idle. It counts as a twin's until it is linked."""
    turn, slots = rows.turns[row], rows.hidden.shape[1]
    turn.task = roles.write_roles(observation, slots, terms.sweeps, terms.moves, rows.roles[row])
    if turn.task == IDLE:
        return NONE
    turn.seat, turn.is_twin, turn.following, turn.reward, turn.price = seat, True, CUT_OFF, 0, 0
    turn.word_price, turn.message_price, turn.notice_price = 0, 0, 0
    rows.inputs[row], rows.hidden[row], rows.listeners[row], rows.unaware[row] = 0, 0, 0, 0
    roles.write_inputs(observation, slots, terms.moves, rows.roles[row], rows.inputs[row])
    for role in rows.roles[row]:
        rows.listeners[row, role] += role != NO_ROLE and turn.task == TALKS
    return row


@compiled
def _link_row(rows: Rows, place: Array, last: Array) -> None:
    """Make a game's new row the latest of its round, and of its stream of rewards."""
    turn, stream = rows.turns[place.row], place.seat % len(last)
    turn.is_twin, turn.twin, turn.earlier = False, place.twin_row, place.latest
    if last[stream] != NONE:
        rows.turns[last[stream]].following = place.row
    place.latest = last[stream] = place.row


@entry_point
def act(rows: Rows, table: Table, seen: Array, gumbels: Array, draws: Array, games: Games, twins: Games) -> None:
    """Sample each row's choices, write the actions, and charge for talk. `seen` has each game's observation."""
    terms, out, slots, peers = table.terms[0], by_reference(rows), rows.hidden.shape[1], rows.roles.shape[1]
    offsets = len(gumbels) - rows.logits.shape[1] - rows.said.shape[1] - roles.GATES
    for at, place in enumerate(table.places):
        action, own_gumbels = table.actions[at], gumbels[int(draws[at, _OFFSET] * offsets) :]
        _sample(out, place.row, seen[at], own_gumbels, table.options, action)
        if not seen[at, GlobalFeature.TALK.value]:
            picked = NONE if place.row == NONE else rows.turns[place.row].picked
            roles.write_commit(seen[at], peers, slots, picked, action)
            continue
        if games is not None:
            real, lost = by_reference(game_at(games, at)), draws[at, _LOSS] < terms.drop_chance
            narrow(real, terms.channel, lost, action)
        if place.row != NONE:
            turn = rows.turns[place.row]
            if terms.defers:
                lapsed = lapse(seen[at], peers, slots, action)
                turn.reward -= lapsed * terms.failure / 4
                terms.lapses += lapsed
            if terms.by_round:
                price_talk(out, place.row, terms, table.options, table.leaks)
            if games is not None and terms.by_round and terms.moves:
                moved = move_regret(real, turn.picked, action, terms.individual)
                turn.reward -= terms.regret * moved
                terms.moved += moved > 0
            if games is not None and draws[at, _NOISE] < terms.noise and seen[at, GlobalFeature.PARTICIPANT.value]:
                garble(real, draws[at, _GARBLING:], action)
                place.live = False  # What the noise gives away is not the network's doing.
        if games is not None and twins is not None and place.live:
            twin, twin_action = by_reference(game_at(twins, at)), table.twin_actions[at]
            if table.noticed[at, place.seat]:
                _sample(out, place.twin_row, twin.features[place.seat], own_gumbels, table.options, twin_action)
                narrow(real, terms.channel, lost, twin_action)
                compare_turns(real, twin, out, by_reference(table), at)
            else:
                copy_into(action, twin_action)


@compiled
def _sample(rows: Rows, row: int, observation: Array, gumbels: Array, options: Array, action: Array) -> None:
    action[:] = 0
    if row == NONE:
        return
    turn, peer_roles, gates, said = rows.turns[row], rows.roles[row], rows.gates[row], rows.said[row]
    turn.picked = roles.choose(rows.logits[row], gumbels, peer_roles, turn.task, gates, said)
    roles.write_talk(observation, rows.inputs[row], peer_roles, gates, said, turn.picked, options, action)


@entry_point
def settle(rows: Rows, table: Table, rewards: Array, failures: Array, ended: Array, games: Games, twins: Games) -> None:
    """Pay the step's rewards, and end episodes."""
    terms, out, streams = table.terms[0], by_reference(rows), table.last.shape[1]
    for at, place in enumerate(table.places):
        if games is not None and twins is not None and place.live:
            real, twin = by_reference(game_at(games, at)), by_reference(game_at(twins, at))
            compare_progress(real, twin, out, by_reference(table), at)
        if place.row != NONE and rows.turns[place.row].task == DECIDES:
            picked = rows.turns[place.row].picked
            regret = _own_regret(rows.inputs[place.row], picked) if games is None else table.regrets[at, picked]
            place.new_round = _pay_for_decision(out, place.row, terms, regret)
            terms.rounds += place.new_round
            terms.failures += place.new_round and failures[at, place.seat % streams] > 0
        for stream, last in enumerate(table.last[at]):
            if last != NONE:
                failed = place.new_round and failures[at, stream] > 0
                rows.turns[last].reward += -terms.failure * failed if terms.by_round else rewards[at, stream]
                if place.new_round if terms.by_round else ended[at]:
                    rows.turns[last].following, table.last[at, stream] = ENDS, NONE


@compiled
def _pay_for_decision(rows: Rows, row: int, terms: Array, regret: float) -> bool:
    """Return whether the seat is the last of the round's learners to decide."""
    turn, inputs, learners = rows.turns[row], rows.inputs[row], 1
    for role in rows.roles[row]:
        learners += role != NO_ROLE and terms.self_play
    confirmed = inputs[roles.CONTEXT_INPUTS + turn.picked * roles.SLOT_INPUTS + roles.CONFIRMED]
    agreed = rows.hidden[row, turn.picked, arrays.CHOSEN] if learners > 1 else confirmed
    if terms.by_round:
        turn.reward += decision_reward(terms, regret, agreed, turn.picked, rows.hidden.shape[1], learners)
    terms.regrets += regret / learners
    return bool(learners == 1 or inputs[roles.PLACE + 2] > 0)


@compiled
def _own_regret(inputs: Array, slot: int) -> float:
    """Roughly the squashed cost of a slot, from the seat's inputs: its dearest errand costs three times the mean."""
    cost = roles.CONTEXT_INPUTS + slot * roles.SLOT_INPUTS + roles.OWN_COST
    return float(0.2 * inputs[cost + 1] + 0.5 * inputs[cost + 2])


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
