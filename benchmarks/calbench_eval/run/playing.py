"""`play` and `exposure`: one game, outside a run."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import calbench_env
from calbench_agents.learned.weights import pinned_weights
from calbench_agents.loading.digests import is_built_in
from calbench_agents.loading.specs import is_instance, resolve_member
from calbench_agents.loading.teammates import Teammates, policy_makers
from calbench_agents.loading.teams import GivenTeam, Team
from calbench_env import InputError, Scenario
from calbench_env.aec import CalBenchEnv
from calbench_env.errors import FieldError, brief, require_integer
from calbench_env.exposure.cells import checked_prior
from calbench_env.exposure.measure import measure_exposure
from calbench_env.exposure.result import Exposure
from calbench_env.traces.files import Trace
from calbench_eval.run.jobs import Maker, keeping_global_generators, ready, sample_seed, seat_seed


def play(scenario: Scenario, team: GivenTeam, *, seed: int = 0, **settings: Any) -> CalBenchEnv:
    """Play one game, and return the finished environment for its `metrics()` and `transcript()`.

    `team` is a SPEC, a policy, a class or a function that makes a policy, or a list with one of those for each seat.
    A policy in a list plays itself, and one alone is copied for each seat. An exception in a policy comes through.
    """
    given: Any = Team(team).seats(scenario) if isinstance(team, str) else team
    try:
        if isinstance(given, Collection) and not is_instance(given):
            policies = [each if is_instance(each) else resolve_member(each).make() for each in given]
        else:
            policies = [resolve_member(given).make() for _ in range(scenario.num_agents)]
    except InputError as error:
        raise FieldError("team", str(error)) from None
    if len(policies) != scenario.num_agents:
        raise FieldError("team", f"has {len(policies)} seats, but the scenario has {scenario.num_agents}")
    env, are_users = _start(scenario, settings), [not is_built_in(type(policy)) for policy in policies]
    with keeping_global_generators(any(are_users)):
        for seat, is_users in enumerate(are_users):
            policies[seat] = ready(
                partial(policies.__getitem__, seat), seat_seed(seed, scenario, seat), False, is_users
            )
        env.play_out(policies)
    while env.agents:
        env.step(None)
    return env


@pinned_weights()
@keeping_global_generators()
def exposure(
    game: Scenario | Trace,
    team: Teammates | None = None,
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
    if trace and settings:
        raise FieldError(next(iter(settings)), "cannot go with a trace, whose game has been played")
    if trace and trace.stored.error is not None:
        raise InputError("the trace's game was not played to its end, so it cannot be replayed")
    seed = require_integer("seed", (trace.seed if trace else 0) if seed is None else seed)
    repeat, nosy = (trace.repeat, trace.nosy) if trace else (0, None)
    given: list[Any] = policy_makers("team", team, scenario.num_agents, (scenario.num_agents, scenario.num_slots))
    makers: list[Maker] = []
    for seat, make in enumerate(given):
        if getattr(sample := make(), "calls_model", False):
            raise FieldError("team", f"seat {seat} calls a language model, which is never replayed")
        own_seed = seat_seed(seed, scenario, seat, repeat)
        makers.append(partial(ready, make, own_seed, seat == nosy, not is_built_in(type(sample))))
    if trace is None:
        (env := _start(scenario, settings)).play_out([make() for make in makers])
    played = trace.game if trace else env.game
    return measure_exposure(played, makers, own_prior, cells, sample_seed(seed, scenario, repeat))


def _start(scenario: Scenario, settings: dict[str, Any]) -> CalBenchEnv:
    env = calbench_env.env(scenarios=[scenario], **{"reward_timing": "final"} | settings)
    env.reset(options={"scenario": scenario})
    return env
