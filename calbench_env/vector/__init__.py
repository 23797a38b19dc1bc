"""The game compiled with Numba, for many games at once. `env.py` is the adapter, and `kernel.py` the way in.

It is a twin of `rules`, `encoding`, `metrics`, the generator and the oracle's search, for turns that are built from
integer actions. Those are the definition, and `tests/test_vector_lockstep.py` holds this package to them.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from calbench_env.vector.env import CalBenchVectorEnv


def vector_env(
    num_envs: int = 1024, *, seed: int | None = None, num_threads: int | None = None, copy: bool = True, **settings: Any
) -> "CalBenchVectorEnv":
    """A Gymnasium `VectorEnv` for self-play, with the `settings` of `env()`. See docs/vector.md."""
    from calbench_env.vector.env import CalBenchVectorEnv  # Nothing else imports Numba, which is slow to load.

    return CalBenchVectorEnv(num_envs, seed=seed, num_threads=num_threads, copy=copy, **settings)
