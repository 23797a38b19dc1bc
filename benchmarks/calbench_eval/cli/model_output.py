"""Shim."""

from calbench_eval.cli.model_flags import print_previews, print_spending, warn_of_limits  # noqa: F401
