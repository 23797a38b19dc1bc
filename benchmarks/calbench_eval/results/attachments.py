"""Shim."""

from calbench_eval.results.folder import EXPOSURE, EXPOSURE_V1, MEDIATOR, REFLECTION, MeasuredExposure, load_mediator  # noqa: F401
