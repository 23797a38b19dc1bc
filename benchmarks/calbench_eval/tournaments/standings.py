"""Shim."""

from calbench_eval.tournaments.run import STANDINGS_FILES, PolicyBlock, Standings, standings_of  # noqa: F401
