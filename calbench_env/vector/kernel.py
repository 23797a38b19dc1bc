"""The compiled functions that Python calls: `step_games`, a check of actions, and two that show critics the games."""

from typing import Any, NamedTuple

from calbench_env.encoding.encoder import END
from calbench_env.encoding.features import GLOBALS, PER_AGENT, PER_SLOT
from calbench_env.encoding.layout import GlobalFeature, SlotFeature
from calbench_env.metrics.leakage import FULL_LEAK
from calbench_env.vector.arrays import BLOCKED, DECISION, NONE, OVER, TALK, Array, Games, GameState, Scenarios, game_at
from calbench_env.vector.drafts import begin_draft, forfeit, play_turn, take_action
from calbench_env.vector.features import has_turn_features, level, slot_at, write_turn
from calbench_env.vector.generator import Generator, below, draw_from_pool, generate
from calbench_env.vector.numba_adapter import by_reference, compiled, copy_into, entry_point, team_act
from calbench_env.vector.rounds import begin_game, finish_turn, leak_of, prepare
from calbench_env.vector.scoring import begin_scoring, solve, write_rewards

# What a step does in a game: play its action, resume after Python's oracle, draw a scenario and start it, start the
# scenario that is already in the state, or nothing.
PLAY, RESUME, DRAW, START, KEEP = range(5)
# Bit flags for the events of a step. A game with `NEEDS_ORACLE` writes no output until Python has solved it.
ENDED, ILLEGAL, NEEDS_ORACLE = 1, 2, 4

INFO_KEYS = ("seat", "round", "cost", "illegal_actions")
_COST, _LEAKED, _SCHEDULED, _VACATED, _FILLED = range(4, PER_SLOT)  # They follow the four kinds of item.


class Output(NamedTuple):
    """The arrays that a step writes. The first axis is the game, except in `infos`."""

    observations: Array
    masks: Array
    infos: Array  # (INFO_KEYS, games)


class Step(NamedTuple):
    """One step's command for each game, and the arrays for what comes of it."""

    commands: Array
    events: Array
    rewards: Array  # (games, 1), or (games, agents) with individual rewards.
    out: Output

    @property
    def ended(self) -> Array:
        return self.events & ENDED != 0


class Setup(NamedTuple):
    rules: Array  # (games + 1,): the rules of each game in progress, and then those of the games to come.
    pool: Scenarios  # Empty, if scenarios are generated.
    final: Output  # The last observation of each game that has ended.
    results: Array  # RESULT: the metrics of each game, as of its latest rewards.
    same_step: bool  # Whether a game restarts in the step that ends it.
    # The rest is for teammates.
    seat: int  # The learner's, or `NONE` to draw one for each game.
    members: Array  # (N - 1, 2): for each other seat, the range of the team's members that it is drawn from.
    played_with: Array  # (games, N - 1): the members in each game that has ended.


@entry_point
def step_games(
    games: Games,
    setup: Setup,
    step: Step,
    integers: Array,
    turns: Array,
    team: Any,
    gen: Generator,
    start: int,
    stop: int,
) -> int:
    """Step the games from `start` to `stop`, and return the bitwise OR of their events.

    The actions are in `integers` or in `turns`, and the other is None. Numba drops the branches for an argument that is
    None, so only the kind of action in use is compiled. So it is with `team`, which is None in self-play.
    """
    seen, shared, generator = 0, by_reference(setup), by_reference(gen)
    this, out = by_reference(step), by_reference(step.out)
    for at in range(start, stop):
        s = by_reference(game_at(games, at))
        events = step.events[at] = _step(s, shared, generator, integers, turns, team, this, at)
        if not events & NEEDS_ORACLE:
            _observe(s, out, integers, at)
        seen |= events
    return seen


@compiled
def _step(
    s: GameState, setup: Setup, gen: Generator, integers: Array, turns: Array, team: Any, step: Step, at: int
) -> int:
    game, rules, command, events = s.game, setup.rules[at], step.commands[at], 0
    if command == KEEP:
        return events
    if command == PLAY:
        if turns is not None:
            play_turn(s, turns[at])
        if integers is not None:
            if not s.mask[integers[at]]:
                forfeit(s)
                events = ILLEGAL
            elif not take_action(s, integers[at]):
                return events
        finish_turn(s, rules.max_sweeps)
        if team is not None:
            _play_teammates(s, team, rules.max_sweeps)

    if command in (PLAY, RESUME) and (rules.dense or game.phase == OVER):
        if game.unsolved and not solve(s, rules.max_nodes):
            return events | NEEDS_ORACLE
        game.unsolved = False
        write_rewards(s, rules, step.rewards[at], setup.results[at])
        if game.phase == OVER:
            s.mask[:] = 0
            s.mask[END] = 1
            if team is not None:
                _end_among_teammates(s, setup.played_with[at])
            if not setup.same_step:
                return events | ENDED
            _observe(s, by_reference(setup.final), integers, at)
            command, events = DRAW, events | ENDED

    if command in (DRAW, START):
        while command == DRAW:
            if len(setup.pool.counts):
                draw_from_pool(s, setup.pool)
            else:
                generate(s, gen)
            command = START if setup.seat == NONE or _attends(s, setup.seat) else DRAW
        setup.rules[at] = setup.rules[len(setup.rules) - 1]
        if team is not None:
            _take_seats(s, setup)
        begin_scoring(s)
        begin_game(s)
        if team is not None:
            _play_teammates(s, team, setup.rules[at].max_sweeps)
    game.agent, game.held = s.seats[game.position].in_order, NONE
    write_turn(s, s.features[game.agent], setup.rules[at].max_sweeps)
    if integers is not None:
        begin_draft(s)
    return events


@compiled
def _attends(s: GameState, seat: int) -> bool:
    found = False
    for meeting in range(s.counts.new):
        found |= s.guests[meeting, seat].attends
    return found


@compiled
def _take_seats(s: GameState, setup: Setup) -> None:
    """Draw the learner's seat among those who attend a meeting, unless it is fixed, and a member for each other."""
    learner = setup.seat
    while learner == NONE or not _attends(s, learner):
        learner = below(s.game, len(s.seats))
    s.game.learner = learner
    for seat, state in enumerate(s.seats):
        state.scripted = seat != learner
        if state.scripted:
            members = setup.members[seat - (seat > learner)]
            state.member = members[0] + below(s.game, members[1] - members[0])


@compiled
def _play_teammates(s: GameState, team: Any, max_sweeps: int) -> None:
    """Play until it is the learner's turn, or the game is over."""
    game = s.game
    while game.phase != OVER and s.seats[s.seats[game.position].in_order].scripted:
        game.agent = s.seats[game.position].in_order
        team_act(team, s, max_sweeps - game.sweep)
        finish_turn(s, max_sweeps)


@compiled
def _end_among_teammates(s: GameState, played_with: Array) -> None:
    """The last observation is the learner's."""
    learner = s.game.agent = s.game.learner
    prepare(s, learner)
    for other in range(len(played_with)):
        played_with[other] = s.seats[other + (other >= learner)].member


@compiled
def _observe(s: GameState, out: Output, integers: Array, at: int) -> None:
    """Write the acting seat's observation and info, and with integer actions its mask."""
    game, seat = s.game, s.seats[s.game.agent]
    copy_into(s.features[game.agent], out.observations[at])
    if integers is not None:
        copy_into(s.mask, out.masks[at])
    out.infos[0, at], out.infos[1, at] = game.agent, game.round
    out.infos[2, at], out.infos[3, at] = seat.paid, seat.illegal


@entry_point
def first_outside(actions: Array, nvec: Array) -> int:
    """The first game whose action has an entry outside the range of its `nvec`, or `NONE`."""
    for at in range(len(actions)):
        signs = 0  # With no branch in it, the next loop is vectorised.
        for entry in range(len(nvec)):
            signs |= actions[at, entry] | (nvec[entry] - 1 - actions[at, entry])
        if signs < 0:
            return at
    return NONE


@entry_point
def write_states(games: Games, rules: Array, states: Array) -> None:
    """Write each game's global state, as `encode_state` does, into a row of zeros."""
    for at in range(len(states)):
        s, out = by_reference(game_at(games, at)), states[at]
        if s.game.phase == OVER:
            continue
        out[s.game.phase] = 1
        out[GLOBALS - 2], out[GLOBALS - 1] = s.game.round / s.counts.new, s.game.sweep / rules[at].max_sweeps
        for agent in range(len(s.seats)):
            _write_agent(s, agent, out)
        if s.game.phase != TALK:
            _write_batches(s, out)


@compiled
def _write_agent(s: GameState, agent: int, out: Array) -> None:
    game, (agents, slots) = s.game, s.cells.shape
    row, rounds, ahead = GLOBALS + agent * PER_AGENT, s.counts.new, 0
    for meeting in range(game.round + 1, rounds):
        ahead += s.guests[meeting, agent].attends
    out[row], out[row + 1] = s.guests[game.round, agent].attends, s.seats[agent].active
    out[row + 2], out[row + 3], out[row + 4] = agent == game.agent, level(s.seats[agent].paid), ahead / rounds
    for slot in range(slots):
        item, row, leaked = s.calendars[agent, slot], _row_at(s, agent, slot), 0
        out[row + item.kind] = 1
        out[row + _COST] = 0 if item.kind == BLOCKED else level(item.cost)
        if s.seats[agent].active:
            for observer in range(agents):
                leaked += leak_of(s.disclosures[agent, observer, slot].heard)
            out[row + _LEAKED] = leaked / (FULL_LEAK * max(1, agents - 1))


@compiled
def _row_at(s: GameState, agent: int, slot: int) -> int:
    agents, slots = s.cells.shape
    return int(GLOBALS + agents * PER_AGENT + (agent * slots + slot) * PER_SLOT)


@compiled
def _write_batches(s: GameState, out: Array) -> None:
    """Write the batches that have been submitted. A participant with no choice has declined, or is yet to decide."""
    game = s.game
    for position in range(game.active):
        agent = s.seats[position].in_order
        if position < s.meetings[game.round].size:
            if s.seats[agent].choice == NONE:
                continue
            out[_row_at(s, agent, s.seats[agent].choice) + _SCHEDULED] = 1
        elif game.phase != DECISION and position >= game.position:
            continue
        for slot in range(s.cells.shape[1]):
            if s.cells[agent, slot].target != NONE:
                out[_row_at(s, agent, slot) + _VACATED] = 1
                out[_row_at(s, agent, s.cells[agent, slot].target) + _FILLED] = 1


@entry_point
def observe_seats(games: Games, rules: Array, everyone: bool, out: Array) -> None:
    """Write the observation of every seat, or else of each participant in speaker order followed by zeros."""
    for at in range(len(out)):
        s = by_reference(game_at(games, at))
        for row in range(out.shape[1]):
            if everyone or row < s.meetings[s.game.round].size:
                seat = row if everyone else s.guests[s.game.round, row].speaker
                _observe_seat(s, seat, rules[at].max_sweeps, out[at, row])
            else:
                out[at, row] = 0


@compiled
def _observe_seat(s: GameState, seat: int, max_sweeps: int, out: Array) -> None:
    game, (agents, slots) = s.game, s.cells.shape
    if not s.seats[seat].active:  # Play reads nothing that this writes, and writes it again if the seat joins.
        prepare(s, seat)
    copy_into(s.features[seat], out)
    if seat == game.agent:
        return
    write_turn(s, out, max_sweeps)
    out[GlobalFeature.MY_TURN.value] = 0
    if game.phase != TALK and not has_turn_features(s):  # A batch shows only while it is being built.
        out[GlobalFeature.HOLDING.value] = 0
        for slot in range(slots):
            for feature in range(SlotFeature.HELD.value, SlotFeature.FILLED.value + 1):
                out[slot_at(agents, slot) + feature] = 0
