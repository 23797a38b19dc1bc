"""The game compiled with Numba, to step many games at once.

`env.py` is the Gymnasium adapter. It drives `engine.py`, which owns the arrays and calls the compiled `kernel.py`.
The compiled modules repeat `rules`, `encoding`, `turns`, `metrics`, the generator and the oracle's search, without free
text. Those define the game, and the lockstep tests in `tests/env` check that this package agrees.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from calbench_env.vector.env import CalBenchVectorEnv


def vector_env(num_envs: int = 1024, **settings: Any) -> "CalBenchVectorEnv":
    """Create a Gymnasium `VectorEnv` for self-play. `CalBenchVectorEnv` describes the settings."""
    from calbench_env.vector.env import CalBenchVectorEnv  # Imported late, because Numba is slow to load.

    return CalBenchVectorEnv(num_envs, **settings)
