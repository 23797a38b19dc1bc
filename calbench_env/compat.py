"""Keeps the module paths of earlier releases importable, for the programs, SPECs and pickles that name them."""

import importlib
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

# By package, each released module and where it is now.
_MOVED = {
    "calbench_agents": {
        "controls": "baselines.controls",
        "dsm": "baselines.dsm",
        "imap": "baselines.imap",
        "registry": "loading.specs",
        "sd_map": "baselines.sd_map",
        "teams": "loading.teammates",
    },
    "calbench_training": {
        "buffer": "sb3.buffer",
        "network": "sb3.policy",
        "run": "trainer.loop",
        "vec_env": "sb3.vec_env",
    },
    "calbench_eval": {"plan": "run.plan", "runner": "run.runner", "summary": "results.summary"},
}
ALIASES = {f"{top}.{old}": f"{top}.{new}" for top, moved in _MOVED.items() for old, new in moved.items()}


class _AliasImporter(MetaPathFinder, Loader):
    """Importing an old path gives the very module of the new one. Nothing is imported until it is asked for."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in ALIASES else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(ALIASES[module.__name__])


def install() -> None:
    sys.meta_path.append(_AliasImporter())
