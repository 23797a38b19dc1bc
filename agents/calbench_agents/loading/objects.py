"""Policies that are given as Python objects in place of a SPEC: an instance, a class, or a function that makes one."""

import inspect
from copy import deepcopy
from functools import partial
from typing import Any

from calbench_agents.policy import Policy
from calbench_env.errors import InputError, brief
from calbench_env.single import PolicyMaker

Member = str | Policy | PolicyMaker
"""What can fill a seat."""


def is_instance(given: object) -> bool:
    """Whether it is a policy itself. One may be callable too, as a PyTorch module is."""
    return not inspect.isclass(given) and callable(getattr(given, "act", None))


def maker_of(given: Any) -> PolicyMaker:
    """An instance is copied as it is now, and again for each seat: seats that shared it could share what they see."""
    if is_instance(given):
        try:
            return partial(deepcopy, deepcopy(given))
        except Exception as error:
            problem = f"cannot be copied for each seat ({error}); give a function that makes one"
            raise InputError(f"{name_of(given)} {problem}") from None
    if not callable(given):
        raise InputError(f"should be a SPEC, a policy or a function that makes one, got {brief(given)}")
    maker: PolicyMaker = given
    return maker


def name_of(given: object) -> str:
    if isinstance(given, partial):
        return name_of(given.func)
    return (given.__name__ if inspect.isclass(given) or inspect.isroutine(given) else type(given).__name__).strip("<>")
