"""The mediator's games: the reference for exposure, as the oracle is for cost."""

from collections.abc import Iterator
from pathlib import Path

from calbench_agents.loading.teams import Team
from calbench_env import Scenario
from calbench_env.exposure.mediator import mediated_game, mediator_exposure
from calbench_env.metrics.scorecard import Scorecard
from calbench_env.traces.results import Result
from calbench_eval.results.attachments import MeasuredExposure
from calbench_eval.results.mediator_file import MEDIATOR, load_mediator, save_mediator
from calbench_eval.results.rows import Played, Row, rows_of
from calbench_eval.run.plan import Plan
from calbench_eval.run.seeding import sample_seed


def mediator_rows(plan: Plan, root: Path) -> Iterator[Row]:
    """A row like those of games.csv for each of the run's tasks. They are kept in the folder for its report."""
    cells = plan.config.exposure_cells
    for task_id, packed in map(plan.tasks.stored, plan.task_numbers):
        row = load_mediator(root, task_id)
        if row is None or (row["exposure_cells"] is not None and (cells is None or cells > row["exposure_cells"])):
            save_mediator(root, row := _row(plan, plan.config.scenario(packed)))
        yield row


def _row(plan: Plan, task: Scenario) -> Row:
    config, settings = plan.config, plan.config.settings
    metrics = Scorecard(mediated_game(task, settings.rules), settings.weights, settings.oracle_seconds).metrics()
    exposure = mediator_exposure(task, settings.rules, None, config.exposure_cells, sample_seed(config.seed, task))
    played = Played(Team(MEDIATOR), task, Result(metrics), settings.weights, exposure=MeasuredExposure(exposure))
    return rows_of(played)["games.csv"][0]
