"""Task files, read as a stream. Checking and solving a task can take longer than playing it, so workers share that."""

import pickle
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from threading import Event
from typing import Any, NamedTuple

from calbench_env import InputError
from calbench_env.io.json_files import read_records
from calbench_env.scenarios.files import TaskIdTracker, check_record
from calbench_eval.run.tasks import Packed, pack
from calbench_eval.workers.ordered import in_order
from calbench_eval.workers.pool import WorkerPool

_BATCH_BYTES = 2**15  # Some twenty tasks of the paper's size, or one large one.


class _Batch(NamedTuple):
    records: list[tuple[int, bytes]]
    fault: InputError | None = None
    """The error that reading the file gave after these records, if any."""


class _Checked(NamedTuple):
    line: int
    task: Packed
    complaint: str | None


def read_task_files(paths: Iterable[str], oracle_seconds: float, pool: WorkerPool | None = None) -> Iterator[Packed]:
    """Read task files as `load_scenarios` does. Of several errors, the earliest in the files is raised."""
    register = TaskIdTracker()
    for path in paths:
        with register.file(path), closing(_check_all(path, oracle_seconds, pool)) as batches:
            for checked, fault in batches:
                for line, task, complaint in checked:
                    register.add(line, task.task_id, complaint)
                    yield task
                if fault is not None:
                    raise fault


def _check_all(
    path: str, seconds: float, pool: WorkerPool | None
) -> Generator[tuple[list[_Checked], InputError | None], None, None]:
    if pool is None:
        return _check_here(path, seconds)
    return in_order(
        _batches(path),
        partial(pool.call, f"the tasks of {path}", partial(_check_batch, path, seconds)),
        waits=lambda _: True,
        threads=pool.threads,
        stop=Event(),
        on_abort=pool.close,
        most_ahead=4 * pool.threads,
    )


def _batches(path: str) -> Iterator[_Batch]:
    records, size = [], 0
    try:
        for line, record in read_records(path):
            records.append((line, pickle.dumps(record)))
            if (size := size + len(records[-1][1])) >= _BATCH_BYTES:
                yield _Batch(records)
                records, size = [], 0
    except InputError as error:
        yield _Batch(records, error)
    else:
        yield _Batch(records)


def _check_here(path: str, seconds: float) -> Generator[tuple[list[_Checked], None], None, None]:
    with closing(read_records(path)) as records:
        for line, record in records:
            yield [_check(path, seconds, line, record)], None


def _check_batch(path: str, seconds: float, batch: _Batch) -> tuple[list[_Checked], InputError | None]:
    checked: list[_Checked] = []
    for line, record in batch.records:
        try:
            checked.append(_check(path, seconds, line, pickle.loads(record)))
        except InputError as error:
            return checked, error
    return checked, batch.fault


def _check(path: str, seconds: float, line: int, record: dict[str, Any]) -> _Checked:
    scenario, complaint = check_record(path, line, record, seconds)
    return _Checked(line, pack(scenario), complaint)
