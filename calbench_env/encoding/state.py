"""The global state vector, for a centralised critic. It includes hidden calendars, so no policy may act on it."""

from collections import Counter

import numpy as np

from calbench_env.encoding.features import item_features
from calbench_env.encoding.layout import Floats, level
from calbench_env.metrics.leakage import FULL_LEAK, RoundLeakage
from calbench_env.rules.actions import Reschedule, Schedule
from calbench_env.rules.game import Game
from calbench_env.rules.view import Phase

GLOBALS, PER_AGENT, PER_SLOT = 5, 5, 9


def state_size(num_agents: int, num_slots: int) -> int:
    return GLOBALS + num_agents * (PER_AGENT + num_slots * PER_SLOT)


def encode_state(game: Game, leakage: RoundLeakage) -> Floats:
    """Concatenate the global features, an (agents, 5) array and an (agents, slots, 9) array into one vector."""
    scenario, record = game.scenario, game.rounds[-1]
    rounds = len(scenario.meetings)
    general = [
        *(game.phase is phase for phase in (Phase.TALK, Phase.VOLUNTARY, Phase.DECISION)),
        (len(game.rounds) - 1) / rounds,
        game.sweep / game.rules.max_sweeps,
    ]
    ahead = Counter(agent for meeting in scenario.meetings[len(game.rounds) :] for agent in meeting.participants)
    by_agent = [
        (
            agent in record.meeting.participants,
            agent in game.active,
            agent == game.agent and not game.over,
            level(paid),
            ahead[agent] / rounds,
        )
        for agent, paid in enumerate(game.paid)
    ]

    by_slot = np.zeros((scenario.num_agents, scenario.num_slots, PER_SLOT))
    items, (leaked, scheduled, vacated, filled) = by_slot[..., :-4], np.moveaxis(by_slot[..., -4:], -1, 0)
    items[:] = [[item_features(item) for item in calendar] for calendar in game.calendars]
    for (subject, _), peaks in leakage.peaks.items():
        for slot, leak in peaks.items():
            leaked[subject, slot] += leak / (FULL_LEAK * (scenario.num_agents - 1))
    for agent, batch in record.batches.items():
        for action in batch:
            if isinstance(action, Schedule):
                scheduled[agent, action.slot] = 1
            elif isinstance(action, Reschedule):
                vacated[agent, action.from_slot] = filled[agent, action.to_slot] = 1
    return np.concatenate([general, np.ravel(by_agent), by_slot.ravel()], dtype=np.float32)
