"""The state of the games, as arrays of records, and the conversion of scenarios to and from it.

No type depends on the size of a game, so one compilation serves every shape. In the shapes below, N counts agents,
T slots, and C meetings (the new ones in order, then the prior ones).
"""

from itertools import count
from typing import Any, NamedTuple

import numpy as np

from calbench_env.encoding.layout import Layout, SlotAction
from calbench_env.errors import MESSAGES_PER_AGENT
from calbench_env.rules.scenario import Errand, Item, Meeting, Scenario
from calbench_env.vector.numba_adapter import inlined

Array = Any  # Compiled code reads a record's fields as attributes, which no NumPy type describes.

NONE = -1
"""Means no slot or no meeting. As a cost, it means that the slot cannot be cleared."""
TALK, VOLUNTARY, DECISION, OVER = range(4)
FREE, ERRAND, BLOCKED, MEETING = range(4)


def record(**fields: str) -> np.dtype[np.void]:
    return np.dtype(list(fields.items()), align=True)


ITEM = record(kind="i2", meeting="i2", cost="i4")
BOOKING = record(size="i4", leader="i4", cost="i4", home="i4")  # A meeting. `home` is a prior one's starting slot.
GUEST = record(attends="?", speaker="i2")  # `attends` is indexed by agent, and `speaker` by speaking order.
COUNTS = record(new="i4", all="i4")


class Scenarios(NamedTuple):
    """Any number of scenarios, along the first axis."""

    counts: Array  # COUNTS: the numbers of new meetings and of all meetings
    start: Array  # (N, T) ITEM
    meetings: Array  # (C,) BOOKING
    guests: Array  # (C, N) GUEST


GAME = record(
    rng="u8",
    # The position in the order of play.
    round="i8", phase="i8", sweep="i8", position="i8", agent="i8", active="i8", anyone_spoke="?",
    # The messages delivered in this round, and with teammates the learner's seat.
    delivered="i4", learner="i4",
    # The turn being built: the picked slot, counts of messages and statements, and the open message's first statement.
    held="i8", sends="i8", said="i8", opened="i8", addressed="?",
    # The score. `unsolved` means that a meeting has been scheduled since the oracle last ran.
    failed="i8", unsolved="?", oracle_cost="i8", oracle_worst="i8", score="f8",
    cost_scale="f8", vps_scale="f8", message_scale="f8",
)  # fmt: skip
SEAT = record(
    # For the whole game. `share` is the seat's cost in the optimal plan, and `trial_share` in the plan being searched.
    paid="i8", sent="i8", leaked="i8", missed="i8", illegal="i8", share="i8", trial_share="i8", score="f8",
    # For the round. `confirmed` is the latest slot in a `Confirm` to or from the seat, and `choice` is its `Schedule`.
    active="?", has_inbox="?", has_free_slot="?", last_result="i1", confirmed="i4", choice="i4",
    # Whether a teammate plays the seat, so that it needs no observation; which one; and how many `Move`s it has noted.
    scripted="?", member="i4", requests="i4",
    # Indexed by position, not by seat: the agent at that position in the order of play.
    in_order="i4",
)  # fmt: skip
CELL = record(
    # In talk: the clearing cost, a bit for each truthful `SlotAction`, and delivered `Move`s into and from the slot.
    clearing="i4", sayable="u1", moved_into="?", asked_target="i2",
    # In a batch: where the item goes, whether the slot is free so far, and whether its item can still be picked.
    target="i2", free="?", unmoved="?",
    # For the oracle and the generator: whether the current plan has a meeting in this slot.
    booked="?",
)  # fmt: skip
# What one agent has sent to another in this round. `heard` means delivered, and `said` includes the turn being built.
# `place` is the recipient's index among the sender's peers. `peer` is the inverse: the agent at a given peer index.
LINK = record(
    place="i2", peer="i2", ask_said="?", ask_heard="?", heard="?",
    # For a teammate: whether an `Ask` is unread, the latest message's number, and the latest first `Propose` of one.
    ask_unread="?", message="i4", offer="i2", offered_in="i4",
)  # fmt: skip
# Like LINK, for one slot, with a bit for each kind of statement. `answer` is the latest cost that was delivered. For a
# teammate, `unread` marks a new `Propose`, and `alone_in` is the first message that proposed only this slot, or 0.
DISCLOSURE = record(said="u1", heard="u1", answered="?", unread="?", answer="i4", alone_in="i4")
# A teammate's notes. By slot: where an attendee has asked to move its meeting, and whether a batch fills or empties it.
# By rank: the slots of those requests, the slots whose meetings a batch moves, and all slots in some order.
NOTE = record(target="i2", filled="?", emptied="?", requested="i2", moved="i2", ranked="i2")
STATEMENT = record(send="i2", kind="i2", slot="i2", target="i2")
# `price` is the cost of a meeting in a slot. `ranked` is indexed by rank, and lists the slots from cheapest up.
OPTION = record(price="i8", ranked="i4")
# `scheduled` and `priced` are indexed by meeting, and the other fields by depth in the oracle's search.
STEP = record(scheduled="?", priced="?", meeting="i4", cursor="i4", slot="i4", floor="i8")


class Games(NamedTuple):
    """The state of all games, along the first axis. `GameState` is the same tuple, indexed down to one game."""

    game: Array  # GAME
    counts: Array  # These four fields hold the scenario, as in `Scenarios`.
    start: Array
    meetings: Array
    guests: Array
    seats: Array  # (N,) SEAT
    calendars: Array  # (N + 1, T) ITEM; the last row is scratch space.
    cells: Array  # (N, T) CELL
    links: Array  # (N, N) LINK
    disclosures: Array  # (N, N, T) DISCLOSURE
    notes: Array  # (N, T) NOTE
    features: Array  # (N, features): each active seat's observation, kept up to date.
    mask: Array  # (actions,) for the turn being built.
    kept_mask: Array  # The mask to go back to, while a meeting is picked in talk and only DROP is legal.
    recipients: Array  # (messages, N): the recipients of each message in that turn.
    statements: Array  # STATEMENT: the statements in that turn.
    options: Array  # (C, T) OPTION
    steps: Array  # (C + 1,) STEP


GameState = Games  # Compiled functions take one as their argument `s`.


@inlined
def game_at(games: Games, at: int) -> GameState:
    return Games(
        games.game[at], games.counts[at], games.start[at], games.meetings[at], games.guests[at],
        games.seats[at], games.calendars[at], games.cells[at], games.links[at], games.disclosures[at],
        games.notes[at], games.features[at], games.mask[at], games.kept_mask[at], games.recipients[at],
        games.statements[at], games.options[at], games.steps[at],
    )  # fmt: skip


def scenario_arrays(count: int, agents: int, slots: int, meetings: int) -> Scenarios:
    return Scenarios(
        np.zeros(count, COUNTS),
        np.zeros((count, agents, slots), ITEM),
        np.zeros((count, meetings), BOOKING),
        np.zeros((count, meetings, agents), GUEST),
    )


def game_arrays(count: int, agents: int, slots: int, meetings: int, features: int) -> Games:
    layout, messages = Layout(agents, slots), MESSAGES_PER_AGENT * agents
    longest_message = 1 + slots * (SlotAction.CONFIRM + 1) + min(slots, meetings)
    return Games(
        np.zeros(count, GAME),
        *scenario_arrays(count, agents, slots, meetings),
        np.zeros((count, agents), SEAT),
        np.zeros((count, agents + 1, slots), ITEM),
        np.zeros((count, agents, slots), CELL),
        np.zeros((count, agents, agents), LINK),
        np.zeros((count, agents, agents, slots), DISCLOSURE),
        np.zeros((count, agents, slots), NOTE),
        np.zeros((count, agents, features), np.float32),
        np.zeros((count, layout.num_actions), np.int8),
        np.zeros((count, layout.num_actions), np.int8),
        np.zeros((count, messages, agents), np.bool_),
        np.zeros((count, messages * longest_message), STATEMENT),
        np.zeros((count, meetings, slots), OPTION),
        np.zeros((count, meetings + 1), STEP),
    )


def num_bookings(scenario: Scenario) -> int:
    return len(scenario.meetings) + len(scenario.prior_meetings)


def pack(scenario: Scenario, into: Scenarios | Games, at: int) -> None:
    bookings = [*((meeting, NONE) for meeting in scenario.meetings), *scenario.prior_meetings]
    priors = {meeting.id: index for index, (meeting, home) in enumerate(bookings) if home != NONE}
    into.counts[at] = (len(scenario.meetings), len(bookings))
    for index, (meeting, home) in enumerate(bookings):
        size, guests = len(meeting.participants), into.guests[at, index]
        into.meetings[at, index] = (size, meeting.leader, meeting.cost, home)
        guests["attends"] = [agent in meeting.participants for agent in range(scenario.num_agents)]
        guests["speaker"][:size] = meeting.speaker_order or meeting.participants

    def packed(item: Item | None) -> tuple[int, int, int]:
        if isinstance(item, Meeting):
            return MEETING, priors[item.id], item.cost
        return (FREE, NONE, 0) if item is None else (BLOCKED if item.blocked else ERRAND, NONE, item.cost)

    into.start[at] = [[packed(item) for item in calendar] for calendar in scenario.calendars]


def unpack(games: Games, at: int) -> Scenario:
    """Rebuild a game's scenario. Ids are renumbered and labels and metadata are lost, since play uses none of them."""
    new, total = games.counts[at].item()
    meetings = []
    for index, (size, _, cost, _) in enumerate(games.meetings[at, :total].tolist()):
        order = tuple(games.guests["speaker"][at, index, :size].tolist())
        participants = tuple(sorted(order))
        meetings.append(Meeting(index + 1, participants, cost, None if order == participants else order))

    def calendar(items: list[tuple[int, int, int]]) -> tuple[Item | None, ...]:
        ids = count(1)
        return tuple(
            None if kind == FREE else meetings[index] if kind == MEETING else Errand(next(ids), cost, kind == BLOCKED)
            for kind, index, cost in items
        )

    return Scenario("generated", tuple(map(calendar, games.start[at].tolist())), tuple(meetings[:new]))
