"""Shim."""

from calbench_env.scenarios.generator import COST_MIXES, GeneratorSettings, for_agent  # noqa: F401
