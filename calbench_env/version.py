"""The distribution's version and packages, and the environment's version."""

__version__ = "0.2.0"

PACKAGES = ("calbench_env", "calbench_agents", "calbench_training", "calbench_eval")

# Increase this with any change to the rules, spaces or reward, and keep the old version available.
ENV_VERSION = 0
