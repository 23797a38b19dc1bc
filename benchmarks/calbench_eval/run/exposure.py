"""`exposure`: measures one game, outside a run."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from calbench_agents.learned.weights_cache import pinned_weights
from calbench_agents.loading.source_digests import is_built_in
from calbench_agents.loading.teammates import Teammate, policy_makers
from calbench_env import InputError, Scenario
from calbench_env.errors import FieldError, brief, require_integer
from calbench_env.exposure.cells import checked_prior
from calbench_env.exposure.measure import measure_exposure
from calbench_env.exposure.result import Exposure
from calbench_env.traces.files import Trace
from calbench_eval.run.playing import start
from calbench_eval.run.seeding import Maker, keeping_global_generators, ready, sample_seed, seat_seed


@pinned_weights()
@keeping_global_generators()
def exposure(
    game: Scenario | Trace,
    team: Teammate | Sequence[Teammate] | None = None,
    *,
    seed: int | None = None,
    prior: Mapping[Any, float] | None = None,
    cells: int | None = None,
    **settings: Any,
) -> Exposure:
    """Measure how much the others could work out about each calendar, in bits, by playing changed games.

    Given a scenario, `team` first plays it, as in `play`, with `seed` (default 0) and `settings`. Given a trace, its
    game is measured, and `team` and `seed` default to the trace's own. `team` is a SPEC, a policy or a function that
    makes one, or a list with one of those for each seat. `prior` maps "free", "blocked" and errands' costs to
    probabilities; by default it is their share in the scenario. With `cells`, only so many pairs of a seat and a slot
    are changed, and the result is an unbiased estimate.

    It raises an `InputError` if the team calls a model, or does not play the same game twice. Unlike a run, it does not
    check that the seats share no state.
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
    repeat, nosy = (trace.repeat, trace.nosy) if trace else (0, None)
    makers = _makers(team, scenario, seed, repeat, nosy)
    if trace is None:
        env = start(scenario, settings)
        env.play_out([make() for make in makers])
        played = env.game
    elif settings:
        raise FieldError(next(iter(settings)), "cannot go with a trace, whose game has been played")
    elif trace.stored.error is not None:
        raise InputError("the trace's game was not played to its end, so it cannot be replayed")
    else:
        played = trace.game
    return measure_exposure(played, makers, own_prior, cells, sample_seed(seed, scenario, repeat))


def _makers(
    team: Teammate | Sequence[Teammate], scenario: Scenario, seed: int, repeat: int, nosy: int | None
) -> list[Maker]:
    given: list[Any] = policy_makers("team", team, scenario.num_agents, (scenario.num_agents, scenario.num_slots))
    makers: list[Maker] = []
    for seat, make in enumerate(given):
        if getattr(sample := make(), "calls_model", False):
            raise FieldError("team", f"seat {seat} calls a language model, which is never replayed")
        own_seed = seat_seed(seed, scenario, seat, repeat)
        makers.append(partial(ready, make, own_seed, seat == nosy, not is_built_in(type(sample))))
    return makers
