"""What makes runs with a model quick to test."""

from calbench_env import Scenario, load_suite, save_scenarios

TASKS = ("--tasks", "tasks.jsonl")
ROUND = 12
"""The calls that a team of models makes in one round, if it plays IMAP."""


def short_tasks(rounds=1, count=2):
    """The first tasks of the suite `varied`, cut to their first rounds. Every seat plays in the first two."""
    return [Scenario(task.task_id, task.calendars, task.meetings[:rounds]) for task in load_suite("varied")[:count]]


def save_short_tasks(rounds=1, count=2):
    save_scenarios("tasks.jsonl", short_tasks(rounds, count))


def skip_plots(monkeypatch):
    """They take most of a small report's time."""
    monkeypatch.setattr("calbench_eval.reporting.plots.plots_of", lambda *_: [])
