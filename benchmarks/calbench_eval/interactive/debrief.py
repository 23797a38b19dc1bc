"""What the person is told once the game is over. Only this may show what their view hid."""

from collections.abc import Iterator

from calbench_env import Metrics, solve
from calbench_env.metrics.leakage import FULL_LEAK, UNIT, RoundLeakage
from calbench_env.render.text import counted, render_text
from calbench_env.rules.game import Game
from calbench_env.rules.resolution import Failure
from calbench_env.traces.files import Trace
from calbench_eval.interactive.terminal import names, say, show, show_table
from calbench_eval.reporting.replay_oracle import plan_of

_MOST_CELLS = 200  # More calendars than this would push the result off the screen.
_FAILURES = {
    Failure.DECLINED: "{} declined",
    Failure.INVALID: "{} gave no valid booking",
    Failure.MISMATCH: "not everyone booked the same slot",
    Failure.HALF_MOVED: "{} did not move an earlier meeting as the others did",
}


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
    if metrics.scheduled < metrics.meetings and (whole := solve(task, seconds=trace.settings.oracle_seconds)).slots:
        plan = " and ".join(f"M{meeting} in slot {slot}" for meeting, slot in whole.slots)
        say(f"That leaves out what failed. To hold every meeting, it would put {plan}, and pay {whole.cost}.")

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
            why = _FAILURES[Failure(part.failure or "")].format(names(part.culprits or part.participants, seat))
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
