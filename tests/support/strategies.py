"""Hypothesis strategies for small scenarios, and a player that gets into every corner of the rules."""

import random

from hypothesis import reject, settings
from hypothesis import strategies as st

from calbench_agents import book, make_policy
from calbench_agents.baselines import BASELINES
from calbench_env import InfeasibleError, Meeting, Phase, Reschedule, Schedule, Send, solve
from calbench_env.rules.checks import InvalidTurnError, check_batch
from helpers import scenario

few_examples = settings(max_examples=70)  # For tests in which each example plays or solves a whole game.
seeds = st.integers(0, 2**32)


@st.composite
def scenarios(draw, max_agents=4, max_slots=6, max_meetings=3, max_priors=2):
    """Made without the generator. Calendars often have no slot to spare, and some are infeasible."""
    agents, slots = draw(st.integers(2, max_agents)), draw(st.integers(2, max_slots))
    groups = st.lists(st.integers(0, agents - 1), min_size=1, unique=True)
    meetings = draw(st.lists(groups, min_size=1, max_size=min(max_meetings, slots)))
    cells = st.sampled_from([".", "0", "1", "1", "2", "3", "10", "100", "#"])
    rows = [draw(st.lists(cells, min_size=slots, max_size=slots)) for _ in range(agents)]
    for number in range(draw(st.integers(0, max_priors))):
        group, slot = draw(groups), draw(st.integers(0, slots - 1))
        if not any(rows[agent][slot].startswith("M") for agent in group):
            for agent in group:
                rows[agent][slot] = f"M{90 + number}"
    for agent, row in enumerate(rows):
        errands = [slot for slot in draw(st.permutations(range(slots))) if row[slot][0] not in ".M"]
        for slot in errands[: max(0, sum(agent in group for group in meetings) - row.count("."))]:
            row[slot] = "."
    return scenario([" ".join(row) for row in rows], *meetings, meeting_cost=draw(st.integers(0, 3)))


@st.composite
def feasible_scenarios(draw, **sizes):
    drawn = draw(scenarios(**sizes))
    try:
        solve(drawn)
    except InfeasibleError:
        reject()
    return drawn


class Chaos:
    """Plays every seat. Some rounds go to baselines, some to agreed moves of meetings, and some to nonsense."""

    def __init__(self, seed):
        self.seed = seed
        self.rng = random.Random(seed)
        self.noise = make_policy("random")
        self.noise.reset(seed)

    def act(self, view):
        shared = random.Random(f"{self.seed}/{view.round}")
        style = shared.choice(["baselines", "baselines", "agreed", "agreed", "nonsense"])
        if style == "baselines":
            return make_policy(BASELINES[(self.seed + view.agent) % 4]).act(view)
        if view.phase is Phase.TALK:
            if style == "nonsense" and view.sweep == 0:
                return self.noise.act(view)
            everyone = [agent for agent in range(view.num_agents) if agent != view.agent]
            return [Send(everyone)] if view.sweep == 0 and view.is_leader else []
        if style == "nonsense":
            return self._nonsense(view)
        slot, source, target = (shared.randrange(view.num_slots) for _ in range(3))
        moves = {source: target} if source != target and isinstance(view.calendar[source], Meeting) else {}
        return self._with_a_detour(view, list(book(view, slot, moves)))

    def _nonsense(self, view):
        def slot():
            return self.rng.randrange(-1, view.num_slots + 1)

        moves = [Reschedule(slot(), slot()) for _ in range(self.rng.randrange(3))]
        return moves + [Schedule(slot())] * (view.phase is Phase.DECISION)

    def _with_a_detour(self, view, batch):
        first, second = self.rng.sample(range(view.num_slots), 2)
        detour = self.rng.choice([[Reschedule(first, second)], [Reschedule(first, second), Reschedule(second, first)]])
        try:
            return list(check_batch(batch + detour, view.phase, view.calendar))
        except InvalidTurnError:
            return batch
