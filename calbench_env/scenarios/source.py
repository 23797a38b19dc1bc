"""Shim."""

from calbench_env.scenarios.generator import ScenarioSource  # noqa: F401
