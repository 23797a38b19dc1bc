"""The game compiled with Numba, to step many games at once. `env.py` is the Gymnasium adapter and calls `kernel.py`.

This is a compiled version of `rules`, `encoding`, `turns`, `metrics`, the generator and the oracle's search, without
free text. Those modules define the game, and the lockstep tests in `tests/env` check that this package agrees.
"""

from typing import TYPE_CHECKING, Any

from gymnasium.vector import AutoresetMode

if TYPE_CHECKING:
    from calbench_env.vector.env import CalBenchVectorEnv


def vector_env(
    num_envs: int = 1024,
    *,
    seed: int | None = None,
    num_threads: int | None = None,
    copy: bool = True,
    autoreset_mode: AutoresetMode | str = AutoresetMode.SAME_STEP,
    **settings: Any,
) -> "CalBenchVectorEnv":
    """Create a Gymnasium `VectorEnv` for self-play, with the `settings` of `env()`. See docs/reference/vector.md."""
    from calbench_env.vector.env import CalBenchVectorEnv  # Imported late, because Numba is slow to load.

    return CalBenchVectorEnv(
        num_envs, seed=seed, num_threads=num_threads, copy=copy, autoreset_mode=autoreset_mode, **settings
    )
