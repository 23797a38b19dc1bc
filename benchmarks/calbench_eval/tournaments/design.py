"""Shim."""

from calbench_eval.tournaments.crossplay import Design, spec_of  # noqa: F401
