"""Plays teams on tasks, saves the games, sums them up and explains them. The `calbench` command is in `cli`."""

from calbench_eval.analysis.dataframes import load_tables
from calbench_eval.auditing.run import audit
from calbench_eval.behaviours.detect import find_behaviours
from calbench_eval.benchmarking.compare import compare
from calbench_eval.benchmarking.run import benchmark
from calbench_eval.benchmarking.verify import verify
from calbench_eval.exporting.run import export
from calbench_eval.reporting.build import report
from calbench_eval.run.jobs import exposure, play
from calbench_eval.run.runner import evaluate
from calbench_eval.tools.game import ToolGame
from calbench_eval.tools.trl_env import TrlEnv
from calbench_eval.tournaments.run import tournament

__all__ = [
    "ToolGame",
    "TrlEnv",
    "audit",
    "benchmark",
    "compare",
    "evaluate",
    "export",
    "exposure",
    "find_behaviours",
    "load_tables",
    "play",
    "report",
    "tournament",
    "verify",
]
