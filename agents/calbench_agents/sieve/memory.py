"""What a seat has learned in earlier rounds. It may be stale, so it guides questions and never replaces one."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from math import inf

from calbench_agents.helpers.messages import other_attendees
from calbench_agents.sieve.prior import Prior
from calbench_agents.sieve.talk import Cell, Talk
from calbench_env import Cost, View


class Memory:
    def __init__(self) -> None:
        self.costs: dict[Cell, float] = {}
        self.unmoved: set[Cell] = set()
        """Refusals that were final, or that a press did not change."""

    def learn(self, view: View, talk: Talk, prior: Prior, slot: int | None, moves: Mapping[int, int]) -> None:
        """Update the memory from a round, assuming that its agreement is carried out."""
        self.costs |= talk.costs | dict.fromkeys(talk.swaps, prior.cheap)
        self.unmoved |= {cell for cell in talk.pressed if not talk.verdicts.get(cell)}
        self.unmoved |= {
            cell for cell, cost in talk.costs.items() if cost == inf and talk.answer_type[cell] is not Cost
        }
        self.costs |= {(agent, source): 0.0 for source in moves for agent in other_attendees(view, source)}
        self.costs |= {(agent, moves[source]): inf for source in moves for agent in other_attendees(view, source)}
        if slot is None and not view.is_participant:  # Non-participants get no `Confirm`, so infer the slot.
            slot = min(moves.keys() - moves.values(), default=None)
        if slot is not None:
            self.costs |= {(agent, slot): inf for agent in view.others}

    def appeal(self, prior: Prior, ignoring: Collection[int] = ()) -> Mapping[int, float]:
        """Score how useful each slot is to other agents, and so to later meetings. An unknown slot scores 0."""
        ranks = {cost: 1.0 if cost == inf else prior.rank(cost) for cost in set(self.costs.values())}
        appeal: dict[int, float] = defaultdict(float)
        for (agent, slot), cost in self.costs.items():
            if agent not in ignoring:
                appeal[slot] += 0.5 - ranks[cost]
        return appeal
