"""A run's tasks, checked and solved once and then kept on disk, so that their number costs no memory."""

import pickle
import tempfile
import weakref
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from threading import Lock
from typing import IO

from calbench_agents.digests import digest
from calbench_env import InfeasibleError, Scenario, solve
from calbench_env.errors import FieldError, brief
from calbench_env.files import naming
from calbench_env.jsonfiles import to_line
from calbench_env.scenarios.schema import scenario_to_json

_IN_MEMORY = 2**21


class Tasks:
    """They are copied, so an edit of their file cannot change a run that is under way. Any thread may read them."""

    def __init__(self, scenarios: Iterable[Scenario], oracle_seconds: float) -> None:
        self._oracle_seconds = oracle_seconds
        self.samples: dict[tuple[int, int], Scenario] = {}
        """The first task of each number of agents and slots."""
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115 (it lasts as long as this does)
        self._ends = array("q", [0])
        self._lock = Lock()
        weakref.finalize(self, _discard, self._file)
        ids = Counter[str]()
        self.sha256 = digest(self._add(scenario, ids) for scenario in _only_scenarios(scenarios))
        self.commonest_id = ids.most_common(1)

    @classmethod
    def of(cls, scenarios: Iterable[Scenario], oracle_seconds: float) -> "Tasks":
        return scenarios if isinstance(scenarios, Tasks) else cls(scenarios, oracle_seconds)

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __iter__(self) -> Iterator[Scenario]:
        return (unpack(self.packed(number)[1]) for number in range(len(self)))

    def packed(self, number: int) -> tuple[str, bytes]:
        """A task's id, and the task with its solution, as a worker is sent it."""
        with self._lock:
            self._file.seek(self._ends[number])
            stored = self._file.read(self._ends[number + 1] - self._ends[number])
        pair: tuple[str, bytes] = pickle.loads(stored)
        return pair

    def _add(self, scenario: Scenario, ids: Counter[str]) -> bytes:
        try:
            solve(scenario, seconds=self._oracle_seconds)
        except InfeasibleError as error:
            raise InfeasibleError(f"task {scenario.task_id!r}: {error}") from None
        ids[scenario.task_id] += 1
        self.samples.setdefault((scenario.num_agents, scenario.num_slots), scenario)
        stored = pickle.dumps((scenario.task_id, pickle.dumps(scenario)))
        with naming("the temporary copy of the tasks (TMPDIR says where)"):
            self._file.write(stored)
            self._file.flush()
        self._ends.append(self._ends[-1] + len(stored))
        return to_line(scenario_to_json(scenario))


def unpack(packed: bytes) -> Scenario:
    scenario: Scenario = pickle.loads(packed)
    return scenario


def _only_scenarios(given: object) -> Iterator[Scenario]:
    """Refuses what is easily given in their place, such as a suite's name or a path."""
    for scenario in given if isinstance(given, Iterable) and not isinstance(given, str) else [None]:
        if not isinstance(scenario, Scenario):
            raise FieldError("tasks", f"should be scenarios, as from load_suite or load_scenarios, got {brief(given)}")
        yield scenario


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # On a full disk, closing tries the failed write again.
        file.close()
