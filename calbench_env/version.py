"""The distribution's version and packages, and the environment's version."""

__version__ = "0.1.0"

PACKAGES = ("calbench_env", "calbench_agents", "calbench_training", "calbench_eval")

# Goes up with any change to the rules, spaces or reward; the old version then stays beside the new one.
ENV_VERSION = 0
