"""Shim."""

from calbench_eval.run.jobs import keeping_global_generators, ready, sample_seed, seat_seed  # noqa: F401
