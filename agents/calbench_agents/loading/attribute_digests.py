"""Digests of a policy's module and class attributes, to detect values that a script set and workers would lack."""

import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress

from calbench_agents.loading.source_digests import helpers_of, is_built_in
from calbench_agents.loading.specs import ResolvedSpec
from calbench_env.io.hashing import digest

Constants = dict[str, dict[str, str]]
"""For each module or class, the digest of each public, JSON-serialisable attribute, by its name."""


def modules_behind(spec: ResolvedSpec, policy: object) -> list[str]:
    """Name the loaded modules of a user's policy, except `__main__`, whose values are pickled with the class."""
    names = [*(base.__module__ for base in type(policy).__mro__), *helpers_of(spec, policy)]
    loaded = filter(None, [spec.module, *map(sys.modules.get, names)])
    return [module.__name__ for module in loaded if module.__name__ != "__main__" and not is_built_in(module)]


def constants(policy: object, modules: Iterable[str]) -> Constants:
    """Digest the attributes of the policy's classes, and of each of `modules` that this process has loaded."""
    owners: dict[str, object] = {name: sys.modules[name] for name in modules if name in sys.modules}
    owners |= {f"class {depth}": base for depth, base in enumerate(type(policy).__mro__) if not is_built_in(base)}
    return {name: dict(_attribute_digests(owner)) for name, owner in owners.items()}


def _attribute_digests(owner: object) -> Iterator[tuple[str, str]]:
    for name, value in list(vars(owner).items()):
        if not name.startswith("_"):
            with suppress(TypeError, ValueError, RecursionError):
                yield name, digest([json.dumps(value).encode()])
