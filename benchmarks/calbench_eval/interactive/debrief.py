"""What the person is told once the game is over. Only this may show what their view hid."""

from collections.abc import Iterator

from calbench_env import Metrics, solve
from calbench_env.metrics.leakage import FULL_LEAK, UNIT, RoundLeakage
from calbench_env.render.text import counted, render_text
from calbench_env.rules.game import Game, Round
from calbench_env.rules.resolution import Failure
from calbench_env.traces.files import Trace
from calbench_eval.interactive.terminal import Terminal
from calbench_eval.interactive.wording import joined, names, table
from calbench_eval.reporting.replay_oracle import plan_of

_MOST_CELLS = 200  # More calendars than this would push the result off the screen.
_FAILURES = {
    Failure.DECLINED: "{} declined",
    Failure.INVALID: "{} gave no valid booking",
    Failure.MISMATCH: "not everyone booked the same slot",
    Failure.HALF_MOVED: "{} did not move an earlier meeting as the others did",
}


def debrief(terminal: Terminal, trace: Trace, seat: int) -> None:
    game, metrics, task = trace.game, trace.stored.metrics, trace.game.scenario
    assert metrics is not None
    terminal.say("", f"== Game over: {metrics.scheduled} of {metrics.meetings} meetings scheduled.")
    if task.num_agents * task.num_slots <= _MOST_CELLS:
        terminal.say(f"The calendars at the start (you were agent {seat}):")
        terminal.show(*(f"  {line}" for line in render_text(Game(task)).splitlines()[1:]))
    terminal.say("", "The oracle knows every calendar and meeting in advance, and finds the cheapest plan:")
    terminal.show(*table(list(_plans(trace, metrics, seat))))
    terminal.say(*_costs(trace, metrics, seat))

    terminal.say("", "What you gave away, in VPS (a stated slot leaks 0.5 to each agent, a proposal 0.245):")
    given_away = [_own_leakage(game, number, seat) for number in range(len(game.rounds))]
    leaks = [line for each in zip(game.rounds, given_away, strict=True) for line in _slots_given_away(*each, seat)]
    leaks += [
        f'M{game.rounds[leak.round].meeting.id}, to {names(leak.to, seat)}: your private label "{leak.label}"'
        for leak in trace.stored.leaks or ()
        if leak.agent == seat
    ]
    terminal.say(*leaks or ["Nothing."], prefix="  ")
    sent = sum(sum(leakage.by_subject.values()) for leakage in given_away) / UNIT
    terminal.say(f"You leaked {sent:g} of the team's {metrics.vps:g}.")
    terminal.say("", f"Score: {metrics.score:.3f}. The best is 0, and a failed meeting costs 1.")


def _plans(trace: Trace, metrics: Metrics, seat: int) -> Iterator[list[str]]:
    plan = plan_of(trace, trace.game.scenario.task_id, {})
    oracle = {meeting: (slot, cost) for meeting, slot, cost in (plan["meetings"] if plan else ())}
    yield ["meeting", "oracle's slot", "cost", "your team's slot", "cost", ""]
    for part, record in zip(metrics.rounds, trace.game.rounds, strict=True):
        best = map(str, oracle.pop(part.meeting_id, "--"))
        if part.slot is None:
            why = _FAILURES[Failure(part.failure or "")].format(names(part.culprits or part.participants, seat))
            yield [f"M{part.meeting_id}", *best, "-", "-", f"failed: {why}"]
        else:
            last = trace.game.calendars[record.meeting.leader].index(record.meeting)
            moved = f"later moved to slot {last}" if last != part.slot else ""
            yield [f"M{part.meeting_id}", *best, str(part.slot), str(part.cost), moved]
    for meeting, (slot, cost) in oracle.items():
        if cost:
            yield [f"M{meeting}", str(slot), str(cost), "", "", "an earlier meeting, which the oracle moves"]


def _costs(trace: Trace, metrics: Metrics, seat: int) -> Iterator[str]:
    paid = f"The team paid {metrics.cost}, of which you paid {metrics.agents[seat].cost}."
    if metrics.oracle_status == "optimal":
        yield f"{paid} The oracle pays {metrics.oracle_cost}, so the excess cost is {metrics.excess_cost}."
    else:
        yield f"{paid} The oracle ran out of time, and would pay at least {metrics.oracle_cost}."
    task = trace.game.scenario
    if metrics.scheduled < metrics.meetings and (whole := solve(task, seconds=trace.settings.oracle_seconds)).slots:
        plan = joined(f"M{meeting} in slot {slot}" for meeting, slot in whole.slots)
        yield f"That leaves out what failed. To hold every meeting, it would put {plan}, and pay {whole.cost}."


def _own_leakage(game: Game, number: int, seat: int) -> RoundLeakage:
    """What the seat's own messages gave away in a round."""
    leakage = RoundLeakage(game, number)
    for place, message in enumerate(game.rounds[number].messages):
        if message.sender == seat:
            leakage.add(place)
    return leakage


def _slots_given_away(record: Round, leakage: RoundLeakage, seat: int) -> Iterator[str]:
    peaks: dict[int, dict[tuple[int, int], int]] = {}  # By observer, then by subject and slot.
    for (subject, observer), own in leakage.peaks.items():
        peaks.setdefault(observer, {}).update({(subject, slot): leak for slot, leak in own.items()})
    observers: dict[str, list[int]] = {}
    for observer, known in sorted(peaks.items()):
        slots: dict[str, list[int]] = {}
        for (subject, slot), leak in sorted(known.items()):
            whose = "" if subject == seat else f" of agent {subject}"
            slots.setdefault(f"{whose} ({'stated' if leak == FULL_LEAK else 'proposed'})", []).append(slot)
        if slots:
            told = "; ".join(counted("slot", named) + how for how, named in slots.items())
            observers.setdefault(told, []).append(observer)
    for told, agents in observers.items():
        yield f"M{record.meeting.id}, to {names(agents, seat)}: {told}"
