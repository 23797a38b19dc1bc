"""What makes two runs the same run. Resuming must never pass one program's games off as another's."""

import hashlib
import inspect
import uuid
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import calbench_agents
import calbench_env
from calbench_agents import Policy
from calbench_agents.registry import find_maker
from calbench_env import Scenario
from calbench_env.jsonfiles import to_line
from calbench_env.scenarios.schema import scenario_to_json
from calbench_env.settings import GameSettings
from calbench_env.version import ENV_VERSION
from calbench_eval.teams import Team, try_policies

_PACKAGES = (calbench_env, calbench_agents)


def identify(teams: Sequence[Team], scenarios: Sequence[Scenario], seed: int, settings: GameSettings) -> dict[str, Any]:
    """Also tries out each policy, so that a bad SPEC stops the run before it starts."""
    policies = try_policies(teams)
    return {
        "env_version": ENV_VERSION,
        "teams": [team.spec for team in teams],
        "policy_code": {name: digest for name, policy in policies.items() if (digest := _policy_digest(name, policy))},
        "tasks": {"count": len(scenarios), "sha256": _digest(to_line(scenario_to_json(s)) for s in scenarios)},
        "seed": seed,
        "settings": settings.model_dump(),
    }


@cache
def package_digest() -> str:
    """Of the game and the built-in policies. It is kept out of the identity, so that later releases open a run."""
    return _digest(path.read_bytes() for package in _PACKAGES for path in sorted(Path(*package.__path__).rglob("*.py")))


def default_folder(identity: dict[str, Any]) -> Path:
    """The same command on the same code resumes, and anything else starts afresh."""
    return Path("runs") / _digest([to_line(identity), package_digest().encode()])[:10]


def _policy_digest(spec: str, policy: Policy) -> str | None:
    ours = ("builtins", "abc", "typing", *(package.__name__ for package in _PACKAGES))
    parts = [
        _source(code)
        for code in (find_maker(spec)[0], *type(policy).__mro__)
        if code.__module__.partition(".")[0] not in ours
    ]
    if own := getattr(policy, "fingerprint", lambda: None)():
        parts.append(str(own).encode())
    return _digest(parts) if parts else None


@cache
def _source(code: Any) -> bytes:
    """The file that defines a class or function, as it was when first seen, which is the code that runs."""
    try:
        return Path(inspect.getfile(code)).read_bytes()
    except (OSError, TypeError):  # Defined in a notebook, say: only this very object is known to be the same.
        return uuid.uuid4().bytes


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()
