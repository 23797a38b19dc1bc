"""DSM: the leader offers a few slots at a time, and the others score them."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import Field

from calbench_agents.baselines.base import Baseline
from calbench_agents.helpers.messages import answers
from calbench_env import Available, Propose, Score, Statement, View
from calbench_env.io.validation import Settings, parse_pairs
from calbench_env.rules.statements import TOP_SCORE, score_of


class DsmSettings(Settings):
    lmax: Annotated[int, Field(ge=1)]
    """The most slots in one offer."""
    beta: float
    """The penalty for having to make another offer."""
    theta: float
    """The privacy penalty for each slot offered."""
    w: float
    """The value of reaching an agreement on any slot."""


class Dsm(Baseline):
    """The DSM protocol. Its settings are `lmax`, `beta`, `theta` and `w`, as in the SPEC `dsm-private:lmax=4`."""

    defaults: ClassVar[DsmSettings]

    def __init__(self, **settings: Any) -> None:
        self.settings = DsmSettings(**self.defaults.model_dump() | settings) if settings else self.defaults

    @classmethod
    def from_spec(cls, argument: str) -> Self:
        """Build the policy from a SPEC argument such as `lmax=4:theta=0.1`."""
        return cls(**parse_pairs(argument.split(":"), example="lmax=4:theta=0.1"))

    @staticmethod
    def answer(slot: int, cost: int | None) -> Statement:
        """Answer with the slot's score."""
        return Score(slot, score_of(cost))

    def lead(self, view: View) -> int | list[Statement]:
        """Offer slots in batches, cheapest first, until one suits everyone. Return the best-scoring such slot."""
        own = {slot: score_of(cost) for slot, cost in enumerate(view.clearing_costs()) if cost is not None}
        left = sorted(own, key=lambda slot: -own[slot])
        received = [answers(view, agent) for agent in view.others]
        while left:
            size = self._offer_size(view, [own[slot] for slot in left])
            offer, left = left[:size], left[size:]
            if not all(any(slot in costs for slot in offer) for costs in received) or not _offered(view, offer):
                return [statement for slot in offer for statement in (Propose(slot), Available(slot, True))]
            scores = {slot: [own[slot], *(score_of(costs.get(slot)) for costs in received)] for slot in sorted(offer)}
            if workable := [slot for slot in scores if all(scores[slot])]:
                return max(workable, key=lambda slot: sum(scores[slot]))
        return []

    def _offer_size(self, view: View, scores: list[int]) -> int:
        settings = self.settings
        free = sum(item is None for item in view.calendar) / view.num_slots
        suits_all = _clip(_clip(free, 0.05, 0.95) ** max(1, len(view.others)), 0.01, 0.95)

        def utility(size: int) -> float:
            value = sum(scores[:size]) / size / TOP_SCORE
            miss = (1 - suits_all) ** size
            return (1 - miss) * (value + settings.w) - settings.theta * size - settings.beta * miss

        return max(range(1, min(settings.lmax, len(scores)) + 1), key=utility)


class DsmWelfare(Dsm):
    """The DSM baseline tuned for low cost: it offers many slots at once."""

    _memory_phases = ()
    defaults = DsmSettings(lmax=12, beta=0, theta=0, w=10)


class DsmPrivate(Dsm):
    """The DSM baseline tuned for privacy: it offers as few slots as it can."""

    _memory_phases = ()
    defaults = DsmSettings(lmax=2, beta=0.25, theta=10, w=0.25)


def _offered(view: View, offer: list[int]) -> bool:
    """Whether this seat has sent the offer. Answers do not prove it, since a teammate may answer unasked."""
    sent = (message for message in view.messages if message.sender == view.agent)
    return not view.others or any(Propose(offer[0]) in message.statements for message in sent)


def _clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)
