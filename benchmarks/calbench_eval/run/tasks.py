"""A run's tasks, checked and solved once and then kept on disk, so that their number costs no memory."""

import pickle
import tempfile
import weakref
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import IO, NamedTuple

from calbench_env import InfeasibleError, Scenario, solve
from calbench_env.errors import FieldError, brief
from calbench_env.io.files import errors_with_path
from calbench_env.io.hashing import digest
from calbench_env.io.json_files import to_line
from calbench_env.scenarios.schema import scenario_to_json

_IN_MEMORY = 2**21


class Packed(NamedTuple):
    """A task that has been checked and solved."""

    task_id: str
    shape: tuple[int, int]
    pickled: bytes
    """`line`, and then the pickled scenario."""
    line: bytes
    """The task as a line of a task file."""


class Tasks:
    """The tasks are copied, so editing their file cannot change a run that is under way."""

    def __init__(self, tasks: Iterable[Packed]) -> None:
        self.samples: dict[tuple[int, int], Scenario] = {}
        """The first task of each number of agents and slots."""
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115 (closed with this object)
        self._ends = array("q", [0])
        weakref.finalize(self, _discard, self._file)
        self.sha256 = digest(map(self._add, tasks))

    @classmethod
    def of(cls, scenarios: Iterable[Scenario], oracle_seconds: float, distinct: bool = True) -> "Tasks":
        return cls(map(pack, _checked(scenarios, oracle_seconds, distinct)))

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __iter__(self) -> Iterator[Scenario]:
        return (unpack(self.stored(number)[1]) for number in range(len(self)))

    def lines(self) -> Iterator[tuple[str, bytes]]:
        """Each task's id, and the task as a line of a task file."""
        return ((task_id, line_of(packed)) for task_id, packed in map(self.stored, range(len(self))))

    def stored(self, number: int) -> tuple[str, bytes]:
        """A task's id, and the pickled task with the oracle's solution."""
        self._file.seek(self._ends[number])
        pair: tuple[str, bytes] = pickle.loads(self._file.read(self._ends[number + 1] - self._ends[number]))
        return pair

    def _add(self, task: Packed) -> bytes:
        if task.shape not in self.samples:
            self.samples[task.shape] = unpack(task.pickled)
        with errors_with_path("the temporary copy of the tasks (TMPDIR says where)"):
            self._ends.append(self._ends[-1] + self._file.write(pickle.dumps((task.task_id, task.pickled))))
            self._file.flush()
        return task.line


def pack(scenario: Scenario) -> Packed:
    if type(scenario.metadata) is not dict:  # Not every mapping can be pickled.
        return pack(replace(scenario, metadata=dict(scenario.metadata)))
    shape = (scenario.num_agents, scenario.num_slots)
    line = to_line(scenario_to_json(scenario))
    return Packed(scenario.task_id, shape, line + pickle.dumps(scenario), line)


def unpack(packed: bytes) -> Scenario:
    scenario: Scenario = pickle.loads(packed.partition(b"\n")[2])
    return scenario


def line_of(packed: bytes) -> bytes:
    """A packed task as a line of a task file."""
    return packed[: packed.index(b"\n") + 1]


def _checked(given: object, oracle_seconds: float, distinct: bool) -> Iterator[Scenario]:
    ids = Counter[str]()
    for scenario in given if isinstance(given, Iterable) and not isinstance(given, str) else [None]:
        if not isinstance(scenario, Scenario):  # A suite's name or a path is a common mistake here.
            raise FieldError("tasks", f"should be scenarios, as from load_suite or load_scenarios, got {brief(given)}")
        try:
            solve(scenario, seconds=oracle_seconds)
        except InfeasibleError as error:
            raise InfeasibleError(f"task {scenario.task_id!r}: {error}") from None
        ids[scenario.task_id] += 1
        yield scenario
    if distinct:
        require_distinct("tasks", ids)


def require_distinct(field: str, names: Counter[str]) -> None:
    if not names:
        raise FieldError(field, "none was given")
    name, count = names.most_common(1)[0]
    if count > 1:
        raise FieldError(field, f"{name!r} is given {count} times")


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # On a full disk, closing tries the failed write again.
        file.close()
