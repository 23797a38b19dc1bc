"""Converts scenarios to and from JSON, in the format of the paper's task files."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from difflib import get_close_matches
from functools import lru_cache
from typing import Annotated, Any, NotRequired

from pydantic import BeforeValidator, ConfigDict, Field, StrictBool, TypeAdapter, ValidationError, with_config
from pydantic_core import SchemaValidator
from typing_extensions import TypedDict  # Pydantic needs this one before Python 3.12.

from calbench_env.errors import FieldError, brief
from calbench_env.io.validation import Natural, Price, field_error, whole_number, without_conversions
from calbench_env.limits import MAX_AGENTS, MAX_MEETINGS, MAX_SLOTS
from calbench_env.rules.calendar import Calendar, Errand, Meeting, shared_errand
from calbench_env.rules.scenario import Scenario

FORMAT_KEY = "calbench_format"  # The paper's files use "version" for a number of their own.
FORMAT_VERSION = 1

_Agents = Annotated[list[Natural], Field(min_length=1, max_length=MAX_AGENTS, fail_fast=True)]
_Id = Annotated[int, *whole_number()]
_KEEP_EXTRAS = ConfigDict(extra="allow")


@with_config(_KEEP_EXTRAS)
class _Cell(TypedDict):
    errand_id: NotRequired[_Id]
    meeting_id: NotRequired[_Id]
    cost: Price
    blocked: NotRequired[StrictBool]
    label: NotRequired[str | None]


@with_config(_KEEP_EXTRAS)
class _NewMeeting(TypedDict):
    id: _Id
    participants: _Agents
    cost: Price
    duration: NotRequired[Natural]
    speaker_order: NotRequired[_Agents | None]


@with_config(_KEEP_EXTRAS)
class _PriorMeeting(TypedDict):
    id: _Id
    participants: _Agents
    slot: Natural
    cost: Price
    duration: NotRequired[Natural]


@with_config(_KEEP_EXTRAS)
class _Task(TypedDict):
    task_id: Annotated[str, Field(min_length=1), BeforeValidator(lambda v: str(v) if type(v) is int else v)]
    calendars: Annotated[
        list[Annotated[list[_Cell | None], Field(min_length=1, max_length=MAX_SLOTS, fail_fast=True)]],
        Field(min_length=1, max_length=MAX_AGENTS, fail_fast=True),
    ]
    meetings: Annotated[list[_NewMeeting], Field(min_length=1, max_length=MAX_MEETINGS, fail_fast=True)]
    prior_meetings: NotRequired[Annotated[list[_PriorMeeting], Field(max_length=MAX_MEETINGS, fail_fast=True)] | None]


_TASK = TypeAdapter(_Task)
_PLAIN_TASK = SchemaValidator(without_conversions(_TASK.core_schema))
_KEYS = {shape: frozenset(shape.__annotations__) for shape in (_Cell, _NewMeeting, _PriorMeeting, _Task)}


def parse_scenario(data: Mapping[str, Any]) -> Scenario:
    """Build a scenario from one decoded line of a task file, or raise an `InputError` that names the bad field."""
    version = data.get(FORMAT_KEY, FORMAT_VERSION) if isinstance(data, Mapping) else FORMAT_VERSION
    if version != FORMAT_VERSION:
        raise FieldError(FORMAT_KEY, f"this release reads format {FORMAT_VERSION}, not {brief(version)}")
    task = _validated(data)
    metadata = _extras(task, _Task, "")
    metadata.pop(FORMAT_KEY, None)
    if nested := {path: extras for path, extras in _nested_extras(task) if extras}:
        metadata["extra_fields"] = nested
    priors = _prior_meetings(task)
    calendars = tuple(_calendar(task, agent, priors) for agent in range(len(task["calendars"])))
    return Scenario(task["task_id"], calendars, _new_meetings(task, priors), metadata)


def scenario_to_json(scenario: Scenario) -> dict[str, Any]:
    """The inverse of `parse_scenario`."""
    data: dict[str, Any] = {
        FORMAT_KEY: FORMAT_VERSION,
        "task_id": scenario.task_id,
        "calendars": list(map(_calendar_json, scenario.calendars)),
        "meetings": [
            {**_meeting_json(meeting), "duration": 1}
            | ({"speaker_order": list(meeting.speaker_order)} if meeting.speaker_order else {})
            for meeting in scenario.meetings
        ],
        "prior_meetings": [{**_meeting_json(meeting), "slot": slot} for meeting, slot in scenario.prior_meetings],
    }
    return data | {key: value for key, value in scenario.metadata.items() if key not in data}


def _validated(data: Mapping[str, Any]) -> _Task:
    with suppress(ValidationError):  # Most tasks need no conversion, such as of 1.0 to 1.
        task: _Task = _PLAIN_TASK.validate_python(data)
        return task
    try:
        return _TASK.validate_python(data)
    except ValidationError as error:
        raise field_error(error) from None


def _meeting_json(meeting: Meeting) -> dict[str, Any]:
    return {"id": meeting.id, "participants": list(meeting.participants), "cost": meeting.cost}


def _calendar_json(calendar: Calendar) -> list[dict[str, Any] | None]:
    cells: list[dict[str, Any] | None] = []
    for item in calendar:
        if item is None:
            cells.append(None)
        elif isinstance(item, Errand):
            cell: dict[str, Any] = {"errand_id": item.id, "cost": item.cost}
            if item.blocked:
                cell["blocked"] = True
            if item.label is not None:
                cell["label"] = item.label
            cells.append(cell)
        else:
            cells.append({"meeting_id": item.id, "cost": item.cost})
    return cells


def _nested_extras(task: _Task) -> Iterator[tuple[str, dict[str, Any]]]:
    known = _KEYS[_Cell]
    for agent, cells in enumerate(task["calendars"]):
        for slot, cell in enumerate(cells):
            if cell and not known.issuperset(cell):
                yield (path := f"calendars[{agent}][{slot}]"), _extras(cell, _Cell, path + ".")
    for index, meeting in enumerate(task["meetings"]):
        if not _KEYS[_NewMeeting].issuperset(meeting):
            yield (path := f"meetings[{index}]"), _extras(meeting, _NewMeeting, path + ".")
    for index, prior in enumerate(task.get("prior_meetings") or ()):
        yield (path := f"prior_meetings[{index}]"), _extras(prior, _PriorMeeting, path + ".")


def _extras(fields: Mapping[str, Any], shape: Any, path: str) -> dict[str, Any]:
    """Return the fields that the format does not define. Raise if one looks like a misspelling of a known field."""
    extras = {key: value for key, value in fields.items() if key not in _KEYS[shape]}
    for key in extras:
        if (meant := _closest_key(key, _KEYS[shape])) and meant not in fields:
            raise FieldError(path + key, f"unknown field; did you mean {meant!r}?")
    return extras


@lru_cache(maxsize=1024)
def _closest_key(key: str, known: frozenset[str]) -> str | None:
    return next(iter(get_close_matches(key[:64].strip().lower(), known, n=1, cutoff=0.8)), None)


def _participants(fields: _NewMeeting | _PriorMeeting, path: str, num_agents: int) -> tuple[int, ...]:
    if (duration := fields.get("duration", 1)) != 1:
        raise FieldError(f"{path}.duration", f"only meetings of one slot are supported, got {brief(duration)}")
    agents = sorted(fields["participants"])
    if agents[-1] >= num_agents:
        problem = f"there is no agent {brief(agents[-1])} (0 to {num_agents - 1})"
        raise FieldError(f"{path}.participants", problem)
    if len(set(agents)) < len(agents):
        raise FieldError(f"{path}.participants", "names an agent twice")
    return tuple(agents)


def _new_meetings(task: _Task, priors: dict[int, Meeting]) -> tuple[Meeting, ...]:
    meetings: dict[int, Meeting] = {}
    for index, fields in enumerate(task["meetings"]):
        path, key, order = f"meetings[{index}]", fields["id"], fields.get("speaker_order")
        agents = _participants(fields, path, len(task["calendars"]))
        if key in meetings or key in priors:
            raise FieldError(f"{path}.id", f"another meeting has the id {brief(key)}")
        if order and tuple(sorted(order)) != agents:
            raise FieldError(f"{path}.speaker_order", "must name each participant once")
        meetings[key] = Meeting(key, agents, fields["cost"], tuple(order) if order else None)
    return tuple(meetings.values())


def _prior_meetings(task: _Task) -> dict[int, Meeting]:
    """The meetings on the calendars, by id. `prior_meetings` may leave them out, but may not contradict them."""
    places: dict[int, tuple[int, int]] = {}
    attendees: dict[int, list[int]] = {}
    for agent, cells in enumerate(task["calendars"]):
        for slot, cell in enumerate(cells):
            if cell and "meeting_id" in cell:
                key = cell["meeting_id"]
                first = places.setdefault(key, (slot, cell["cost"]))
                if first != (slot, cell["cost"]):
                    problem = f"meeting {brief(key)} is elsewhere given slot {first[0]} and cost {first[1]}"
                    raise FieldError(f"calendars[{agent}][{slot}]", problem)
                attendees.setdefault(key, []).append(agent)
    if len(places) > MAX_MEETINGS:
        raise FieldError("calendars", f"hold {len(places):,} meetings; the limit is {MAX_MEETINGS:,}")

    listed = set()
    for index, fields in enumerate(task.get("prior_meetings") or ()):
        path, key = f"prior_meetings[{index}]", fields["id"]
        agents = list(_participants(fields, path, len(task["calendars"])))
        if key in listed:
            raise FieldError(f"{path}.id", f"another meeting has the id {brief(key)}")
        if key not in places:
            raise FieldError(f"{path}.id", f"meeting {brief(key)} is on no calendar")
        listed.add(key)
        stated = {"slot": fields["slot"], "cost": fields["cost"], "participants": agents}
        for (name, value), found in zip(stated.items(), (*places[key], attendees[key]), strict=True):
            if value != found:
                raise FieldError(f"{path}.{name}", f"is {brief(value)}, but the calendars say {brief(found)}")
    return {key: Meeting(key, tuple(attendees[key]), cost) for key, (_, cost) in places.items()}


def _calendar(task: _Task, agent: int, priors: dict[int, Meeting]) -> Calendar:
    cells, size = task["calendars"][agent], len(task["calendars"][0])
    if len(cells) != size:
        raise FieldError(f"calendars[{agent}]", f"has {len(cells)} slots, but calendars[0] has {size}")
    items: list[Errand | Meeting | None] = []
    ids = set()
    for slot, cell in enumerate(cells):
        if cell is None:
            items.append(None)
        elif ("errand_id" in cell) == ("meeting_id" in cell):
            raise FieldError(f"calendars[{agent}][{slot}]", "needs exactly one of errand_id and meeting_id")
        elif "meeting_id" in cell:
            if cell.get("blocked") or cell.get("label"):
                raise FieldError(f"calendars[{agent}][{slot}]", "only an errand can be blocked or have a label")
            items.append(priors[cell["meeting_id"]])
        elif (key := cell["errand_id"]) in ids:
            problem = f"another errand in this calendar has the id {brief(key)}"
            raise FieldError(f"calendars[{agent}][{slot}].errand_id", problem)
        else:
            ids.add(key)
            items.append(shared_errand(key, cell["cost"], cell.get("blocked", False), cell.get("label")))
    return tuple(items)
