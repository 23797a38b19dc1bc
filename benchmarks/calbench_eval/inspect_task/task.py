"""What Inspect finds through our entry point. It loads this for every command, so the rest is imported late."""

from math import sqrt
from os import PathLike
from statistics import fmean, stdev
from typing import Any, TypeVar

from inspect_ai import Task, task
from inspect_ai.model import GenerateConfig
from inspect_ai.scorer import Metric, SampleScore, Score, Scorer, Target, Value, metric, scorer
from inspect_ai.solver import Generate, Solver, TaskState, solver

_ROW = "calbench/row"
_SUMMED_UP = (
    *("success_rate", "score", "excess_cost", "worst_excess", "fairness", "messages_per_meeting"),
    *("vps", "invalid_turns", "bad_replies"),
)
_F = TypeVar("_F")


def _in_no_module(function: _F) -> _F:
    """Keeps a registered name the same in every kind of install.

    Inspect puts the package's name before it if the package is from a wheel. In an editable install it takes the
    module for a local task file, and runs in that file's folder.
    """
    function.__module__ = "calbench-env"
    return function


@task(name="calbench/game")
@_in_no_module
def game(
    suite: str | None = None,
    tasks: str | PathLike[str] | list[str | PathLike[str]] | None = None,
    team: str | list[str] = "model",
    seed: int = 0,
    out: str | PathLike[str] | None = None,
    **settings: Any,
) -> Task:
    """CalBench, with one game for each sample and epoch.

    `team` is `model` or a scripted policy's SPEC, for every seat or for each. The model of seat N is that of the role
    `seatN`, or else the main one. `settings` are `limit`, `sample`, `nosy`, `labels`, and those of the text and the
    game, such as `prompt_version` and `max_sweeps`.
    """
    from calbench_env.version import ENV_VERSION
    from calbench_eval.inspect_task.runs import Arguments

    arguments = Arguments(suite, tasks, team, seed, out, settings)
    return Task(
        dataset=arguments.samples,
        solver=play(),
        scorer={"figures": figures()},
        config=GenerateConfig(max_retries=9),  # As in `calbench eval`. By default Inspect retries for ever.
        early_stopping=arguments,
        # The other games go on after an error, and the eval then ends as failed, so that it can be retried.
        fail_on_error=True,
        continue_on_fail=True,
        version=ENV_VERSION,
    )


@solver(name="calbench/play")
@_in_no_module
def play() -> Solver:
    async def solve(state: TaskState, generate: Generate) -> TaskState:
        from calbench_eval.inspect_task.runs import current_run

        row = await current_run.get().play(str(state.sample_id), state.epoch - 1)
        if row["status"] == "errored":
            raise RuntimeError(row["error"])
        state.store.set(_ROW, row)
        return state

    return solve


@metric(name="calbench/by_setting", scores="unreduced")
@_in_no_module
def by_setting() -> Metric:
    def compute(scores: list[SampleScore]) -> Value:
        """The means of `calbench eval` and their standard errors, under names such as `varied/score`."""
        from calbench_eval.results import summary

        builder, found = summary.FrameBuilder(), dict[str, float]()
        for each in scores:
            builder.add(each.score.metadata or {})
        for setting, games in summary.by_setting(builder.frames().games):
            for team in summary.compare(setting, games):
                for name in (name for name in _SUMMED_UP if name in team.grids):
                    by_task = team.grids[name][0].tolist()
                    found[f"{setting}/{name}"] = fmean(by_task)
                    if len(by_task) > 1:
                        found[f"{setting}/{name}_stderr"] = stdev(by_task) / sqrt(len(by_task))
                found[f"{setting}/games"] = team.summary.games
                found[f"{setting}/context_overflow"] = team.summary.overflowed
        return found

    return compute


# A log drops the part of a scorer's name before a slash, and `inspect score` could then not find it.
@scorer(metrics=[by_setting()], name="calbench_figures")
@_in_no_module
def figures() -> Scorer:
    async def score(state: TaskState, target: Target) -> Score | None:
        from calbench_eval.inspect_task.runs import current_run
        from calbench_eval.results.rows import TERMS, is_scored
        from calbench_eval.results.summary import FIGURES

        if (row := state.store.get(_ROW)) is not None:
            value = {name: row.get(name) if is_scored(row) else None for name in FIGURES if name not in TERMS}
            explanation = row["error"] or f"calbench replay {row['folder']}/{row['trace']}"
            return Score(value=value, answer=row["status"], explanation=explanation, metadata=row)
        if current_run.get(None) is None:  # `inspect score` also passes the samples that failed.
            return None
        # An eval goes on to score a sample that a limit has stopped, and it must end as an error.
        raise RuntimeError("the game was stopped before its end, as by a time limit, so it has no score")

    return score
