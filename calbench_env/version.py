"""The package's version, and the environment's."""

__version__ = "0.1.0"

# Goes up with any change to the rules, spaces or reward; the old version then stays beside the new one.
ENV_VERSION = 0
