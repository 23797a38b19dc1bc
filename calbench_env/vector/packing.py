"""Converts scenarios to arrays, and back."""

from itertools import count

from calbench_env.rules.calendar import Errand, Item, Meeting
from calbench_env.rules.scenario import Scenario
from calbench_env.vector.arrays import BLOCKED, ERRAND, FREE, MEETING, NONE, Games, Scenarios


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
