"""The task's arguments, checked before Inspect starts, and its samples."""

from dataclasses import dataclass
from os import PathLike, fspath
from typing import Any

from inspect_ai.dataset import Sample

from calbench_env import Scenario
from calbench_env.errors import FieldError, brief, require_integer, require_known
from calbench_env.settings import GameSettings
from calbench_env.text.settings import TextSettings
from calbench_eval.results.rows import describe
from calbench_eval.run.plan import RunOptions, chosen_tasks, split_settings
from calbench_eval.run.tasks import read_tasks

_OPTIONS = ("limit", "sample", "nosy", "labels")
_NO_LIMIT = 1000  # The most that a run allows. Inspect limits the games and calls itself.


@dataclass(frozen=True)
class Arguments:
    tasks: list[Scenario]
    team: str
    seed: int
    out: str | None
    options: RunOptions
    settings: GameSettings
    text: dict[str, Any]
    """The text settings that were given."""


def read_arguments(
    suite: str | None, files: object, team: object, seed: int, out: object, given: dict[str, Any]
) -> Arguments:
    if "repeats" in given:
        raise FieldError("repeats", "use Inspect's --epochs")
    named = ("suite", "tasks", "team", "seed", "out")
    require_known(given, [*named, *_OPTIONS, *TextSettings.model_fields, *GameSettings.model_fields])
    given = {name: value for name, value in given.items() if value is not None}
    text = {name: given.pop(name) for name in TextSettings.model_fields if name in given}
    text |= {name: _text(name, text[name]) for name in ("instructions", "prompts") if name in text}
    text = TextSettings(**text).model_dump(mode="json", include=set(text))  # The same in a retry, which reads JSON.
    options, settings = split_settings(given | {"concurrency": _NO_LIMIT})
    if files is None:
        tasks = read_tasks(None if suite is None else _text("suite", suite), (), settings.oracle_seconds)
    elif suite is None:
        paths = [_text("tasks", path) for path in (files if isinstance(files, list) and files else [files])]
        tasks = read_tasks(None, paths, settings.oracle_seconds)
    else:
        raise FieldError("tasks", "give suite or tasks, not both")
    folder = None if out is None else _text("out", out)
    return Arguments(tasks, _text("team", team), require_integer("seed", seed), folder, options, settings, text)


def samples_of(arguments: Arguments) -> list[Sample]:
    """A sample only names its task. Its input is never sent to a model."""
    tasks = chosen_tasks(arguments.tasks, arguments.options)
    return [Sample(f"Task {task.task_id}", id=task.task_id, metadata=describe(task)) for task in tasks]


def _text(field: str, value: object) -> str:
    """Inspect's command line splits text at its commas."""
    parts: list[Any] = value if isinstance(value, list) and value else [value]
    if not all(isinstance(part, str | PathLike) for part in parts):
        raise FieldError(field, f"should be text, got {brief(value)}; Inspect reads values as YAML, so quote it")
    return ",".join(map(fspath, parts))
