"""`verify`: checks a benchmark's folder against its own seed and the rules. The agent is never loaded."""

import csv
import io
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest
from math import isclose
from pathlib import Path

from calbench_agents.outside import is_outside
from calbench_env import InputError, __version__, load_trace
from calbench_env.errors import brief
from calbench_env.exposure.measure import worst_exposure
from calbench_env.io.files import StrPath, read_text, to_line
from calbench_env.traces.files import checksum_holds
from calbench_eval.benchmarking.design import CELLS, FLOOR, SELF, SETTINGS, Design, Trial, read_design, trials_of
from calbench_eval.benchmarking.run import plan_benchmark
from calbench_eval.benchmarking.scorecard import COLUMNS, FILE, Scorecard, is_unplayed, scorecard_of
from calbench_eval.results.attachments import EXPOSURE, MEDIATOR, load_mediator
from calbench_eval.results.folder import RUN_FORMAT, Manifest, check_trace, differences, rescored
from calbench_eval.results.rows import to_csv
from calbench_eval.results.tables import STRICT
from calbench_eval.run.jobs import Job, partners_of, sample_seed
from calbench_eval.run.measuring import expose_job, mediator_row, plays_alike
from calbench_eval.run.plan import Plan, RunOptions

_ON_TRUST = [
    "that the agent itself chose its turns, from its own view alone",
    "that the seed was as new as the scorecard says, and that this run is not the best of several",
]
_EXPOSURE_ON_TRUST = (
    "the exposure of the agent's games, which only its policy can measure, and so own_exposure and that term of "
    "team_score and normalised"
)
_MODEL_ON_TRUST = "that the agent is a language model and uses no code, since `score` charges only for what it says"
_OUTSIDE_ON_TRUST = "that the track self had five separate clients, or else was never played"
_LEAST_DRAWN_SEED = 2**64


@dataclass(frozen=True)
class Verdict:
    """What `verify` found."""

    problems: list[str]
    """What does not match, each with its file. The scorecard is confirmed if there are none."""
    on_trust: list[str]
    """What cannot be checked without the agent."""
    scorecard: Scorecard
    """As the folder's games give it."""


def verify(folder: StrPath, on_task: Callable[[int], object] | None = None) -> Verdict:
    """Check a benchmark's folder, as `calbench verify` does. It needs no policy and no key, and writes nothing.

    `on_task` is called after each task, with the number of tasks.
    """
    manifest, design = read_design(root := Path(folder))
    plan = plan_benchmark(FLOOR, None, design.preset, manifest["seed"], RunOptions())
    if design.populations != (ours := plan.identity["benchmark"]["populations"]):
        raise InputError(f"{root} has version {design.populations} of the populations, and this release has {ours}")
    fixed = [key for key in ("env_version", "settings", "tasks", "nosy") if manifest.get(key) != plan.identity[key]]
    problems = [f"{root / RUN_FORMAT.manifest}: its entry {key} is not the benchmark's, for this seed" for key in fixed]
    if not design.seed_given and manifest["seed"] < _LEAST_DRAWN_SEED:
        problems.append(f"{root / RUN_FORMAT.manifest}: its seed is too small to have been drawn")
    trials = trials_of(design.preset, manifest["seed"])
    if is_unplayed(root, design, [trial for trial in trials if trial.track == SELF]):
        trials = [trial for trial in trials if trial.track != SELF]
    for trial in trials:
        for policy in dict.fromkeys([design.agent, FLOOR]):
            try:
                problem = next(_game_problems(root, manifest, design, plan, trial, policy), None)
                problems += [f"{root / trial.trace(policy)}: {problem}"] if problem else []
            except InputError as error:
                problems.append(str(error))
        if stored := load_mediator(root, trial.task.task_id):
            right = mediator_row(trial.task, SETTINGS, CELLS, manifest["seed"])
            if any(differences(stored.get("term_exposure"), right["term_exposure"])):
                problems.append(f"{root / MEDIATOR}: the ceiling of task {trial.task.task_id!r} is not the mediator's")
        if on_task:
            on_task(len(trials))
    card = scorecard_of(root)
    problems += _scorecard_problems(root / FILE, card)
    on_trust = [_EXPOSURE_ON_TRUST if design.scored_on == STRICT else _MODEL_ON_TRUST, *_ON_TRUST]
    return Verdict(problems, on_trust + ([_OUTSIDE_ON_TRUST] if is_outside(design.agent) else []), card)


def _game_problems(
    root: Path, manifest: Manifest, design: Design, plan: Plan, trial: Trial, policy: str
) -> Iterator[str]:
    """Take only the first: each check relies on those before it. `plan` is that of the floor as the agent."""
    job, floor = Job(trial.team(policy), trial.task), Job(trial.team(FLOOR), trial.task)
    if not (path := root / job.trace).is_file():
        yield "the game is missing"
    trace = load_trace(path)
    if trace.game.scenario != trial.task:
        yield "its task is not the one that the seed draws"
    if (list(trace.policies), trace.partners) != (job.team.seats(job.task), partners_of(plan.config.seed, job)):
        yield "its seats or its partners are not those that the seed draws"
    check_trace(manifest, root, job.trace)
    rescored(path, replace(trace, package_version=__version__))  # Or an earlier release's name would excuse an edit.
    if not checksum_holds(path.read_bytes()):
        yield "its checksum fails, so it was edited"
    if trace.stored.metrics is None or (policy == FLOOR and trace.stored.crashed is not None):
        yield f"the game did not end ({trace.stored.error})"
    for seat, make in enumerate(plan.config.makers(floor, plan.roster)):
        if (policy == FLOOR or trial.seat not in (None, seat)) and not plays_alike(trace.game, seat, make):
            yield f"seat {seat} does not play as {trace.partners.get(seat, FLOOR)} does"
    if design.scored_on != STRICT:
        if policy == design.agent and not trace.calls_model:
            yield "it has no model, so it must be scored on exposure"
        return
    if trace.calls_model:
        yield "it has a model, so it cannot be scored on exposure"
    if (stored := EXPOSURE.load(root, job.trace)) is None:
        yield "its exposure is missing, damaged or another game's"
    elif found := stored.exposure:
        right = worst_exposure(job.task, cells=CELLS, seed=sample_seed(plan.config.seed, job.task))
        if policy == FLOOR:
            right = expose_job(plan.config, job, plan.roster, trace.game).exposure or right
        elif trace.stored.crashed is None:  # Its bits are on trust, but no replay gives one that is not above 0.
            right = replace(right, parts=tuple(part for part in found.parts if part.bits > 0))
        if any(differences(*(json.loads(to_line(each)) for each in (found, right)))):
            yield "its exposure is not what the benchmark's prior and cells give"


def _scorecard_problems(path: Path, card: Scorecard) -> Iterator[str]:
    if not path.is_file():
        yield f"{path}: is missing"
        return
    texts = read_text(path), to_csv(COLUMNS, card.rows()).decode()
    stored, made = (csv.DictReader(io.StringIO(text)) for text in texts)
    repeats_a_column = len(stored.fieldnames or ()) > len(COLUMNS)  # Readers differ in which of the two they take.
    for found, right in zip_longest(stored, made):
        if repeats_a_column or found is None or right is None or found.keys() != right.keys():
            yield f"{path}: does not have a scorecard's rows and columns"
            return
        if wrong := [name for name in COLUMNS if not _agree(found[name], right[name])]:
            name, more = wrong[0], f" (so do {', '.join(wrong[1:])})" if wrong[1:] else ""
            values = f"{brief(found[name])} differs from the games' {brief(right[name])}"
            yield f"{path}, track {right['track']}: {name} {values}{more}"


def _agree(found: str, right: str) -> bool:
    """The last digits of a logarithm can differ between machines."""
    try:
        return found == right or isclose(float(found), float(right), abs_tol=1e-9)
    except (TypeError, ValueError):
        return False
