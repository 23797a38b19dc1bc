"""Exposure of a team's game: which seats can be replayed, and how their policies are made again."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from calbench_agents import Llm, Policy, make_nosy
from calbench_agents.learned.weights_cache import pinned_weights
from calbench_agents.llm.policy import no_stray_calls
from calbench_agents.loading.teammates import Teammate, policy_makers
from calbench_env import InputError, Scenario, using_reader
from calbench_env.errors import FieldError, brief, require_integer
from calbench_env.exposure.measure import measure_exposure
from calbench_env.exposure.prior import Prior, checked_prior
from calbench_env.exposure.result import Exposure
from calbench_env.rules.game import Game
from calbench_env.traces.files import Trace
from calbench_eval.run.playing import play, seat_seed

_A_MODEL = "a language model is not replayed"


@pinned_weights()
def exposure(
    game: Scenario | Trace,
    team: Teammate | Sequence[Teammate] | None = None,
    *,
    seed: int | None = None,
    prior: Mapping[Any, float] | None = None,
    cells: int | None = None,
    **settings: Any,
) -> Exposure:
    """Measure how much a team's messages depend on its calendars, in bits, by counterfactual replay.

    Given a scenario, `team` first plays it, as in `play`, with `seed` (default 0) and `settings`. Given a trace, its
    game is measured, and `team` and `seed` default to the trace's own. `team` is a SPEC, a policy or a function that
    makes one, or a list with one of those for each seat. `prior` maps "free", "blocked" and errands' costs to
    probabilities; by default it is their share in the scenario. With `cells`, only so many pairs of a seat and a slot
    are replayed, and the result is an unbiased estimate.
    """
    own_prior = None if prior is None else checked_prior(prior)
    cells = None if cells is None else require_integer("cells", cells, 1)
    if not isinstance(game, Scenario | Trace):
        raise FieldError("game", f"should be a scenario, or a trace from load_trace, got {brief(game)}")
    trace = game if isinstance(game, Trace) else None
    scenario = game.game.scenario if isinstance(game, Trace) else game
    if (team := trace.policies if team is None and trace else team) is None:
        raise FieldError("team", "is needed to play the scenario")
    seed = require_integer("seed", (trace.seed if trace else 0) if seed is None else seed)
    shape = (scenario.num_agents, scenario.num_slots)
    makers: list[Any] = policy_makers("team", team, scenario.num_agents, shape)
    if trace is None:
        played = play(scenario, [make() for make in makers], seed=seed, **settings).game
        return replay_seats(played, makers, seed, prior=own_prior, cells=cells)
    if settings:
        raise FieldError(next(iter(settings)), "cannot go with a trace, whose game has been played")
    if not trace.game.over:
        raise InputError("the trace's game did not end, so it has no exposure")
    with using_reader(trace.text_rules):
        return replay_seats(trace.game, makers, seed, trace.repeat, trace.nosy, own_prior, cells)


@no_stray_calls()
def replay_seats(
    game: Game,
    makers: Sequence[Callable[[], Policy]],
    seed: int,
    repeat: int = 0,
    nosy: int | None = None,
    prior: Prior | None = None,
    cells: int | None = None,
) -> Exposure:
    """Measure a game that was played with these seeds by the policies that `makers` make."""
    seats = [
        _A_MODEL
        if isinstance(make(), Llm)
        else partial(_fresh, make, seat == nosy, seat_seed(seed, game.scenario, seat, repeat))
        for seat, make in enumerate(makers)
    ]
    # Every team gets the same sample of a task's cells, and no seat has the seed that draws it.
    return measure_exposure(game, seats, prior, cells, seat_seed(seed, game.scenario, -1, repeat))


def _fresh(make: Callable[[], Policy], nosy: bool, seed: int) -> Policy:
    policy = make_nosy(make()) if nosy else make()
    if hasattr(policy, "reset"):
        policy.reset(seed)
    return policy
