"""`tournament`: a run of a design's seatings, and its results as files and tables, which its report shares."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Annotated, Any

from pydantic import StrictBool

from calbench_agents import Llm
from calbench_agents.learned.policy import pinned_weights
from calbench_agents.loading.teams import GivenTeams, Roster, Team
from calbench_env import Scenario
from calbench_env.errors import FieldError
from calbench_env.io.files import StrPath, write_atomically
from calbench_env.io.validation import Settings, whole_number
from calbench_eval.llm_calls.calls import OnCall
from calbench_eval.results import tables
from calbench_eval.results.folder import stored_manifest
from calbench_eval.results.ranking import MODELS_NOTE, SCORE_NOTES
from calbench_eval.results.rows import Row, to_csv
from calbench_eval.results.summary import Frames, by_setting, setting_title
from calbench_eval.results.tables import SCORE, STRICT, Cell, Table, with_ends
from calbench_eval.run.plan import Plan, Seatings, checked_tasks, plan_run, require_movable, split_settings
from calbench_eval.run.runner import OnGame, Run, open_run
from calbench_eval.tournaments.crossplay import CROSSPLAY_FIGURES, CrossPlay, SeatingResults, crossplay
from calbench_eval.tournaments.design import Design, spec_of
from calbench_eval.tournaments.ratings import RATING_FIGURES, RATING_OF, Rating, ratings
from calbench_eval.workers.pool import WorkerPool, start_workers

_COUNTS = ("tasks", "games", "errored", "bounded")
_CROSSPLAY_ENDING = (*_COUNTS, "focal_crashed", "partners_crashed")
_RATING_ENDING = (*_COUNTS, "crashed", "has_model", "why_unranked")
STANDINGS_FILES = {
    "crossplay.csv": ["setting", "focal", "partners", *with_ends(CROSSPLAY_FIGURES), *_CROSSPLAY_ENDING],
    "ratings.csv": ["setting", "policy", "rank", "ranked_by", *with_ends(RATING_FIGURES), *_RATING_ENDING],
}
"""Each file's columns."""
_RATING_NOTES = {
    STRICT: "A strict rating is what a seat adds to its team's strict score, against the mean of the ranked programs, "
    "in the mixed seatings that have exposure.",
    SCORE: "A score rating is what a seat adds to its team's score, against the mean of all the policies.",
}
_TIES = "Policies share a rank if their ratings' intervals overlap, or are missing."


@dataclass(frozen=True)
class PolicyBlock:
    """Policies that are compared on one score, on one kind of task. Each table has no rows if it was not played."""

    name: str
    setting: str
    ranked_by: str
    order: list[str]
    """From the best rating to the worst, and then those that have none."""
    cells: dict[tuple[str, str], Row]
    """The rows of crossplay.csv, by the focal policy and that of its partners."""
    crossplay: Table
    ratings: Table


@dataclass(frozen=True)
class Standings:
    design: Design
    crossplay: list[CrossPlay]
    ratings: list[Rating]
    blocks: list[PolicyBlock]

    def rows(self, file: str) -> list[Row]:
        return _rows(self.crossplay if file == "crossplay.csv" else self.ratings)


def standings_of(design: Design, frames: Frames) -> Standings:
    found = Standings(design, [], [], [])
    for setting, games in by_setting(frames.games):
        results = SeatingResults(design, games, frames.agents)
        cells = [crossplay(setting, results, *pair) for pair in design.pairs]
        rated = ratings(setting, results) if design.mixed else []
        found.crossplay.extend(cells)
        found.ratings.extend(rated)
        # Programs have a block on the strict score. Models have one on the score, which shows the programs too.
        if results.measures_exposure:
            found.blocks.append(_block(setting, STRICT, results, _rows(cells), _rows(rated)))
        if results.with_model or not results.measures_exposure:
            found.blocks.append(_block(setting, SCORE, results, _rows(cells), _rows(rated)))
    return found


def _rows(entries: Sequence[CrossPlay | Rating]) -> list[Row]:
    return [vars(entry) | tables.estimate_columns(entry.figures) for entry in entries]


def _block(setting: str, score: str, results: SeatingResults, cells: list[Row], rated: list[Row]) -> PolicyBlock:
    design, rating, by_policy = results.design, RATING_OF[score], {row["policy"]: row for row in rated}
    for_models = score == SCORE and results.measures_exposure
    unranked = results.without_exposure | {row["policy"]: row["why_unranked"] for row in rated if not row["rank"]}
    shown = [policy for policy in design.policies if score == SCORE or policy not in results.with_model]
    order = sorted(shown, key=lambda policy: (-by_policy.get(policy, {}).get(rating, -inf), policy in unranked))
    own = [policy for policy in order if policy in unranked and (policy in results.with_model or not for_models)]
    notes = [f"{policy} has no {'rank' if rated else 'exposure'}: {unranked[policy]}." for policy in own]
    notes += [tables.MEANS, SCORE_NOTES[score], *([MODELS_NOTE] if for_models else [])]
    if not results.is_finished:
        notes.append("The tournament is unfinished, so only the tasks that all its seatings finished count.")

    where, name = setting_title(setting), tables.METRICS[score].heading
    matrix = {(row["focal"], row["partners"]): row for row in cells if {row["focal"], row["partners"]} <= set(order)}
    grid = [[Cell(one), *(tables.cell_of(matrix[one, rest], score) for rest in order)] for one in order if matrix]
    pairs = Table(f"{where}: the team's {name} in cross-play", [Cell("Focal, among"), *map(Cell, order)], grid, notes)

    rows = [by_policy[policy] | {"sampled": results.sampled} for policy in order if rated]
    for row in rows:
        row["rank"] = row["rank"] if row["ranked_by"] == score else "-"
        row["policy_detail"] = f"{row['crashed']:,} crashed" if row["crashed"] else ""
    leakage, who = "own_exposure" if score == STRICT else "own_vps", "policies with a model, " if for_models else ""
    names = [rating, "own_cost", "own_excess_cost", leakage, "own_messages", "games"]
    title = f"{where}: {len(design.mixed):,} mixed seatings, {who}ranked by {name}"
    labels, notes = {"rank": "Rank", "policy": "Policy"}, [_RATING_NOTES[score], _TIES, *notes]
    table = tables.table_of(title, rows, labels, names, *notes)
    return PolicyBlock(f"{setting}-models" if for_models else setting, setting, score, order, matrix, pairs, table)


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
    design = Design.model_validate(plan.seatings.tournament)
    stored = (stored_manifest(plan.folder) or {}).get("tournament") or {}
    count = len(stored.get("tables", ()))
    if stored.get("policies") == list(design.policies) and count != len(design.mixed):
        raise FieldError("tables", f"{plan.folder} was begun with {count}; give that, or choose another folder")
    with open_run(plan, pool, on_call) as opened:
        for name in STANDINGS_FILES:  # After an interrupt they would describe other games than games.csv does.
            (opened.root / name).unlink(missing_ok=True)
        run, frames = opened.play_all(on_game)
        standings = standings_of(design, frames)
        for name, columns in STANDINGS_FILES.items():
            write_atomically(opened.root / name, [to_csv(columns, standings.rows(name))])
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
        not_llms = {policy: name for policy, name in members.items() if not isinstance(roster.samples[name], Llm)}
        declared = [policy for policy, name in not_llms.items() if roster.calls_model(Team(name))]
        design = Design.of(list(members), sizes[0], self.tables, self.crossplay)
        design = design.model_copy(update={"calls_model": tuple(sorted(declared))})
        groups = {
            name: [Team(spec := spec_of(each), tuple(members[part] for part in spec.split(","))) for each in own]
            for name, own in design.groups().items()
        }
        return Seatings(groups, design.model_dump(mode="json", by_alias=True, exclude_defaults=True))
