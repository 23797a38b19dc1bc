"""Exposure straight from its definition: every replay is a whole game of fresh policies."""

import random
from dataclasses import replace
from functools import partial
from math import log2

from calbench_env import Errand, Meeting
from calbench_env.exposure.measure import prior_of
from calbench_env.rules.game import Game, play_to_end
from calbench_env.scenarios.generator import GeneratorSettings, draw_scenario


def drawn_task(seed, num_agents=4):
    """A small task, with prior meetings, blocked errands, full calendars and speaker orders for some seeds."""
    rng = random.Random(seed)
    size = {"num_agents": num_agents, "num_slots": 5, "num_meetings": 3, "meeting_size": (2, 3)}
    contents = {"costs": (1, 20), "density_choices": (0.4, 0.6, 1.0), "prior_meetings": seed % 3}
    task = draw_scenario(GeneratorSettings(**size, **contents), rng)
    if seed % 2:
        task = _with(task, 1, next(slot for slot, item in enumerate(task.calendars[1]) if item is None), "blocked")
    if seed % 5:
        return task
    meetings = [replace(each, speaker_order=each.participants[::-1]) for each in task.meetings]
    return replace(task, meetings=tuple(meetings))


def seeded(make, task):
    """For each seat, a function that makes a policy and resets it with the seat's own seed."""

    def fresh(seat):
        (policy := make()).reset(seat)
        return policy

    return [partial(fresh, seat) for seat in range(task.num_agents)]


def played(task, makers, rules=None):
    play_to_end(game := Game(task, rules), [make() for make in makers])
    return game


def sights(task, makers, rules=None):
    """What each agent sees in each round, and the round in which a policy raised, if one did."""
    game, policies = Game(task, rules), [make() for make in makers]
    seen = [[[] for _ in task.meetings] for _ in makers]
    while not game.over:
        view = game.view(game.agent)
        seen[view.agent][view.round].append(view)
        try:
            game.play(policies[view.agent].act(view))
        except Exception:
            return seen, view.round
    for agent, own in enumerate(seen):
        own[-1].append((game.calendars[agent], game.view(agent).results))
    return seen, None


def plain_exposure(task, makers, rules=None):
    """The bits by (round, agent, observer, slot). The task has no labels, and at most four costs."""
    prior, (real, _), bits = prior_of(task), sights(task, makers, rules), {}
    for seat, calendar in enumerate(task.calendars):
        for slot, item in enumerate(calendar):
            if isinstance(item, Meeting):
                continue
            own = "free" if item is None else "blocked" if item.blocked else item.cost
            replays = {x: sights(_with(task, seat, slot, x), makers, rules) for x in prior if x != own}
            for observer in set(range(task.num_agents)) - {seat}:
                before = 0
                for end in range(1, len(task.meetings) + 1):
                    ruled_out = sum(
                        prior[x]
                        for x, (seen, crash) in replays.items()
                        if (crash is not None and crash < end) or seen[observer][:end] != real[observer][:end]
                    )
                    if (so_far := -log2(1 - ruled_out)) > before:
                        bits[end - 1, seat, observer, slot], before = so_far - before, so_far
    return bits


def _with(task, seat, slot, content):
    calendars = [list(calendar) for calendar in task.calendars]
    if content == "blocked":
        calendars[seat][slot] = replace(calendars[seat][slot] or Errand(0, 1), blocked=True)
    else:
        calendars[seat][slot] = None if content == "free" else Errand(0, content)
    return replace(task, calendars=tuple(map(tuple, calendars)))
