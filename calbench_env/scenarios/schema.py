"""Shim."""

from calbench_env.scenarios.files import FORMAT_KEY, FORMAT_VERSION, parse_scenario, scenario_to_json  # noqa: F401
