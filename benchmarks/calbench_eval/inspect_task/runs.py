"""An eval's arguments, its seats and its run folder. The folder belongs to that eval and its retries."""

import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import cache, partial, reduce
from pathlib import Path
from typing import Any

import anyio.to_thread
from inspect_ai.dataset import Sample
from inspect_ai.log import EvalSpec, read_eval_log_samples
from inspect_ai.log._samples import sample_active
from inspect_ai.model import Model, get_model, model_roles
from inspect_ai.model._generate_config import active_generate_config
from inspect_ai.scorer import SampleScore
from inspect_ai.util import Limit, sample_limits, time_limit, working_limit

from calbench_agents.learned.policy import pinned_weights
from calbench_agents.llm.policy import Llm, no_stray_calls
from calbench_agents.llm.settings import KEY_VARIABLE, SAMPLING, is_default_server, server_of, without_secrets
from calbench_agents.loading.specs import Member
from calbench_agents.loading.teams import Team
from calbench_env.errors import FieldError, brief, require_integer, require_known
from calbench_env.io.files import digest
from calbench_env.settings import GameSettings, TextSettings
from calbench_eval.inspect_task.calls import Gate, InspectModel, count_against_limits
from calbench_eval.llm_calls.journal import Entry, Spending, journal_path, read_journal
from calbench_eval.results.folder import RUN_FORMAT, MismatchError, set_aside, stored_manifest
from calbench_eval.results.rows import describe
from calbench_eval.run.jobs import Job
from calbench_eval.run.plan import chosen_tasks, plan_run, read_tasks, split_settings
from calbench_eval.run.runner import open_run

MODEL, NAME_PREFIX = "model", "inspect:"
_MEANT_FOR_A_SEAT = re.compile(r"seat|(?:agent|player)\D?\d+$", re.IGNORECASE)  # Other roles may be for other tasks.
# These change how a call is made, and never what it returns. Headers may hold secrets.
_NOT_RECORDED = {
    *("max_retries", "max_transient_retries", "timeout", "attempt_timeout", "stream_idle_timeout"),
    *("max_connections", "adaptive_connections", "batch", "cache", "cache_prompt", "extra_headers"),
}
# These providers have no server of their own, so their keys are for whichever server is given.
_SELF_HOSTED = ("openai-api", "vllm", "sglang", "ollama", "llama-cpp-python")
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
        # A sample only names its task. Its input is never sent to a model.
        self.samples = [Sample(f"Task {task.task_id}", id=task.task_id, metadata=describe(task)) for task in chosen]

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
    if not all(isinstance(part, str | os.PathLike) for part in parts):
        raise FieldError(field, f"should be text, got {brief(value)}; Inspect reads values as YAML, so quote it")
    return ",".join(map(os.fspath, parts))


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
            team = _members(seats, arguments.text)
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
            with _limits_after(read_journal(journal_path(self.folder, job.trace))):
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


@contextmanager
def _limits_after(earlier: Iterable[Entry]) -> Iterator[None]:
    """Count the calls of a game's earlier attempts against the sample's limits, which Inspect starts from zero."""
    entries, limits = list(earlier), sample_limits()
    count_against_limits(reduce(Spending.plus, entries, Spending()))
    seconds = sum(entry.seconds or (entry.reply and entry.reply.seconds) or 0.0 for entry in entries)
    with time_limit(_seconds_left(limits.time, seconds)), working_limit(_seconds_left(limits.working, seconds)):
        yield


def _seconds_left(limit: Limit, used: float) -> float | None:
    if limit.limit is None or not used:
        return None
    if used >= limit.limit:
        raise RuntimeError(f"the game's earlier calls took {used:.1f} s, and its time limit is {limit.limit:g} s")
    return limit.limit - used


def _members(names: list[str], text: dict[str, Any]) -> Sequence[Member]:
    """One member for all seats, or one for each. Call it in the eval's context, which holds its models."""
    roles = {f"seat{seat}": name for seat, name in enumerate(names)}
    given = [role for role in model_roles() if _MEANT_FOR_A_SEAT.match(role)]
    for role in given:
        if roles.get(role) != MODEL or isinstance(model_roles()[role], list):
            seats = ", ".join(seat for seat, name in roles.items() if name == MODEL)
            raise FieldError("model role", f"{role}: the roles are {seats}, and each takes one model")
    maker = cache(partial(_maker, text, Gate()))
    members = [maker(role if role in given else None) if name == MODEL else name for role, name in roles.items()]
    return members[:1] if len(set(members)) == 1 else members


def _maker(text: dict[str, Any], gate: Gate, role: str | None) -> Callable[[], Llm]:
    model = get_model(role=role)
    if str(model) == "none/none":
        raise FieldError("team", "a seat has no model; give --model, or a --model-role for each such seat")
    _require_own_key(model)
    # A model given as an object lacks the eval's settings, and any model lacks the task's. Inspect adds them to each
    # call of the main model, and has no public name for them.
    shared = active_generate_config()
    config = model.config.merge(shared) if model is get_model() else model.config
    if config.system_message or shared.system_message:
        raise FieldError("system_message", "would be missing from the traces; use the task argument instructions")
    sampling = config.model_dump(include={*SAMPLING, "max_tokens"}, exclude_none=True)
    settings: dict[str, Any] = {"model": str(model), **sampling, **text}
    max_tokens = config.max_tokens or model.api.max_tokens_for_config(config) or model.api.max_tokens()
    sent = config.model_copy(update={"max_tokens": max_tokens, "extra_body": without_secrets(config.extra_body)})
    recorded, batch = sent.model_dump(mode="json", exclude=_NOT_RECORDED, exclude_none=True), bool(config.batch)

    def make() -> Llm:
        llm = Llm(**settings)
        # A run copies and digests its policies. So this is a closure, which is not copied, and it holds no model.
        llm.make_model = lambda own: InspectModel(dict(own), get_model(role=role), recorded, gate, batch)
        return llm

    make.__name__ = f"{NAME_PREFIX}{model}".replace(",", " ")  # The policy's name in the results.
    return make


def _require_own_key(model: Model) -> None:
    """Given a base URL, Inspect sends the provider's key there, though that key was set for another server."""
    api = model.api
    # Every provider that has no address of its own in the environment falls back on this one.
    shared = os.environ.get("INSPECT_EVAL_MODEL_BASE_URL")
    used = str(getattr(getattr(api, "client", None), "base_url", None) or api.base_url)
    url = model.explicit_base_url or (shared if shared and server_of(shared) == server_of(used) else None)
    # A retry gives each role a base URL, even the provider's own. The provider's `_explicit_base_url` is then None.
    has_own_server = getattr(api, "_explicit_base_url", "") is None
    if url is None or has_own_server or getattr(api, "initial_api_key", None) is not None:
        return
    for key_variable in getattr(api, "api_key_vars", ()):  # vLLM's provider has none before its first call.
        if not api.api_key or os.environ.get(key_variable) != api.api_key:
            continue
        url_variable = re.sub("_(API_KEY|TOKEN)$", "", key_variable) + "_BASE_URL"
        if key_variable == KEY_VARIABLE:
            allowed = is_default_server(url)
        elif named := os.environ.get(url_variable):
            allowed = server_of(named) == server_of(url)
        else:
            allowed = str(model).partition("/")[0] in _SELF_HOSTED
        if not allowed:
            problem = f"{model} has a base URL that {key_variable} was not set for"
            raise FieldError("model", f"{problem}; if that key is for this server, set {url_variable} to its URL")
