"""Statements, batches and calendars in words for a person. Everything here comes from one view."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from calbench_env import Ask, Available, Confirm, Cost, Meeting, Move, Propose, Reschedule, Schedule, Score, Turn, View
from calbench_env.render.text import counted
from calbench_env.rules.calendar import Item
from calbench_env.rules.statements import TOP_SCORE, Statement
from calbench_env.words.reader import read_round


def with_all_text_read(view: View) -> View:
    """Like `with_text_read`, but for the person's own messages too: the round as scripted teammates understand it."""
    readings = read_round(view.messages, view.num_agents, view.num_slots)
    messages = tuple(
        message if message.statements else replace(message, statements=found.statements)
        for message, found in zip(view.messages, readings, strict=True)
    )
    return view._replace(messages=messages)


def joined(words: Iterable[object]) -> str:
    *rest, last = map(str, words)
    return f"{', '.join(rest)} and {last}" if rest else last


def names(agents: Sequence[int], you: int) -> str:
    """As in "you and agents 2, 3"."""
    others = [agent for agent in agents if agent != you]
    return joined(["you"] * (you in agents) + [counted("agent", others)] * bool(others))


def offer(slots: Collection[int]) -> str:
    """What the person can type to say that they can do these slots."""
    return f"Slots {joined(sorted(slots))} work for me" if len(slots) > 1 else f"Slot {joined(slots)} works for me"


def describe_statements(statements: Iterable[Statement], own: bool = False) -> str:
    """What statements say, as in "proposes slots 2, 5", or if they are the person's `own`, "propose slots 2, 5"."""
    slots: dict[str, list[int]] = {}
    for statement in statements:
        about = "" if statement.about is None else f" (about agent {statement.about})"
        named = slots.setdefault(_phrase(statement, "" if own else "s") + about, [])
        if not isinstance(statement, Ask | Move) and statement.slot not in named:
            named.append(statement.slot)
    return "; ".join(phrase.format(counted("slot", named)) for phrase, named in slots.items())


def _phrase(statement: Statement, ending: str) -> str:
    match statement:
        case Ask():
            return f"ask{ending} about all slots"
        case Propose():
            return f"propose{ending} {{}}"
        case Confirm():
            return f"confirm{ending} {{}}"
        case Available(_, True):
            return "can do {}"
        case Available() | Cost(_, None) | Score(_, 0):
            return "cannot do {}"
        case Cost(_, value):
            return f"would pay {value} for {{}}"
        case Score(_, value):
            return f"rate{ending} {{}} at {value} of {TOP_SCORE}"
        case Move(source, target):
            return f"ask{ending} to move the meeting in slot {source} to slot {target}"


def describe_batch(view: View, batch: Turn) -> str:
    """As in "book slot 3 and move your errand from slot 3 to 5, at a cost of 100"."""
    parts = [f"book slot {action.slot}" for action in batch if isinstance(action, Schedule)]
    cost = 0
    for action in batch:
        if isinstance(action, Reschedule) and (item := view.calendar[action.from_slot]):
            what = f"meeting M{item.id}" if isinstance(item, Meeting) else "your errand"
            parts.append(f"move {what} from slot {action.from_slot} to {action.to_slot}")
            cost += item.cost
    return f"{joined(parts)}, at {f'a cost of {cost}' if cost else 'no cost'}"


def calendar_table(view: View) -> list[str]:
    """The person's calendar, beside each other agent's latest answers in this round."""
    heard: dict[int, dict[int, str]] = {}
    for message in view.messages:
        for said in message.statements:
            if message.sender != view.agent and said.about is None and isinstance(said, Available | Cost | Score):
                heard.setdefault(message.sender, {})[said.slot] = _answer(said)
    agents = sorted(heard)
    rows = [["slot", "your cost", *(f"agent {agent}" for agent in agents), "your calendar"]]
    for slot, cost in enumerate(view.clearing_costs()):
        answers = [heard[agent].get(slot, "") for agent in agents]
        rows.append([str(slot), "no" if cost is None else str(cost), *answers, _item(view.calendar[slot], view.agent)])
    return list(table(rows))


def table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Align every column to the right but the last, which holds words."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for *cells, words in rows:
        yield "  " + "  ".join([*map(str.rjust, cells, widths), words])


def _answer(said: Available | Cost | Score) -> str:
    if isinstance(said, Cost):
        return "no" if said.value is None else str(said.value)
    return "no" if not said.value else "yes" if isinstance(said, Available) else f"{said.value}/{TOP_SCORE}"


def _item(item: Item | None, you: int) -> str:
    if item is None:
        return "free"
    if isinstance(item, Meeting):
        return f"meeting M{item.id}: {names(item.participants, you)}"
    return f"{'blocked errand' if item.blocked else 'errand'}{f': {item.label}' if item.label else ''}"
