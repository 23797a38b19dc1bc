"""Shim."""

from calbench_env.scenarios.generator import DIFFICULTIES, PAPER_DENSITIES, SUITES, generate_scenarios, load_suite  # noqa: F401
