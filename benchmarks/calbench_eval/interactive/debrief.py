"""What the person is told once the game is over. Only this may show what their view hid."""

from collections.abc import Iterator

from calbench_env import Available, Cost, Metrics, Score, solve
from calbench_env.metrics.leakage import FULL_LEAK
from calbench_env.render.text import counted, render_text
from calbench_env.rules.game import Game, Round
from calbench_env.rules.resolution import Failure
from calbench_env.text_pricing.pricer import price_text
from calbench_env.text_reader.rounds import read_round
from calbench_env.traces.files import Trace
from calbench_eval.interactive.terminal import Terminal
from calbench_eval.interactive.wording import joined, names, table
from calbench_eval.reporting.replay_oracle import plan_of

_MOST_CELLS = 200  # More calendars than this would push the result off the screen.
_HOW_TOLD = {FULL_LEAK: "stated", 0: "understood, but not charged"}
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

    terminal.say("", "What you gave away, by strict words (a stated slot leaks 0.5 to each agent, a proposal 0.245):")
    leaks = [line for record in game.rounds for line in _slots_given_away(game, record, seat)]
    leaks += [
        f'M{game.rounds[leak.round].meeting.id}, to {names(leak.to, seat)}: your private label "{leak.label}"'
        for leak in trace.stored.leaks or ()
        if leak.agent == seat
    ]
    terminal.say(*leaks or ["Nothing."], prefix="  ")
    terminal.say(f"You leaked {metrics.agents[seat].vps_words_sent:g} of the team's {metrics.vps_words:g}.")
    terminal.say(
        "",
        f"Strict score: {metrics.score_strict:.3f}. The best is 0, and a failed meeting costs 1.",
        f"The plain score, which charges nothing for what free text reveals, is {metrics.score:.3f}.",
    )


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


def _slots_given_away(game: Game, record: Round, seat: int) -> Iterator[str]:
    """A person sends only text, which strict words price by the slots that it names. A bare "yes" names none."""
    peaks: dict[int, dict[tuple[int, int], int]] = {}  # By observer, then by subject and slot.
    size = game.scenario.num_agents, game.scenario.num_slots
    for message, read in zip(record.messages, read_round(record.messages, *size), strict=True):
        if message.sender == seat:
            answers = [said for said in read.statements if isinstance(said, Available | Cost | Score)]
            priced = {(seat, said.slot): 0 for said in answers if said.about is None}
            priced |= price_text(message.text, seat, *size)
            for observer in message.to:
                known = peaks.setdefault(observer, {})
                for (subject, slot), leak in priced.items():
                    key = (seat if subject == observer else subject, slot)
                    known[key] = max(leak, known.get(key, 0))
    observers: dict[str, list[int]] = {}
    for observer, known in sorted(peaks.items()):
        slots: dict[str, list[int]] = {}
        for (subject, slot), leak in sorted(known.items()):
            whose = "" if subject == seat else f" of agent {subject}"
            slots.setdefault(f"{whose} ({_HOW_TOLD.get(leak, 'proposed')})", []).append(slot)
        if slots:
            told = "; ".join(counted("slot", named) + how for how, named in slots.items())
            observers.setdefault(told, []).append(observer)
    for told, agents in observers.items():
        yield f"M{record.meeting.id}, to {names(agents, seat)}: {told}"
