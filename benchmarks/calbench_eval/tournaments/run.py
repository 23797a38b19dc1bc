"""`tournament`: a run whose teams are a design's seatings."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import StrictBool

from calbench_agents import Llm
from calbench_agents.learned.weights import pinned_weights
from calbench_agents.loading.teams import GivenTeams, Roster, Team
from calbench_env import Scenario
from calbench_env.errors import FieldError
from calbench_env.io.files import StrPath
from calbench_env.io.validation import Settings, whole_number
from calbench_eval.results.folder import stored_manifest
from calbench_eval.run.plan import Plan, Seatings, plan_run, require_movable, split_settings
from calbench_eval.run.runner import OnCall, OnGame, Run, open_run
from calbench_eval.run.tasks import checked_tasks
from calbench_eval.tournaments.crossplay import CrossPlay
from calbench_eval.tournaments.design import Design, spec_of
from calbench_eval.tournaments.ratings import Rating
from calbench_eval.tournaments.standings import STANDINGS_FILES, Standings, standings_of
from calbench_eval.workers.pool import WorkerPool, start_workers


@dataclass(frozen=True)
class Tournament(Run):
    """A finished tournament. Its `summaries` are those of self-play, of each pair, and of the mixed seatings.

    Of those, only self-play has ranks. The tournament's own ranking is in `ratings`.
    """

    crossplay: list[CrossPlay] = field(default_factory=list)
    ratings: list[Rating] = field(default_factory=list)
    """For each kind of task, the ranked programs from the best down, then the ranked models, then the rest."""


@pinned_weights()
def tournament(
    policies: GivenTeams,
    scenarios: Iterable[Scenario],
    *,
    tables: int | None = None,
    crossplay: bool = True,
    out: StrPath | None = None,
    seed: int = 0,
    on_game: OnGame = None,
    on_call: OnCall = None,
    **settings: Any,
) -> Tournament:
    """Play policies with each other and rate them, as `calbench tournament` does. The same call again resumes.

    `policies` is a list of SPECs, policies, or classes or functions that make a policy; or a dict that names them.
    `tables` is the number of mixed seatings, each of which plays every task. `settings` are those of `evaluate`.
    """
    size, (options, game) = TournamentSize(tables=tables, crossplay=crossplay), split_settings(settings)
    tasks = checked_tasks(scenarios, game.oracle_seconds)
    if options.rotate:
        raise FieldError("rotate", "a tournament always turns its policies through all seats")
    plan = plan_run(policies, tasks, seed, options, game, out, size.arrange)
    with start_workers(options.workers, options.ray) as pool:
        return play_tournament(plan, pool, on_game, on_call)[0]


def play_tournament(
    plan: Plan, pool: WorkerPool | None, on_game: OnGame, on_call: OnCall
) -> tuple[Tournament, Standings]:
    """Play a planned run, and rate its policies from its tables."""
    design = Design.model_validate(plan.seatings.tournament)
    stored = (stored_manifest(plan.folder) or {}).get("tournament") or {}
    if stored.get("policies") == list(design.policies) and (count := len(stored.get("tables", ()))) != len(
        design.mixed
    ):
        raise FieldError("tables", f"{plan.folder} was begun with {count}; give that, or choose another folder")
    with open_run(plan, pool, on_call) as opened:
        for name in STANDINGS_FILES:  # After an interrupt they would describe other games than games.csv does.
            (opened.root / name).unlink(missing_ok=True)
        run, frames = opened.play_all(on_game)
        standings = standings_of(design, frames)
        standings.save(opened.root)
    return Tournament(**vars(run), crossplay=standings.crossplay, ratings=standings.ratings), standings


class TournamentSize(Settings):
    tables: Annotated[int, *whole_number(0, 100_000)] | None = None
    crossplay: StrictBool = True

    def arrange(self, roster: Roster, tasks: Sequence[Scenario]) -> Seatings:
        """The roster's teams are the policies, each under its own name."""
        if several := [team.spec for team in roster.teams if len(team.names) > 1]:
            raise FieldError("policies", f"{several[0]} names several seats; give each policy on its own")
        if len(sizes := sorted({task.num_agents for task in tasks})) > 1:
            problem = f"some have {sizes[0]} agents and some {sizes[-1]}, and a tournament needs one number of seats"
            raise FieldError("tasks", problem)
        members = {team.spec.strip(): team.names[0] for team in roster.teams}
        if len(members) < len(roster.teams):
            raise FieldError("policies", "a policy is given twice")
        require_movable(roster, list(members.values()), "policies")
        declared = [
            policy
            for policy, name in members.items()
            if roster.calls_model(Team(name)) and not isinstance(roster.samples[name], Llm)
        ]
        design = Design.of(list(members), sizes[0], self.tables, self.crossplay, declared)
        groups = {
            name: [Team(spec := spec_of(each), tuple(members[part] for part in spec.split(","))) for each in own]
            for name, own in design.groups().items()
        }
        return Seatings(groups, design.model_dump(mode="json", by_alias=True, exclude_defaults=True))
