"""Task files, in the paper's format: JSON Lines with one scenario on each line."""

from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from functools import lru_cache, partial
from typing import Annotated, Any

from pydantic import BaseModel, Field, StrictBool

from calbench_env.errors import MAX_AGENTS, MAX_MEETINGS, MAX_SLOTS, FieldError, InputError, brief, errors_in
from calbench_env.io.files import StrPath, read_records, to_line, write_atomically
from calbench_env.io.validation import NUMBER_AS_NAME, Natural, Price, validated, whole_number
from calbench_env.oracle import DEFAULT_SECONDS, solve
from calbench_env.rules.scenario import Calendar, Errand, Item, Meeting, Scenario, shared_errand

FORMAT_KEY = "calbench_format"  # The paper's files use "version" for a number of their own.
FORMAT_VERSION = 1

_Id = Annotated[int, *whole_number()]
_list = partial(Field, min_length=1, fail_fast=True)
_Agents = Annotated[list[Natural], _list(max_length=MAX_AGENTS)]


class _Cell(BaseModel, extra="allow"):
    errand_id: _Id | None = None
    meeting_id: _Id | None = None
    cost: Price
    blocked: StrictBool = False
    label: str | None = None


class _Meeting(BaseModel, extra="allow"):
    id: _Id
    participants: _Agents
    cost: Price
    duration: Annotated[int, *whole_number(1, 1)] = 1


class _NewMeeting(_Meeting):
    speaker_order: _Agents | None = None


class _PriorMeeting(_Meeting):
    slot: Natural


class _Task(BaseModel, extra="allow"):
    task_id: Annotated[str, Field(min_length=1), NUMBER_AS_NAME]
    calendars: Annotated[list[Annotated[list[_Cell | None], _list(max_length=MAX_SLOTS)]], _list(max_length=MAX_AGENTS)]
    meetings: Annotated[list[_NewMeeting], _list(max_length=MAX_MEETINGS)]
    prior_meetings: Annotated[list[_PriorMeeting], _list(min_length=0, max_length=MAX_MEETINGS)] | None = None


def load_scenarios(
    path: StrPath, *more_paths: StrPath, oracle_seconds: float = DEFAULT_SECONDS, mapper: Callable[..., Any] = map
) -> list[Scenario]:
    """Read, validate and solve every scenario in one or more task files. `mapper` may be a process pool's `map`.

    An invalid or infeasible scenario, or a repeated id, raises an `InputError` that names the file, line and field.
    """
    scenarios: list[Scenario] = []
    places: dict[str, str] = {}  # The file and line of each task id.
    for file in (path, *more_paths):
        before = len(scenarios)
        for place, scenario in mapper(partial(_solved, file, oracle_seconds), read_records(file)):
            if (name := scenario.task_id) in places:
                raise InputError(f"{place}: task_id: {brief(name)} is also in {places[name]}; rename it")
            places[name] = place
            scenarios.append(scenario)
        if len(scenarios) == before:
            raise InputError(f"{file}: holds no scenario")
    return scenarios


def _solved(path: StrPath, seconds: float, numbered: tuple[int, Any]) -> tuple[str, Scenario]:
    line, record = numbered
    with errors_in(place := f"{path}, line {line}"):
        solve(scenario := parse_scenario(record), seconds=seconds)  # The scenario keeps its solution.
    return place, scenario


def save_scenarios(path: StrPath, scenarios: Iterable[Scenario]) -> None:
    """Write scenarios to a task file, replacing the file if it exists."""
    write_atomically(path, map(scenario_line, scenarios))


def scenario_line(scenario: Scenario) -> bytes:
    return to_line(scenario_to_json(scenario))


def parse_scenario(data: Mapping[str, Any]) -> Scenario:
    """Build a scenario from one decoded line of a task file, or raise an `InputError` that names the bad field."""
    if isinstance(data, Mapping) and (version := data.get(FORMAT_KEY, FORMAT_VERSION)) != FORMAT_VERSION:
        raise FieldError(FORMAT_KEY, f"this release reads format {FORMAT_VERSION}, not {brief(version)}")
    task = validated(_Task.model_validate, data)
    metadata, priors = _metadata(task), _prior_meetings(task)
    calendars = tuple(_calendar(task, agent, priors) for agent in range(len(task.calendars)))
    return Scenario(task.task_id, calendars, _new_meetings(task, priors), metadata)


def scenario_to_json(scenario: Scenario) -> dict[str, Any]:
    """The inverse of `parse_scenario`."""
    data: dict[str, Any] = {
        FORMAT_KEY: FORMAT_VERSION,
        "task_id": scenario.task_id,
        "calendars": [[item and _cell_json(item) for item in calendar] for calendar in scenario.calendars],
        "meetings": [_meeting_json(meeting, duration=1) for meeting in scenario.meetings],
        "prior_meetings": [_meeting_json(meeting, slot=slot) for meeting, slot in scenario.prior_meetings],
    }
    return data | {key: value for key, value in scenario.metadata.items() if key not in data}


def _meeting_json(meeting: Meeting, **more: int) -> dict[str, Any]:
    data = {"id": meeting.id, "participants": list(meeting.participants), "cost": meeting.cost, **more}
    return data | {"speaker_order": list(meeting.speaker_order)} if meeting.speaker_order else data


def _cell_json(item: Item) -> dict[str, Any]:
    if not isinstance(item, Errand):
        return {"meeting_id": item.id, "cost": item.cost}
    cell: dict[str, Any] = {"errand_id": item.id, "cost": item.cost}
    if item.blocked:
        cell["blocked"] = True
    if item.label is not None:
        cell["label"] = item.label
    return cell


def _metadata(task: _Task) -> dict[str, Any]:
    """The fields that the format does not define. Those of a slot or a meeting go under `extra_fields`."""
    metadata = {key: value for key, value in _extras(task, "").items() if key != FORMAT_KEY}
    nested = {}
    lists: dict[str, list[Any]] = {f"calendars[{agent}]": cells for agent, cells in enumerate(task.calendars)}
    for name, parts in dict(lists, meetings=task.meetings, prior_meetings=task.prior_meetings or []).items():
        for index, part in enumerate(parts):
            if part is not None and part.__pydantic_extra__:
                nested[f"{name}[{index}]"] = _extras(part, f"{name}[{index}].")
    return metadata | {"extra_fields": nested} if nested else metadata


def _extras(part: BaseModel, path: str) -> dict[str, Any]:
    """Raise if an unknown field looks like a misspelling of a known one that is absent."""
    for key in (extras := part.model_extra or {}):
        if (meant := _closest_field(key, type(part))) and meant not in part.model_fields_set:
            raise FieldError(path + key, f"unknown field; did you mean {meant!r}?")
    return extras


@lru_cache(maxsize=1024)
def _closest_field(key: str, model: type[BaseModel]) -> str | None:
    return next(iter(get_close_matches(key[:64].strip().lower(), model.model_fields, n=1, cutoff=0.8)), None)


def _new_meetings(task: _Task, priors: dict[int, Meeting]) -> tuple[Meeting, ...]:
    meetings: dict[int, Meeting] = {}
    for index, given in enumerate(task.meetings):
        path, agents, order = f"meetings[{index}]", sorted(given.participants), given.speaker_order
        if agents[-1] >= (size := len(task.calendars)):
            raise FieldError(f"{path}.participants", f"there is no agent {brief(agents[-1])} (0 to {size - 1})")
        if len(set(agents)) < len(agents):
            raise FieldError(f"{path}.participants", "names an agent twice")
        if given.id in meetings or given.id in priors:
            raise FieldError(f"{path}.id", f"another meeting has the id {brief(given.id)}")
        if order and sorted(order) != agents:
            raise FieldError(f"{path}.speaker_order", "must name each participant once")
        meetings[given.id] = Meeting(given.id, tuple(agents), given.cost, tuple(order) if order else None)
    return tuple(meetings.values())


def _prior_meetings(task: _Task) -> dict[int, Meeting]:
    """The meetings on the calendars, by id. `prior_meetings` may leave them out, but may not contradict them."""
    found: dict[int, tuple[int, int, list[int]]] = {}  # Each one's slot, cost and participants.
    for agent, cells in enumerate(task.calendars):
        for slot, cell in enumerate(cells):
            if cell is not None and (key := cell.meeting_id) is not None:
                first_slot, first_cost, agents = found.setdefault(key, (slot, cell.cost, []))
                if (first_slot, first_cost) != (slot, cell.cost):
                    problem = f"meeting {brief(key)} is elsewhere given slot {first_slot} and cost {first_cost}"
                    raise FieldError(f"calendars[{agent}][{slot}]", problem)
                agents.append(agent)
    if len(found) > MAX_MEETINGS:
        raise FieldError("calendars", f"hold {len(found):,} meetings; the limit is {MAX_MEETINGS:,}")
    for index, given in enumerate(task.prior_meetings or ()):
        path = f"prior_meetings[{index}]"
        if given.id not in found:
            raise FieldError(f"{path}.id", f"meeting {brief(given.id)} is on no calendar")
        stated = {"slot": given.slot, "cost": given.cost, "participants": sorted(given.participants)}
        for (name, value), actual in zip(stated.items(), found[given.id], strict=True):
            if value != actual:
                raise FieldError(f"{path}.{name}", f"is {brief(value)}, but the calendars say {brief(actual)}")
    return {key: Meeting(key, tuple(agents), cost) for key, (_, cost, agents) in found.items()}


def _calendar(task: _Task, agent: int, priors: dict[int, Meeting]) -> Calendar:
    cells, size, path = task.calendars[agent], len(task.calendars[0]), f"calendars[{agent}]"
    if len(cells) != size:
        raise FieldError(path, f"has {len(cells)} slots, but calendars[0] has {size}")
    items: list[Item | None] = []
    errand_ids = set()
    for slot, cell in enumerate(cells):
        if cell is None:
            items.append(None)
        elif (cell.errand_id is None) == (cell.meeting_id is None):
            raise FieldError(f"{path}[{slot}]", "needs exactly one of errand_id and meeting_id")
        elif cell.meeting_id is not None:
            if cell.blocked or cell.label:
                raise FieldError(f"{path}[{slot}]", "only an errand can be blocked or have a label")
            items.append(priors[cell.meeting_id])
        elif (key := cell.errand_id) in errand_ids:
            raise FieldError(f"{path}[{slot}].errand_id", f"another errand in this calendar has the id {brief(key)}")
        else:
            errand_ids.add(key)
            items.append(shared_errand(key, cell.cost, cell.blocked, cell.label))
    return tuple(items)
