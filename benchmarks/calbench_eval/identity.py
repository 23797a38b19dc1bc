"""What makes two runs the same run. Resuming must never pass one program's games off as another's."""

from collections.abc import Mapping, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import calbench_env
from calbench_agents import Policy
from calbench_agents.digests import digest, helpers_digest, policy_digest
from calbench_agents.neighbours import PACKAGES
from calbench_env.files import read_text
from calbench_env.jsonfiles import to_line
from calbench_env.settings import GameSettings
from calbench_env.version import ENV_VERSION
from calbench_eval.tasks import Tasks
from calbench_eval.teams import Team


def identify(
    teams: Sequence[Team], policies: Mapping[str, Policy], tasks: Tasks, seed: int, settings: GameSettings
) -> dict[str, Any]:
    """`policies` has one of each that the teams name."""
    return {
        "env_version": ENV_VERSION,
        "teams": [team.spec for team in teams],
        "policy_code": {name: code for name, policy in policies.items() if (code := policy_digest(name, policy))},
        "policy_helpers": {name: code for name, policy in policies.items() if (code := helpers_digest(name, policy))},
        "tasks": {"count": len(tasks), "sha256": tasks.sha256},
        "seed": seed,
        "settings": settings.model_dump(),
    }


@cache
def package_digest() -> str:
    """Of all our code. It is kept out of the identity, so that later releases open a run."""
    files = (path for package in PACKAGES for path in sorted(Path(*import_module(package).__path__).rglob("*.py")))
    return digest([*(path.read_bytes() for path in files), prompts_digest().encode()])


@cache
def prompts_digest() -> str:
    """Of our templates and labels. Under others a finished run still opens, but no model is called."""
    home = Path(*calbench_env.__path__)
    files = [*sorted(home.glob("text/templates/*.jinja")), home / "labels" / "bank.toml"]
    return digest(read_text(path).encode() for path in files)


def default_folder(identity: dict[str, Any]) -> Path:
    """The same command on the same code resumes, and anything else starts afresh."""
    return Path("runs") / digest([to_line(identity), package_digest().encode()])[:10]
