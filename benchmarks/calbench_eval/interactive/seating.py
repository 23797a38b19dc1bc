"""Chooses the task, and seats the teammates."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from typing import Any

from calbench_agents import Policy
from calbench_agents.loading.teams import Roster, Team
from calbench_env import InputError, Scenario, generate_scenarios, load_scenarios, load_suite
from calbench_env.errors import FieldError, brief, require_seat
from calbench_env.metrics.score import Weights
from calbench_env.render.text import counted
from calbench_eval.llm_calls.calls import check_models
from calbench_eval.run.seat_models import SeatModels

SMALL_GAME = {"num_agents": 5, "num_slots": 6, "num_meetings": 2}  # The weights of `learned` are for five agents.
_CANDIDATES, _FEW_CANDIDATES = 90, 3
_QUICK_TO_SOLVE = 1000  # Agents times slots times meetings.


def choose_task(
    seat: int, seed: int, suite: str | None, tasks: str | None, task: str | None, **settings: Any
) -> Scenario:
    """The task with the id or position `task` in a suite or a file, or else a generated one."""
    given = {name: value for name, value in settings.items() if value is not None}
    if suite is None and tasks is None:
        if task is not None:
            raise FieldError("task", "needs --suite or --tasks; for another generated task, change --seed")
        return generated_task(seat, seed, given)
    if suite is not None and tasks is not None:
        raise InputError("give --suite or --tasks, not both")
    if given:
        raise FieldError(next(iter(given)), "is for a generated task, so it cannot go with --suite or --tasks")
    listed = load_scenarios(str(tasks)) if suite is None else load_suite(suite)
    if not listed:
        raise FieldError("tasks", "the file has no task")
    known = {str(number): each for number, each in enumerate(listed)} | {each.task_id: each for each in listed}
    if task is not None and task not in known:
        choices = f"give an id, such as {listed[0].task_id!r}, or a number from 0 to {len(listed) - 1}"
        raise FieldError("task", f"there is no task {brief(task)}; {choices}")
    return listed[0] if task is None else known[task]


def generated_task(seat: int, seed: int, settings: Mapping[str, Any]) -> Scenario:
    """A new task, if possible one in which the seat first follows, and so sees how a leader goes about it."""
    sizes: dict[str, Any] = {**SMALL_GAME, **settings}
    quick = sizes["num_agents"] * sizes["num_slots"] * sizes["num_meetings"] <= _QUICK_TO_SOLVE

    def variety(task: Scenario) -> tuple[int, bool]:
        leads = [meeting.leader == seat for meeting in task.meetings if seat in meeting.participants]
        return len(set(leads)), leads[:1] == [False]

    return max(generate_scenarios(_CANDIDATES if quick else _FEW_CANDIDATES, seed=seed, **sizes), key=variety)


def seat_names(task: Scenario, seat: int, teammates: str) -> list[str]:
    """The SPEC in each seat, with "human" in the person's."""
    require_seat("seat", seat, task.num_agents)
    if seat not in task.attendees:
        raise FieldError("seat", f"agent {seat} has no meeting in this task; try {counted('seat', task.attendees)}")
    given, others = Team(teammates).names, task.num_agents - 1
    if not all(given) or len(given) not in (1, others):
        raise FieldError("team", f"give one policy, or one for each of the {others} other seats, not {teammates!r}")
    names = list(given) * (others // len(given))
    return [*names[:seat], "human", *names[seat:]]


def make_teammates(task: Scenario, seat: int, names: Sequence[str], llm: Mapping[str, Any]) -> list[Policy | None]:
    """The policy in each other seat. Each model is called once, so that a wrong key or name shows before play."""
    with redirect_stdout(sys.stderr):
        # A roster wants a policy in every seat, so `idle` holds the person's.
        roster = Roster({"the team": ["idle" if place == seat else name for place, name in enumerate(names)]}, [task])
        check_models(SeatModels(roster, task, llm, Weights()).distinct_models())
        return [None if place == seat else roster.make(name) for place, name in enumerate(names)]
