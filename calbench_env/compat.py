"""Keeps the module paths of earlier releases importable, for the programs, SPECs and pickles that name them."""

import importlib
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

# By package, each released module and where it is now.
_AGENTS = {"baseline": "baselines.base", "registry": "loading.specs", "teams": "loading.teammates"}
_AGENTS |= {name: f"baselines.{name}" for name in ("controls", "dsm", "imap", "sd_map")}
_TRAINING = {"buffer": "sb3.buffer", "network": "sb3.policy", "run": "trainer.loop", "vec_env": "sb3.vec_env"}
_EVAL = {"plan": "run.plan", "runner": "run.runner", "summary": "results.summary"}
_MOVED = {"calbench_agents": _AGENTS, "calbench_training": _TRAINING, "calbench_eval": _EVAL}
ALIASES = {f"{top}.{old}": f"{top}.{new}" for top, moved in _MOVED.items() for old, new in moved.items()}


class _AliasImporter(MetaPathFinder, Loader):
    """Importing an old path gives the very module of the new one. Nothing is imported until it is asked for."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in ALIASES else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(ALIASES[module.__name__])


def moved_module(package: str, name: str) -> ModuleType:
    """Serve an old path as an attribute of its package, as in `calbench_eval.runner.Run`."""
    if f"{package}.{name}" not in ALIASES:
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    return importlib.import_module(f"{package}.{name}")


sys.meta_path.append(_AliasImporter())
