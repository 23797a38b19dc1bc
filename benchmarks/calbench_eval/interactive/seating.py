"""Chooses the task, and seats the teammates."""

import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from functools import partial
from typing import Any

from calbench_agents import Llm, Policy
from calbench_agents.llm.errors import CallError
from calbench_agents.llm.model import Model
from calbench_agents.loading.teams import Roster, Team
from calbench_env import Scenario, generate_scenarios
from calbench_env.errors import FieldError, brief, require_seat
from calbench_env.metrics.score import Weights
from calbench_env.render.text import counted
from calbench_env.text.exchanges import Chat, Completion
from calbench_eval.llm_calls.preflight import check_models
from calbench_eval.llm_calls.usage import warn_of_wait
from calbench_eval.run.seat_models import SeatModels

SMALL_GAME = {"num_agents": 5, "num_slots": 6, "num_meetings": 2}  # The weights of `learned` are for five agents.
PERSON = "human"
"""The name of the person's policy in a trace."""

_CANDIDATES, _FEW_CANDIDATES = 90, 3
_QUICK_TO_SOLVE = 1000  # Agents times slots times meetings.


def generated_task(seat: int, seed: int, settings: Mapping[str, Any]) -> Scenario:
    """A new task, if possible one in which the seat first follows, and so sees how a leader goes about it."""
    sizes: dict[str, Any] = {**SMALL_GAME, **settings}
    quick = sizes["num_agents"] * sizes["num_slots"] * sizes["num_meetings"] <= _QUICK_TO_SOLVE

    def variety(task: Scenario) -> tuple[int, bool]:
        leads = [meeting.leader == seat for meeting in task.meetings if seat in meeting.participants]
        return len(set(leads)), leads[:1] == [False]

    return max(generate_scenarios(_CANDIDATES if quick else _FEW_CANDIDATES, seed=seed, **sizes), key=variety)


def chosen_task(tasks: Sequence[Scenario], wanted: str | None) -> Scenario:
    """The task with this id, or else at this position."""
    if not tasks:
        raise FieldError("tasks", "the file has no task")
    known = {str(number): task for number, task in enumerate(tasks)} | {task.task_id: task for task in tasks}
    if wanted is not None and wanted not in known:
        choices = f"give an id, such as {tasks[0].task_id!r}, or a number from 0 to {len(tasks) - 1}"
        raise FieldError("task", f"there is no task {brief(wanted)}; {choices}")
    return tasks[0] if wanted is None else known[wanted]


def seat_names(task: Scenario, seat: int, teammates: str) -> list[str]:
    """The SPEC in each seat, with `PERSON` in the person's."""
    require_seat("seat", seat, task.num_agents)
    if seat not in (attending := sorted({agent for meeting in task.meetings for agent in meeting.participants})):
        raise FieldError("seat", f"agent {seat} has no meeting in this task; try {counted('seat', attending)}")
    given, others = Team(teammates).names, task.num_agents - 1
    if not all(given) or len(given) not in (1, others):
        raise FieldError("team", f"give one policy, or one for each of the {others} other seats, not {teammates!r}")
    names = list(given) * (others // len(given))
    return [*names[:seat], PERSON, *names[seat:]]


def make_teammates(task: Scenario, seat: int, names: Sequence[str], llm: Mapping[str, Any]) -> dict[int, Policy]:
    """The policy in each other seat. Each model is called once, so that a wrong key or name shows before play."""
    with redirect_stdout(sys.stderr):
        # A roster wants a policy in every seat, so `idle` holds the person's.
        roster = Roster({"the team": ["idle" if place == seat else name for place, name in enumerate(names)]}, [task])
        check_models(SeatModels(roster, task, llm, Weights()).distinct_models())
        teammates = {place: roster.make(name) for place, name in enumerate(names) if place != seat}
    for policy in teammates.values():
        if isinstance(policy, Llm):
            policy.caller = _call
    return teammates


def _call(model: Model, chat: Chat, seed: int) -> Completion:
    return model.complete(chat, seed, partial(_wait, model))


def _wait(model: Model, error: CallError, seconds: float) -> None:
    warn_of_wait(model, error, seconds)
    time.sleep(seconds)
