"""Digests of CalBench's own code and prompts, which a run's folder records."""

from functools import cache
from importlib import import_module
from pathlib import Path

import calbench_env
from calbench_env.io.hashing import digest
from calbench_env.upgrade import RELEASED_PROMPTS
from calbench_env.version import PACKAGES


@cache
def package_digest() -> str:
    """The digest of all our code. It is not part of a run's identity, so later releases can resume the run."""
    files = (path for package in PACKAGES for path in sorted(Path(*import_module(package).__path__).rglob("*.py")))
    later_prompts = sorted(Path(*calbench_env.__path__).glob("text/templates/*/*.jinja"))
    return digest([*(path.read_bytes() for path in (*files, *later_prompts)), prompts_digest().encode()])


@cache
def prompts_digest() -> str:
    """The digest of our first templates and labels. If it changed, finished games load but new calls are refused."""
    return RELEASED_PROMPTS
