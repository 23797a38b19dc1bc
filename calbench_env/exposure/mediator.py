"""Shim."""

from calbench_env.exposure.measure import mediated_game, mediator_exposure  # noqa: F401
