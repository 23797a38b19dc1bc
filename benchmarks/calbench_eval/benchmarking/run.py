"""`benchmark`: plans the games of a preset as one run, plays it, and writes its scorecard."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from calbench_agents.learned.policy import pinned_weights
from calbench_agents.loading.specs import Member
from calbench_agents.loading.teams import Roster, Team
from calbench_env import Scenario
from calbench_env.errors import FieldError, require_integer, require_known
from calbench_env.io.files import StrPath, write_atomically
from calbench_eval.benchmarking.design import CELLS, FLOOR, SELF, SETTINGS, TRACKS, Design, read_design, trials_of
from calbench_eval.benchmarking.scorecard import COLUMNS, FILE, Scorecard, scorecard_of
from calbench_eval.llm_calls.calls import OnCall
from calbench_eval.results.folder import stored_manifest
from calbench_eval.results.rows import to_csv
from calbench_eval.results.tables import SCORE, STRICT
from calbench_eval.run.plan import Plan, RunOptions, Seatings, plan_run, require_movable
from calbench_eval.run.runner import OnGame, Run, open_run
from calbench_eval.workers.pool import WorkerPool, start_workers

_SEED_BITS = 128  # A seat's own seed is a digest of it, so it must be too large to search for.
_OPTIONS = ("workers", "ray", "game_seconds", "llm", "concurrency", "token_budget", "dollar_budget", "moved_from")


@dataclass(frozen=True)
class Benchmark(Run):
    """A finished benchmark. Its `summaries` are those of the agent and of `silent`, on each track's own tasks."""

    scorecard: Scorecard = field(kw_only=True)


@pinned_weights()
def benchmark(
    agent: Member,
    *,
    out: StrPath,
    preset: str = "standard",
    seed: int | None = None,
    replay_anyway: bool = False,
    on_game: OnGame = None,
    on_call: OnCall = None,
    **settings: Any,
) -> Benchmark:
    """Score an agent on every track, as `calbench benchmark` does. The same call again resumes.

    `agent` is a SPEC, a policy, or a class or function that makes one. `preset` is "standard" or "small". `seed`
    repeats an earlier draw: `int(scorecard.seed, 16)`. With `replay_anyway`, exposure is measured even if the agent is
    slow or calls a server. `settings` are those of `evaluate` that leave the game as it is: `workers`, `ray`,
    `game_seconds`, `llm`, `concurrency`, `token_budget`, `dollar_budget`, `moved_from` and `retry_overflow`.
    """
    require_known(settings, [*_OPTIONS, "retry_overflow"])
    plan = plan_benchmark(agent, out, preset, seed, RunOptions(**settings), replay_anyway)
    with start_workers(plan.options.workers, plan.options.ray) as pool:
        return play_benchmark(plan, pool, on_game, on_call)


def plan_benchmark(
    agent: Member, out: StrPath | None, preset: str, seed: int | None, options: RunOptions, replay_anyway: bool = False
) -> Plan:
    seed, given = _seed_of(out, seed)
    trials = trials_of(preset, seed)

    def arrange(roster: Roster, _: Sequence[Scenario]) -> Seatings:
        name, *more = roster.teams[0].names
        if more:
            raise FieldError("team", f"{roster.teams[0].spec} names several seats; give one policy")
        require_movable(roster, [name], "team")
        groups, tasks = dict[str, list[Team]](), dict[Team, set[str]]()
        for policy in dict.fromkeys([name, FLOOR]):
            for trial in trials:
                if (team := trial.team(policy)) not in tasks:
                    group = policy if trial.track == SELF else f"{policy} among {trial.track}"
                    groups.setdefault(group, []).append(team)
                tasks.setdefault(team, set()).add(trial.task.task_id)
        score: Any = SCORE if roster.calls_model(Team(name)) else STRICT
        design = Design.current(preset=preset, agent=name, scored_on=score, seed_given=given)
        return Seatings(groups, benchmark=design.model_dump(), tasks=tasks)

    # The tasks have their own labels already.
    options = options.model_copy(update={"labels": False, "exposure_cells": CELLS if replay_anyway else None})
    teams = [[agent], *(spec for spec in (FLOOR, *TRACKS) if spec not in (SELF, agent))]
    plan = plan_run(teams, [trial.task for trial in trials], seed, options, SETTINGS, out, arrange)
    replayed = frozenset() if plan.config.with_model else plan.config.replayed  # Or the floor would be, for nothing.
    return replace(plan, config=replace(plan.config, exposure_cells=CELLS, replayed=replayed))


def _seed_of(out: StrPath | None, seed: int | None) -> tuple[int, bool]:
    """The run's seed, and whether it was given when the run began."""
    seed = None if seed is None else require_integer("seed", seed, 0)
    if out is not None and (stored_manifest(out) or {}).get("benchmark"):
        manifest, stored = read_design(Path(out))
        if seed in (None, manifest["seed"]):
            return manifest["seed"], stored.seed_given
    return (secrets.randbits(_SEED_BITS), False) if seed is None else (seed, True)


def play_benchmark(plan: Plan, pool: WorkerPool | None, on_game: OnGame, on_call: OnCall) -> Benchmark:
    with open_run(plan, pool, on_call) as opened:
        (opened.root / FILE).unlink(missing_ok=True)  # After an interrupt it would describe other games.
        run, card = opened.play_all(on_game)[0], scorecard_of(opened.root)
        write_atomically(opened.root / FILE, [to_csv(COLUMNS, card.rows())])
    return Benchmark(**vars(run), scorecard=card)
