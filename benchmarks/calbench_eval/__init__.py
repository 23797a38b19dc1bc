"""Plays teams on tasks, saves the games, sums them up and explains them. The `calbench` command is in `cli`."""

from functools import partial

from calbench_env.compat import moved_module
from calbench_eval.analysis.dataframes import load_tables
from calbench_eval.auditing.run import audit
from calbench_eval.behaviours.detect import find_behaviours
from calbench_eval.exporting.run import export
from calbench_eval.reporting.build import report
from calbench_eval.run.exposure import exposure
from calbench_eval.run.playing import play
from calbench_eval.run.runner import evaluate
from calbench_eval.tournaments.run import tournament

__all__ = ["audit", "evaluate", "export", "exposure", "find_behaviours", "load_tables", "play", "report", "tournament"]
globals()["__getattr__"] = partial(moved_module, __name__)  # Hidden from type checkers, which would allow any name.
