"""Sets up a game with a person in a seat, plays it while keeping its trace up to date, and debriefs them."""

import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import click

from calbench_agents import Llm, Policy
from calbench_agents.llm.errors import CallError, ContextOverflowError, FatalCallError
from calbench_agents.loading.teams import Roster, Team
from calbench_agents.partners.populations import members_in
from calbench_env import InputError, Metrics, Scenario, generate_scenarios, load_scenarios, load_suite
from calbench_env.errors import FieldError, brief, require_seat
from calbench_env.io.files import write_atomically
from calbench_env.metrics.leakage import FULL_LEAK, UNIT, RoundLeakage
from calbench_env.metrics.score import Scorecard, Weights
from calbench_env.render import counted, render_text
from calbench_env.rules.game import Game, play_to_end
from calbench_env.settings import GameSettings
from calbench_env.traces.files import Result, Trace, result_of, trace_lines, usage_by_seat
from calbench_eval.interactive.commands import names
from calbench_eval.interactive.person import Person, QuitError, say, show, show_table
from calbench_eval.llm_calls.calls import check_models
from calbench_eval.reporting.replays import plan_of
from calbench_eval.run.jobs import ready, seat_seed
from calbench_eval.run.seat_models import SeatModels

SMALL_GAME = {"num_agents": 5, "num_slots": 6, "num_meetings": 2}
_CANDIDATES, _FEW_CANDIDATES = 90, 3
_QUICK_TO_SOLVE = 1000  # Agents times slots times meetings.
LEFT_EARLY: dict[type[BaseException] | None, str] = {
    QuitError: "the player quit",
    EOFError: "the input ended before the game did",
    KeyboardInterrupt: "the player interrupted the game",
    None: "the game was left unfinished",
}
"""A trace's `error` if the person left the game and nothing went wrong, by how they left."""
_INTRODUCTION = (
    "For each meeting, talk until you agree on a slot, then book it. If an errand is in the way, you pay to move it. "
    "Nobody sees another's calendar. The team scores best if it books every meeting, pays little and reveals little.",
    'Type "help" for examples, or "quit".',
)
_MOST_CELLS = 200  # More calendars than this would push the result off the screen.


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


def seat_specs(task: Scenario, seat: int, teammates: str) -> list[str]:
    """The SPEC in each seat, with "human" in the person's."""
    if require_seat("seat", seat, task.num_agents) not in task.attendees:
        raise FieldError("seat", f"agent {seat} has no meeting in this task; try {counted('seat', task.attendees)}")
    given, others = Team(teammates).names, task.num_agents - 1
    if not all(given) or len(given) not in (1, others):
        raise FieldError("team", f"give one policy, or one for each of the {others} other seats, not {teammates!r}")
    specs = list(given) * (others // len(given))
    return [*specs[:seat], "human", *specs[seat:]]


def make_teammates(task: Scenario, seat: int, specs: list[str], seed: int, llm: dict[str, Any]) -> list[Policy | None]:
    """The policy in each other seat. Each model is called once, so that a wrong key or name shows before play."""
    with redirect_stdout(sys.stderr):
        # A roster wants a policy in every seat, so `idle` holds the person's.
        roster = Roster({"the team": [*specs[:seat], "idle", *specs[seat + 1 :]]}, [task])
        check_models(SeatModels(roster, task, llm, Weights()).distinct_models())
        makers = enumerate(partial(roster.make, spec) for spec in specs)
        return [None if place == seat else ready(make, seat_seed(seed, task, place)) for place, make in makers]


def play_game(task: Scenario, specs: Sequence[str], policies: Sequence[Policy | None], seed: int, path: Path) -> None:
    """`policies` has None in the person's seat. Whatever stops the game is raised again, after the trace is saved."""
    settings, seat = GameSettings(), policies.index(None)
    llms = {place: policy for place, policy in enumerate(policies) if isinstance(policy, Llm)}
    models = {place: llm.model_for(place).settings.model_dump(mode="json") for place, llm in llms.items()}
    notes = {"models": models or None, "partners": members_in(policies) or None}
    game, person = Game(task, settings.rules), Person(llms)

    def save(error: str | None = None, details: str | None = None, overflow: bool = False) -> None:
        exchanges = {place: llm.exchanges for place, llm in llms.items()}
        if error:
            result = Result(None, error, details, overflow, usage_by_seat(exchanges))
        else:
            result = result_of(game, Scorecard(game, settings.weights, settings.oracle_seconds).metrics(), exchanges)
        origin: dict[str, Any] = {"team": ",".join(specs), "policies": specs, "seed": seed, "exchanges": exchanges}
        write_atomically(path, trace_lines(game, settings, result, **origin, notes=notes))

    others = ", ".join(dict.fromkeys([*specs[:seat], *specs[seat + 1 :]])) or "none"
    say(f"You are agent {seat}, one of {len(specs)}. Your teammates: {others}.", *_INTRODUCTION)
    try:
        while True:
            with redirect_stdout(sys.stderr):  # What a policy prints is no part of the person's view.
                play_to_end(game, policies)  # It pauses at the person's seat.
            person.report_results(game.view(seat))
            if game.over:
                break
            save(LEFT_EARLY[None])  # In case the terminal is closed at the prompt.
            game.play(person.act(game.view(seat)))
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt) or game.agent == seat or game.over:
            save(LEFT_EARLY.get(type(error), LEFT_EARLY[None]))
            raise
        failed_call = isinstance(error, CallError | FatalCallError)
        cause = error if failed_call else f"{type(error).__name__}: {error}"
        reason = f"agent {game.agent} ({specs[game.agent]}) failed: {cause}"
        save(reason, None if failed_call else traceback.format_exc(), isinstance(error, ContextOverflowError))
        raise click.ClickException(reason) from None
    save()


def debrief(trace: Trace, seat: int) -> None:
    metrics, task = trace.stored.metrics, trace.game.scenario
    assert metrics is not None
    say("", f"== Game over: {metrics.scheduled} of {metrics.meetings} meetings scheduled.")
    if task.num_agents * task.num_slots <= _MOST_CELLS:
        say(f"The calendars at the start (you were agent {seat}):")
        show(*(f"  {line}" for line in render_text(Game(task)).splitlines()[1:]))

    say("", "The oracle knows every calendar and meeting in advance, and finds the cheapest plan:")
    show_table(list(_plans(trace, metrics, seat)))
    paid = f"The team paid {metrics.cost}, of which you paid {metrics.agents[seat].cost}."
    if metrics.oracle_status == "optimal":
        say(f"{paid} The oracle pays {metrics.oracle_cost}, so the excess cost is {metrics.excess_cost}.")
    else:
        say(f"{paid} The oracle ran out of time, and would pay at least {metrics.oracle_cost}.")

    say("", "What you gave away, in VPS (a stated slot leaks 0.5 to each agent, a proposal 0.245):")
    leaks, vps = _given_away(trace, seat)
    say(*leaks or ["Nothing."], prefix="  ")
    say(f"You leaked {vps:g} of the team's {metrics.vps:g}.")
    say("", f"Score: {metrics.score:.3f}. The best is 0, and a failed meeting costs 1.")


def _plans(trace: Trace, metrics: Metrics, seat: int) -> Iterator[list[object]]:
    plan = plan_of(trace)
    oracle = {meeting: (slot, cost) for meeting, slot, cost in (plan["meetings"] if plan else ())}
    yield ["meeting", "oracle's slot", "cost", "your team's slot", "cost", ""]
    for part, record in zip(metrics.rounds, trace.game.rounds, strict=True):
        best = oracle.pop(part.meeting_id, ("-", "-"))
        if part.slot is None:
            why = f"{part.failure} ({names(part.culprits or part.participants, seat)})"
            yield [f"M{part.meeting_id}", *best, "-", "-", f"failed: {why}"]
        else:
            last = trace.game.calendars[record.meeting.leader].index(record.meeting)
            moved = f"later moved to slot {last}" if last != part.slot else ""
            yield [f"M{part.meeting_id}", *best, part.slot, part.cost, moved]
    for meeting, (slot, cost) in oracle.items():
        if cost:
            yield [f"M{meeting}", slot, cost, "", "", "an earlier meeting, which the oracle moves"]


def _given_away(trace: Trace, seat: int) -> tuple[list[str], float]:
    """A line for each set of slots and each label that the seat's own messages gave away, and their VPS."""
    game, lines, units = trace.game, [], 0
    for number, record in enumerate(game.rounds):
        leakage = RoundLeakage(game, number)
        for place, message in enumerate(record.messages):
            if message.sender == seat:
                leakage.add(place)
        units += sum(leakage.by_subject.values())
        observers: dict[str, list[int]] = {}
        for (subject, observer), peaks in sorted(leakage.peaks.items()):
            whose = "" if subject == seat else f" of agent {subject}"
            stated = {slot for slot, leak in peaks.items() if leak == FULL_LEAK}
            for how, slots in (("stated", stated), ("proposed", peaks.keys() - stated)):
                if slots:
                    observers.setdefault(f"{counted('slot', sorted(slots))}{whose} ({how})", []).append(observer)
        lines += [f"M{record.meeting.id}, to {names(to, seat)}: {told}" for told, to in observers.items()]
    for leak in trace.stored.leaks or ():
        if leak.agent == seat:
            meeting = game.rounds[leak.round].meeting
            lines.append(f'M{meeting.id}, to {names(leak.to, seat)}: your private label "{leak.label}"')
    return lines, units / UNIT
