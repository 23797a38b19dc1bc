"""Plays teams on tasks, saves the games and sums them up. The `calbench` command is in `cli`."""

from calbench_eval.auditing.run import audit
from calbench_eval.playing import play
from calbench_eval.runner import evaluate

__all__ = ["audit", "evaluate", "play"]
