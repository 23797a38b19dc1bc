"""What a script can set on a policy's classes or in its modules, where no digest of its files would see it."""

import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress

from calbench_agents.loading.source_digests import helpers_of, is_ours
from calbench_agents.loading.specs import ResolvedSpec
from calbench_env.io.hashing import digest

Constants = dict[str, dict[str, str]]
"""By module or class, and then by name, a digest of each plain, public value."""


def modules_behind(spec: ResolvedSpec, policy: object) -> list[str]:
    """The names of the loaded modules of a user's policy. A script is left out: its values go along with its class."""
    names = [*(base.__module__ for base in type(policy).__mro__), *helpers_of(spec, policy)]
    loaded = filter(None, [spec.module, *map(sys.modules.get, names)])
    return [module.__name__ for module in loaded if module.__name__ != "__main__" and not is_ours(module)]


def constants(policy: object, modules: Iterable[str]) -> Constants:
    """In those of the modules that this process has loaded, and in the policy's classes."""
    owners: dict[str, object] = {name: sys.modules[name] for name in modules if name in sys.modules}
    owners |= {f"class {depth}": base for depth, base in enumerate(type(policy).__mro__) if not is_ours(base)}
    return {name: dict(_plain(owner)) for name, owner in owners.items()}


def _plain(owner: object) -> Iterator[tuple[str, str]]:
    for name, value in list(vars(owner).items()):
        if not name.startswith("_"):
            with suppress(TypeError, ValueError, RecursionError):
                yield name, digest([json.dumps(value).encode()])
