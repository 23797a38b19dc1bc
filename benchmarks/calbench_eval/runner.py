"""A run: every team on every task, each game saved as it ends."""

from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from calbench_agents.learned.loading import pinned_weights
from calbench_env import Scenario
from calbench_env.jsonfiles import StrPath
from calbench_eval.folder import CHECKS, is_begun, journals, open_run
from calbench_eval.games import settle
from calbench_eval.identity import default_folder
from calbench_eval.models.checking import check_models
from calbench_eval.models.ledger import Ledger, Spending
from calbench_eval.models.preview import try_prompts
from calbench_eval.plan import plan_run
from calbench_eval.pool import in_order
from calbench_eval.rows import rows_of
from calbench_eval.summary import Summary, Tally


@dataclass(frozen=True)
class Run:
    """A finished run."""

    folder: Path
    played: int
    resumed: int
    """Games that were found finished in the folder, and not played again."""
    first_error: str | None
    summaries: list[Summary]
    spent: Spending | None = None
    """On language models, if any team has one."""


@pinned_weights()
def evaluate(
    teams: Iterable[str],
    scenarios: Iterable[Scenario],
    *,
    out: StrPath | None = None,
    seed: int = 0,
    on_game: Callable[[], object] | None = None,
    on_call: Callable[[Spending], object] | None = None,
    **settings: Any,
) -> Run:
    """Play each team (a SPEC) on each scenario, as `calbench eval` does. The same call again resumes.

    `settings` are `max_sweeps`, `max_retries`, `weights`, `oracle_seconds`, `limit`, `repeats`, `nosy` and `labels`,
    and for language models `llm` (a dict of their settings), `concurrency`, `token_budget` and `retry_overflow`.
    """
    plan = plan_run(teams, scenarios, seed, settings)
    folder = default_folder(plan.identity) if out is None else Path(out)
    root = folder.absolute()  # A policy may change the working folder.
    try_prompts(plan)
    # Before the folder is claimed, or a misspelt model would hold it against the mended command.
    checks = [] if is_begun(folder, plan.identity) else check_models(plan.cast.distinct_models())

    jobs, tally, resumed, first_error = plan.jobs(), Tally(), 0, None
    with open_run(folder, plan.identity) as files:
        ledger = Ledger(journals(root), plan.options.token_budget, on_call)
        for check in checks:
            ledger.record(root / CHECKS, check)
        games = in_order(
            jobs,
            partial(settle, plan, str(root), ledger),
            waits=lambda job: bool(plan.cast.models[job.team]),
            threads=plan.options.concurrency,
            stop=ledger.stop,
            on_done=on_game or (lambda: None),
        )
        with closing(games):
            for played in games:
                resumed += played.resumed
                if played.result.status == "errored" and first_error is None:
                    where = f" (traceback: calbench replay {folder / played.trace})" if played.result.traceback else ""
                    first_error = f"{played.result.error}{where}"
                rows = rows_of(played)
                files.add(rows)
                tally.add(rows["games.csv"][0])
    spent = ledger.spent if plan.identity["models"] else None
    return Run(folder, len(jobs) - resumed, resumed, first_error, tally.summaries(), spent)
