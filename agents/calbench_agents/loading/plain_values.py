"""The plain values in a policy's modules and classes. A script may have set them, so workers are given a copy."""

import importlib
import json
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from calbench_agents.loading.source_digests import helpers_of, is_built_in
from calbench_agents.loading.specs import ResolvedSpec

PlainValues = dict[str | int, dict[str, bytes]]
"""Pickled attributes by name, for each module (by its name) and class (by its place among the policy's bases)."""


def plain_values(spec: ResolvedSpec, policy: object) -> PlainValues:
    """The public attributes that JSON could hold. Those of `__main__` are left out, as they travel with its classes."""
    names = [*(base.__module__ for base in type(policy).__mro__), *helpers_of(spec, policy)]
    modules = filter(None, [spec.module, *map(sys.modules.get, names)])
    owners: dict[str | int, object] = {module.__name__: module for module in modules if module.__name__ != "__main__"}
    owners.update(enumerate(type(policy).__mro__))
    found = {key: dict(_plain_attributes(owner)) for key, owner in owners.items() if not is_built_in(owner)}
    return {key: values for key, values in found.items() if values}


def set_plain_values(policy: object, values: PlainValues) -> None:
    for key, attributes in values.items():
        if isinstance(key, str) and key not in sys.modules and type(policy).__module__ == "__main__":
            continue  # The script imports this module, but its policy does not use it.
        owner = type(policy).__mro__[key] if isinstance(key, int) else importlib.import_module(key)
        for name, pickled in attributes.items():
            _set(owner, name, pickle.loads(pickled))


def _set(owner: object, name: str, value: Any) -> None:
    """A list or a dict is changed in place, since other code may already hold it."""
    held = vars(owner).get(name)
    if type(held) is type(value) is list:
        held[:] = value
    elif type(held) is type(value) is dict:
        held.clear()
        held.update(value)
    elif name not in vars(owner) or held != value:
        setattr(owner, name, value)


def _plain_attributes(owner: object) -> Iterator[tuple[str, bytes]]:
    for name, value in list(vars(owner).items()):
        if not name.startswith("_"):
            with suppress(TypeError, ValueError, RecursionError, AttributeError, pickle.PicklingError):
                json.dumps(value)
                yield name, pickle.dumps(value)
