"""The game compiled with Numba, to step many games at once.

`env.py` is the Gymnasium adapter. It drives `engine.py`, which owns the arrays and calls the compiled `kernel.py`.
The compiled modules repeat `rules`, `encoding`, `turns`, `metrics`, the generator and the oracle's search, without free
text. Those define the game, and the lockstep tests in `tests/env` check that this package agrees.
"""

import warnings
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any

from calbench_env.errors import FieldError

if TYPE_CHECKING:
    from calbench_env.vector.env import CalBenchVectorEnv


def vector_env(num_envs: int = 1024, *, teammates: Any = None, **settings: Any) -> "CalBenchVectorEnv":
    """Create a Gymnasium `VectorEnv`. `CalBenchVectorEnv` describes the settings.

    With no `teammates`, it is for self-play. Otherwise each game has one learning `seat`, by default drawn among those
    who attend a meeting. `teammates` is a SPEC, a population or a policy, or a list with one for each other seat.
    """
    from calbench_env.vector.env import CalBenchVectorEnv  # Imported late, because Numba is slow to load.
    from calbench_env.vector.uncompiled import UncompiledVectorEnv

    if teammates is None:
        if settings.get("seat") is not None:
            raise FieldError("seat", "needs teammates; in self-play every seat takes actions")
        return CalBenchVectorEnv(num_envs, **settings)
    compiled = entry_points(group="calbench.teammates")["compile"].load()(teammates)
    if not isinstance(compiled, str):
        return CalBenchVectorEnv(num_envs, teammates=compiled, **settings)
    env: Any = UncompiledVectorEnv(num_envs, teammates=teammates, **settings)
    problem = f"{compiled} is not compiled, as partners and the paper's baselines are"
    warnings.warn(f"{problem}, so these games run in Python, about 100 times slower", stacklevel=2)
    return env  # type: ignore[no-any-return]
