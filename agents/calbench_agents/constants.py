"""What a script can set on a policy's class or in its module, where no digest of its files would see it."""

import json
import sys
from collections.abc import Iterator
from contextlib import suppress

from calbench_agents.digests import digest, helpers_of, is_ours
from calbench_agents.registry import module_of


def constants(spec: str, policy: object) -> dict[str, str]:
    """By name, a digest of each plain, public value in the classes and modules of a user's policy."""
    modules = filter(None, [module_of(spec), *map(sys.modules.get, helpers_of(spec))])
    classes = [base for base in reversed(type(policy).__mro__) if not is_ours(base)]
    return {f"{name} of {spec}": value for owner in (*modules, *classes) for name, value in _plain(owner)}


def _plain(owner: object) -> Iterator[tuple[str, str]]:
    for name, value in list(vars(owner).items()):
        if not name.startswith("_"):
            with suppress(TypeError, ValueError, RecursionError):
                yield name, digest([json.dumps(value).encode()])
