"""Lists the public names, arguments, settings, flags and columns. Running this file pins any new ones."""

import dataclasses
import enum
import importlib
import inspect
import json
import sys
from importlib.metadata import entry_points

import pydantic

from calbench_eval.cli import calbench
from calbench_eval.results.rows import COLUMNS
from helpers import FIXTURES

PINNED = FIXTURES / "public.json"
PACKAGES = ("calbench_env", "calbench_env.encoding", "calbench_agents", "calbench_training", "calbench_eval")
# What the exported functions return, and where their keyword settings are defined.
REACHED = {
    "calbench_env.aec": ["CalBenchEnv"],
    "calbench_env.parallel": ["CalBenchParallelEnv"],
    "calbench_env.single": ["SeatEnv"],
    "calbench_env.text.env": ["TextEnv"],
    "calbench_env.settings": ["EnvSettings"],
    "calbench_env.scenarios.settings": ["GeneratorSettings"],
    "calbench_env.metrics.score": ["Weights"],
    "calbench_env.metrics.results": ["AgentMetrics", "RoundMetrics"],
    "calbench_env.metrics.intervals": ["Estimate"],
    "calbench_env.oracle": ["Solution"],
    "calbench_env.traces.files": ["Trace"],
    "calbench_agents.llm.settings": ["ModelSettings"],
    "calbench_agents.teams": ["seat_env"],
    "calbench_training.recipe": ["Evaluation", "Imitation", "Ppo", "Rllib", "Variant"],
    "calbench_training.run": ["Training"],
    "calbench_eval.plan": ["RunOptions"],
    "calbench_eval.runner": ["Run"],
    "calbench_eval.summary": ["Summary"],
    "calbench_eval.auditing.run": ["Audit"],
}
_NEEDS_RAY = "rllib_config"  # on_ray/test_rllib.py calls it.


def parameters(function):
    """One that may be given by position has its place, and one that may be left out has `=`."""
    found = []
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind)
        plain = isinstance(each.default, int | float | str | None)
        default = "" if each.default is each.empty else f"={each.default!r}" if plain else "="
        found.append(stars or f"{'' if each.kind is each.KEYWORD_ONLY else f'{place}:'}{each.name}{default}")
    return found


def describe(name, value):
    if inspect.isroutine(value):
        return {f"{name}()": parameters(value)}
    if not inspect.isclass(value):
        return {name: []}
    if issubclass(value, enum.Enum):
        return {name: [f"{member.name}={member.value}" for member in value]}
    if issubclass(value, pydantic.BaseModel):
        return {name: list(value.model_fields)}
    ours = [vars(base) for base in reversed(value.__mro__) if base.__module__.startswith("calbench")]
    members = {key for space in ours for key in space if not key.startswith("_")}
    members |= {field.name for field in dataclasses.fields(value)} if dataclasses.is_dataclass(value) else set()
    found = {name: sorted(members)}
    if any("__init__" in space or "__new__" in space for space in ours):
        found[f"{name}()"] = parameters(value)
    methods = (key for key in sorted(members) if inspect.isroutine(getattr(value, key, None)))
    return found | {
        f"{name}.{key}()": parameters(getattr(value, key)) for key in methods if callable(getattr(value, key))
    }


def surface():
    found = {"policies": sorted(entry.name for entry in entry_points(group="calbench.policies"))} | COLUMNS
    for name, command in calbench.commands.items():
        found[f"calbench {name}"] = [flag for each in command.params for flag in (*each.opts, *each.secondary_opts)]
    for home, names in (dict.fromkeys(PACKAGES) | REACHED).items():
        module = importlib.import_module(home)
        for name in names or module.__all__:
            found |= describe(f"{home}.{name}", None if name == _NEEDS_RAY else getattr(module, name))
    return found


def broken(pinned, now):
    """What a program that was written against `pinned` could trip on."""
    gone = [name for name in pinned if name not in now]
    gone += [f"{name}: {part}" for name, parts in pinned.items() for part in parts if part not in now.get(name, parts)]
    calls = {name: now[name] for name in pinned if name.endswith("()") and name in now}
    required = [(name, part) for name, parts in calls.items() for part in parts if "=" not in part and "*" not in part]
    return gone + [f"{name} now needs {part}" for name, part in required if part not in pinned[name]]


if __name__ == "__main__":
    if (faults := broken(json.loads(PINNED.read_text()), current := surface())) and "--break" not in sys.argv:
        raise SystemExit(f"this would break users' programs; put each in CHANGELOG.md, and add --break: {faults}")
    lines = [f"{json.dumps(name)}: {json.dumps(parts)}" for name, parts in sorted(current.items())]
    PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
