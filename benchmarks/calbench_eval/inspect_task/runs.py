"""An eval's arguments, its run folder and its scores. The folder belongs to that eval and its retries."""

import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from math import sqrt
from os import PathLike, fspath
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import anyio.to_thread
from inspect_ai.dataset import Sample
from inspect_ai.log import EvalSpec, read_eval_log_samples
from inspect_ai.log._samples import sample_active
from inspect_ai.scorer import SampleScore, Score

from calbench_agents.learned.weights import pinned_weights
from calbench_agents.llm.policy import Llm, no_stray_calls
from calbench_agents.loading.teams import Team
from calbench_env.errors import FieldError, brief, require_integer, require_known
from calbench_env.io.files import digest
from calbench_env.settings import GameSettings
from calbench_env.text.settings import TextSettings
from calbench_eval.inspect_task.billing import limits_after
from calbench_eval.inspect_task.seats import NAME_PREFIX, members_of
from calbench_eval.llm_calls.journal import journal_path, read_journal
from calbench_eval.results.folder import RUN_FORMAT, MismatchError, set_aside, stored_manifest
from calbench_eval.results.rows import TERMS, describe, is_scored
from calbench_eval.results.summary import FIGURES, FrameBuilder, by_setting, compare
from calbench_eval.run.jobs import Job
from calbench_eval.run.plan import chosen_tasks, plan_run, split_settings
from calbench_eval.run.runner import open_run
from calbench_eval.run.tasks import read_tasks

_SUMMED_UP = (
    *("success_rate", "score", "excess_cost", "worst_excess", "fairness", "messages_per_meeting"),
    *("vps", "invalid_turns", "bad_replies"),
)
_OWNER = "inspect_task_id"

current_run: ContextVar["InspectRun"] = ContextVar("current_run")
"""Inspect may run one task object with several models at once, each in a context of its own."""


class Arguments:
    """The task's arguments. It is also Inspect's `EarlyStopping`, by which alone a task hears of its start and end."""

    def __init__(
        self, suite: object, files: object, team: object, seed: int, out: object, given: dict[str, Any]
    ) -> None:
        if "repeats" in given:
            raise FieldError("repeats", "use Inspect's --epochs")
        named = ("suite", "tasks", "team", "seed", "out", "limit", "sample", "nosy", "labels")
        require_known(given, [*named, *TextSettings.model_fields, *GameSettings.model_fields])
        given = {name: value for name, value in given.items() if value is not None}
        text = {name: given.pop(name) for name in TextSettings.model_fields if name in given}
        text |= {name: _text(name, text[name]) for name in ("instructions", "prompts") if name in text}
        self.text = TextSettings(**text).model_dump(mode="json", include=set(text))  # A retry reads them as JSON.
        # Inspect limits the games and calls itself.
        self.options, self.settings = split_settings(given | {"concurrency": 1000, "exposure": False})
        listed = files if isinstance(files, list) and files else [files]
        paths = [] if files is None else [_text("tasks", path) for path in listed]
        self.tasks = read_tasks(None if suite is None else _text("suite", suite), paths, self.settings.oracle_seconds)
        self.team, self.seed = Team(_text("team", team)), require_integer("seed", seed)
        self.out = _text("out", out or "runs/inspect/{model}-{id}")
        chosen = chosen_tasks(self.tasks, self.options)
        self.samples = [Sample(f"Task {task.task_id}", id=task.task_id, metadata=describe(task)) for task in chosen]
        """A sample only names its task. Its input is never sent to a model."""

    async def start_task(self, task: EvalSpec, samples: list[Sample], epochs: int) -> str:
        current_run.set(await anyio.to_thread.run_sync(InspectRun, self, task, epochs))
        return "calbench"

    async def schedule_sample(self, id: str | int, epoch: int) -> None:
        return None

    async def complete_sample(self, id: str | int, epoch: int, scores: dict[str, SampleScore]) -> None:
        return None

    async def complete_task(self) -> dict[str, Any]:
        await anyio.to_thread.run_sync(current_run.get().write_tables)
        return {"folder": str(current_run.get().folder)}


def _text(field: str, value: object) -> str:
    """Inspect's command line splits text at its commas."""
    parts: list[Any] = value if isinstance(value, list) and value else [value]
    if not all(isinstance(part, str | PathLike) for part in parts):
        raise FieldError(field, f"should be text, got {brief(value)}; Inspect reads values as YAML, so quote it")
    return ",".join(map(fspath, parts))


class InspectRun:
    """Making one plans the run and claims its folder."""

    def __init__(self, arguments: Arguments, spec: EvalSpec, epochs: int) -> None:
        # Inspect's task id is new in each eval and for each model, and a retry keeps it.
        model = re.sub(r"[^\w.]+", "-", spec.model)
        out = Path(arguments.out.replace("{model}", model).replace("{id}", spec.task_id))
        if (stored := stored_manifest(out) or {}) and stored.get(_OWNER) != spec.task_id:
            problem = "holds another run; choose another folder, or put {model} or {id} in its name"
            raise FieldError("out", f"{out} {problem}. To finish an eval, use inspect eval-retry")
        options = arguments.options.model_copy(update={"repeats": epochs})
        with pinned_weights() as self._weights:
            seats = arguments.team.seats(max(arguments.tasks, key=lambda task: task.num_agents))
            team = members_of(seats, arguments.text)
            plan = plan_run([team], arguments.tasks, arguments.seed, options, arguments.settings, out)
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
        if not any(self.folder.glob("*/*/*.jsonl")):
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


def score_of(row: dict[str, Any]) -> Score:
    """A figure that the game lacks is None. After a context overflow, all are."""
    ended = is_scored(row)
    return Score(
        value={name: row.get(name) if ended else None for name in FIGURES if name not in TERMS},
        answer=row["status"],
        explanation=row["error"] or f"calbench replay {row['folder']}/{row['trace']}",
        metadata=row,
    )


def means_by_setting(games: Iterable[Mapping[str, Any]]) -> dict[str, float]:
    """The means of `calbench eval` and their standard errors, under names such as `varied/score`."""
    builder, found = FrameBuilder(), dict[str, float]()
    for row in games:
        builder.add(dict(row))
    for setting, own in by_setting(builder.frames().games):
        for team in compare(setting, own):
            for name in (name for name in _SUMMED_UP if name in team.grids):
                by_task = team.grids[name][0].tolist()
                found[f"{setting}/{name}"] = fmean(by_task)
                if len(by_task) > 1:
                    found[f"{setting}/{name}_stderr"] = stdev(by_task) / sqrt(len(by_task))
            found[f"{setting}/games"] = team.summary.games
            found[f"{setting}/context_overflow"] = team.summary.overflowed
    return found
