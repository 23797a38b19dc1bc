"""Play the oracle's plan through the rules, which shows that it can be had at the cost claimed."""

from calbench_env.errors import InputError
from calbench_env.oracle import Solution
from calbench_env.rules.game import Game
from calbench_env.rules.player import Action, Phase, Reschedule, Schedule, Send, Turn
from calbench_env.rules.scenario import Errand, Meeting, Scenario


def play_plan(scenario: Scenario, solution: Solution) -> Game:
    """The finished game. Meetings that the solution leaves out are declined."""
    if solution.slots is None:
        raise InputError("the oracle ran out of time, so there is no plan to play")
    plan = dict(solution.slots)
    game = Game(scenario)
    while not game.over:
        if reason := game.play(_turn(game, plan)):
            raise RuntimeError(f"the oracle's plan breaks the rules: {reason}")
    return game


def _turn(game: Game, plan: dict[int, int]) -> Turn:
    record = game.rounds[-1]
    if record.meeting.id not in plan:
        return []
    if game.phase is not Phase.TALK:
        return _batch(game, plan)
    # Prior meetings all move in the first round that is played, so their attendees have to be called in.
    outsiders = [
        agent
        for agent in range(game.scenario.num_agents)
        if agent not in game.active and _meeting_moves(game, agent, plan)
    ]
    return [Send(outsiders)] if outsiders else []


def _meeting_moves(game: Game, agent: int, plan: dict[int, int]) -> list[Reschedule]:
    return [
        Reschedule(slot, plan[item.id])
        for slot, item in enumerate(game.calendars[agent])
        if isinstance(item, Meeting) and plan[item.id] != slot
    ]


def _batch(game: Game, plan: dict[int, int]) -> Turn:
    agent, scenario = game.agent, game.scenario
    calendar = game.calendars[agent]
    moves = _meeting_moves(game, agent, plan)
    batch: list[Action] = [*moves]
    wanted = [move.to_slot for move in moves]
    if game.phase is Phase.DECISION:
        wanted.append(plan[game.rounds[-1].meeting.id])
        batch.append(Schedule(wanted[-1]))

    # An errand lands where no meeting will ever be, so that it moves only once.
    meetings = [*scenario.meetings, *(meeting for meeting, _ in scenario.prior_meetings)]
    reserved = {plan.get(meeting.id) for meeting in meetings if agent in meeting.participants}
    landings = (slot for slot, item in enumerate(calendar) if slot not in reserved and not isinstance(item, Errand))
    return batch + [Reschedule(slot, next(landings)) for slot in wanted if isinstance(calendar[slot], Errand)]
