"""Tasks as verifiers holds them: an id, and one prompt for all. The calendars stay with the environment."""

from functools import cached_property

import verifiers.v1 as vf

from calbench_env import Scenario
from calbench_env.oracle import DEFAULT_SECONDS
from calbench_eval.run.plan import read_tasks

PROMPT = "You play one seat in a game of scheduling meetings. Start with observe. A reply with no tool call forfeits."


class GameTasksetConfig(vf.TasksetConfig):
    suite: str | None = None
    """A built-in suite. With no `tasks`, the default is `standard`."""
    tasks: list[str] | None = None
    """Task files, in place of a suite."""


class GameTaskset(vf.Taskset[vf.Task, GameTasksetConfig]):
    @cached_property
    def scenarios(self) -> dict[str, Scenario]:
        return {task.task_id: task for task in read_tasks(self.config.suite, self.config.tasks or (), DEFAULT_SECONDS)}

    def load(self) -> list[vf.Task]:
        return [vf.Task(vf.TaskData(id=key, name=key, prompt=PROMPT), self.config.task) for key in self.scenarios]
