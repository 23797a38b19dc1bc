"""Carries a policy to a worker process, with the values that a script has set in its modules and classes."""

import importlib
import json
import pickle
import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import cloudpickle

from calbench_agents.loading.digests import is_built_in, policy_digest, project_modules
from calbench_agents.loading.specs import resolve
from calbench_agents.loading.teams import Roster, changed_files
from calbench_env import InputError
from calbench_env.errors import FieldError


@dataclass(frozen=True)
class PackedPolicy:
    name: str
    pickled: bytes | None
    """An object, or a class of the user's script. A worker imports any other policy by its SPEC."""
    code: str | None
    modules: dict[str, str]
    """The digests that an imported policy must have."""
    values: dict[str | int, dict[str, bytes]]
    """Pickled attributes, for each module by its name, and for each base class by its place."""

    @classmethod
    def of(cls, roster: Roster, name: str) -> Self:
        spec, policy = roster.specs[name], roster.samples[name]
        try:
            pickled = cloudpickle.dumps(spec) if spec.module_name in (None, "__main__") else None
        except Exception as error:
            problem = f"cannot be sent to a worker ({error}); move it to a file of its own"
            raise FieldError("team", f"{name} {problem}") from None
        owners: dict[str | int, object] = {
            base.__module__: sys.modules.get(base.__module__) for base in type(policy).__mro__
        }
        owners |= project_modules(spec, policy).items()
        owners |= enumerate(type(policy).__mro__)
        values = {
            key: _plain_values(owner)
            for key, owner in owners.items()
            if owner and key != "__main__" and not is_built_in(owner)
        }
        return cls(name, pickled, None if pickled else policy_digest(spec, policy), roster.module_digests(name), values)

    def add_to(self, roster: Roster) -> None:
        try:
            roster.add(pickle.loads(self.pickled) if self.pickled else resolve(self.name))
        except Exception as error:
            cause = error if isinstance(error, InputError) else f"{self.name} could not be unpickled ({error!r})"
            raise FieldError("team", f"in a worker, {cause}") from None
        policy = roster.samples[self.name]
        for key, attributes in self.values.items():
            # A module of a package may be imported only during a game. Any other that is not loaded is the script's.
            if isinstance(key, int) or key in sys.modules or key.partition(".")[0] in sys.modules:
                owner = type(policy).__mro__[key] if isinstance(key, int) else importlib.import_module(key)
                for name, pickled in attributes.items():
                    _set(owner, name, pickle.loads(pickled))
        is_same = self.pickled or policy_digest(roster.specs[self.name], policy) == self.code
        if not is_same or changed_files(self.modules, roster.module_digests(self.name)):
            problem = "its code or its fingerprint is not what it was when the run began"
            raise FieldError("team", f"in a worker, {self.name}: {problem}")


def _plain_values(owner: object) -> dict[str, bytes]:
    """The public attributes that JSON could hold."""
    values = {}
    for name, value in list(vars(owner).items()):
        if not name.startswith("_"):
            with suppress(TypeError, ValueError, RecursionError, AttributeError, pickle.PicklingError):
                json.dumps(value)
                values[name] = pickle.dumps(value)
    return values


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
