"""An eval's run folder. It belongs to that eval and its retries, and is laid out as `calbench eval` lays one out."""

import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any

import anyio.to_thread
from inspect_ai.dataset import Sample
from inspect_ai.log import EvalSpec, read_eval_log_samples
from inspect_ai.log._samples import sample_active
from inspect_ai.scorer import SampleScore
from pydantic import JsonValue

from calbench_agents import Llm
from calbench_agents.learned.weights_cache import pinned_weights
from calbench_agents.llm.policy import no_stray_calls
from calbench_env.errors import FieldError
from calbench_env.io.hashing import digest
from calbench_eval.inspect_task.arguments import Arguments
from calbench_eval.inspect_task.billing import limits_after
from calbench_eval.inspect_task.seats import NAME_PREFIX, members_of
from calbench_eval.llm_calls.journal import journal_path, journals, read_journal
from calbench_eval.results.folder import RUN_FORMAT, set_aside, stored_manifest
from calbench_eval.results.trace_checks import MismatchError
from calbench_eval.run.jobs import Job
from calbench_eval.run.plan import plan_run
from calbench_eval.run.runner import open_run

_DEFAULT_FOLDER = "runs/inspect/{model}-{id}"
_OWNER = "inspect_task_id"

current_run: ContextVar["InspectRun"] = ContextVar("current_run")
"""Inspect may run one task object with several models at once, each in a context of its own."""


class InspectRun:
    """Making one plans the run and claims its folder."""

    def __init__(self, arguments: Arguments, spec: EvalSpec, epochs: int) -> None:
        # Inspect's task id is new in each eval and for each model, and a retry keeps it.
        model = re.sub(r"[^\w.]+", "-", spec.model)
        out = Path((arguments.out or _DEFAULT_FOLDER).replace("{model}", model).replace("{id}", spec.task_id))
        if (stored := stored_manifest(out) or {}) and stored.get(_OWNER) != spec.task_id:
            problem = "holds another run; choose another folder, or put {model} or {id} in its name"
            raise FieldError("out", f"{out} {problem}. To finish an eval, use inspect eval-retry")
        options = arguments.options.model_copy(update={"repeats": epochs, "exposure": False})
        with pinned_weights() as self._weights:
            plan = plan_run([members_of(arguments)], arguments.tasks, arguments.seed, options, arguments.settings, out)
        code = dict(plan.identity["policy_code"])
        for name in (name for name, policy in plan.roster.samples.items() if isinstance(policy, Llm)):
            if not name.startswith(NAME_PREFIX):
                raise FieldError("team", f"Inspect would not see the calls of {name}; use model, and a --model-role")
            # One name may stand for other servers or weights in another eval, so a report must keep the two apart.
            code[name] = stored.get("policy_code", {}).get(name, spec.task_id)
        self.folder, identity = out.absolute(), plan.identity | {_OWNER: spec.task_id, "policy_code": code}
        self._plan = replace(plan, folder=self.folder, identity=identity)
        self._jobs = {(job.task.task_id, job.repeat): job for job in plan.jobs()}
        self._lock, self._playing = ExitStack(), 0
        self._reading_log, self._log_was_read = anyio.Lock(), False
        self.write_tables()

    async def play(self, task_id: str, repeat: int) -> dict[str, Any]:
        """The game's row of games.csv. The game is taken from the folder if an earlier attempt finished it."""
        with self._locked():
            async with self._reading_log:
                if not self._log_was_read and (sample := sample_active()):
                    await anyio.to_thread.run_sync(self._set_aside_invalidated, sample.log_location)
                    self._log_was_read = True
            # A limiter of its own, or games that wait for Inspect could take all the threads that Inspect needs.
            job, limiter = self._jobs[task_id, repeat], anyio.CapacityLimiter(1)
            with limits_after(read_journal(journal_path(self.folder, job.trace))):
                return await anyio.to_thread.run_sync(self._play, job, limiter=limiter) | {"folder": str(self.folder)}

    def write_tables(self) -> None:
        """Games end in any order, and a retry plays only some, so the CSV files are made from the traces."""
        with open_run(self._plan) as self._run:
            for job in self._jobs.values():
                try:
                    if (self.folder / job.trace).exists():
                        self._run.files.add(self._run.stored_rows(job).lines)
                except MismatchError as error:
                    warnings.warn(f"{error}. Its game is left out of the CSV files", stacklevel=2)

    def _set_aside_invalidated(self, log: str) -> None:
        """A retry's log starts as a copy of the earlier one, and nothing else tells a task what was invalidated."""
        if not any(journals(self.folder)) and not any(self.folder.glob("traces/*/*")):
            return
        for sample in read_eval_log_samples(log, all_samples_required=False, exclude_fields={"events", "attachments"}):
            if sample.invalidation is None:
                continue
            trace = self._jobs[str(sample.id), sample.epoch - 1].trace
            journal = journal_path(self.folder, trace)
            # It stays among the journals, since its calls are part of what the run has cost.
            kept = journal.with_name(f"{journal.stem}.invalidated~{digest([str(sample.uuid).encode()])[:10]}.jsonl")
            if kept.exists():  # An earlier retry did this, and what the folder holds now is the new game.
                continue
            if (self.folder / trace).exists():
                set_aside(self.folder, trace)
            if journal.exists():
                journal.rename(kept)

    def _play(self, job: Job) -> dict[str, Any]:
        with pinned_weights(self._weights), no_stray_calls():
            return self._run.find_or_play(job)[0].row

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Holds the folder's lock while any game is under way, since a task is not told when its eval is cancelled."""
        if not self._playing:
            self._lock.enter_context(RUN_FORMAT.claim(self.folder, self._plan.identity))
        self._playing += 1
        try:
            yield
        finally:
            self._playing -= 1
            if not self._playing:
                self._lock.close()


class Lifecycle:
    """Inspect's `EarlyStopping`, the one way in which a task hears of its eval's start and end. It stops nothing."""

    def __init__(self, arguments: Arguments) -> None:
        self._arguments = arguments

    async def start_task(self, task: EvalSpec, samples: list[Sample], epochs: int) -> str:
        current_run.set(await anyio.to_thread.run_sync(InspectRun, self._arguments, task, epochs))
        return "calbench"

    async def schedule_sample(self, id: str | int, epoch: int) -> None:
        return None

    async def complete_sample(self, id: str | int, epoch: int, scores: dict[str, SampleScore]) -> None:
        return None

    async def complete_task(self) -> dict[str, JsonValue]:
        run = current_run.get()
        await anyio.to_thread.run_sync(run.write_tables)
        return {"folder": str(run.folder)}
