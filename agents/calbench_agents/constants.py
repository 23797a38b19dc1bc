"""What a script can set on a policy's class or in its module, where no digest of its files would see it."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from calbench_agents.digests import digest, helpers_of, is_ours
from calbench_agents.registry import module_of


def constants(spec: str, policy: object) -> dict[str, str]:
    """By name, a digest of each plain, public value in the classes and modules of a user's policy."""
    classes = [base for base in type(policy).__mro__ if not is_ours(base)]
    modules = [sys.modules.get(base.__module__) for base in classes if base.__module__ != "__main__"]
    if not spec.startswith("__main__:"):  # A script's own values go along with its class.
        modules += [module_of(spec), *map(sys.modules.get, helpers_of(spec))]
    found = defaultdict[str, str](str)
    for owner in (*filter(None, modules), *classes):
        for name, value in _plain(owner):
            found[f"{name} of {spec}"] += value  # Two owners may use one name.
    return dict(found)


def _plain(owner: object) -> Iterator[tuple[str, str]]:
    for name, value in list(vars(owner).items()):
        if not name.startswith("_"):
            with suppress(TypeError, ValueError, RecursionError):
                yield name, digest([json.dumps(value).encode()])
