"""Shim."""

from calbench_eval.results.summary import FrameBuilder, Frames, task_means  # noqa: F401
