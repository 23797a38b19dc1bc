"""Journals, which save each call before its reply is used, and what their calls have used and cost."""

import json
import os
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import TypeAdapter

from calbench_agents.llm.errors import CallError
from calbench_agents.llm.policy import Model
from calbench_env import InputError
from calbench_env.errors import brief
from calbench_env.io.files import digest, to_line
from calbench_env.text.exchanges import Chat, Completion, total
from calbench_eval.results.folder import file_name, stored_manifest
from calbench_eval.results.tables import money

CHARACTERS_PER_TOKEN = 3
"""For estimates. Prompts that are full of digits take more tokens than prose, which has about 4."""

_HEADER = {"format": "calbench-journal", "version": 1}
_UNBILLED = Completion(None, prompt_tokens=0, completion_tokens=0, reasoning_tokens=0, cached_tokens=0, dollars=0.0)


class JournalError(OSError):
    """A call could not be saved. The run stops, so that it pays for no more replies that would be lost."""


@dataclass(frozen=True)
class Entry:
    """A call, with its reply or with the reason for having none."""

    agent: int | None
    """None for the check before the run."""
    request: str
    """A digest of the agent and the chat."""
    characters: int
    reply: Completion | None = None
    failure: str | None = None
    """Why the call failed. `reply` then holds only the tokens that were billed."""
    model: str | None = None
    """The model that was asked for."""
    estimated_dollars: float | None = None
    """For a lost call, the price of its prompt and of `max_tokens`."""
    lost: bool = False
    """Whether the call failed with no report of its tokens, though the server may have done the work."""
    seconds: float | None = None

    def failed(self, error: CallError, model: Model) -> "Entry":
        entry = replace(self, reply=error.billed, failure=str(error), model=model.settings.model, seconds=error.seconds)
        if error.billed is not None or not error.may_be_billed:
            return entry
        estimate = model.price(self.characters // CHARACTERS_PER_TOKEN, model.settings.max_tokens or 0)
        return replace(entry, estimated_dollars=estimate, lost=True)

    @classmethod
    def of(cls, agent: int | None, chat: Chat) -> "Entry":
        return cls(agent, digest([to_line([agent, chat])]), length_of(chat))


_ENTRY = TypeAdapter(Entry)


def length_of(chat: Chat) -> int:
    return sum(len(message["content"]) for message in chat)


def journal_path(root: Path, trace: str, suffix: str = "") -> Path:
    """The journal of the game whose trace is at `root / trace`. A `suffix` names one for calls made after the game."""
    return root / "journals" / f"{trace.removeprefix('traces/').removesuffix('.jsonl')}{suffix}.jsonl"


def replies_in(paths: Iterable[Path]) -> dict[str, Completion]:
    """The reply to each request that was answered."""
    entries = (entry for path in paths for entry in read_journal(path))
    return {entry.request: entry.reply for entry in entries if entry.reply and entry.failure is None}


def read_journal(path: Path) -> Iterator[Entry]:
    """A journal's entries. A line cut off by a kill or a full disk is skipped, so its call is made again."""
    for number, line in enumerate(path.read_bytes().split(b"\n") if path.exists() else (), 1):
        try:
            record = json.loads(line)
            entry = None if "format" in record else _ENTRY.validate_python(record)
        except (ValueError, TypeError, RecursionError):
            if not line.rstrip().startswith(b"{") and line.strip():
                warnings.warn(f"{path}, line {number}: damaged, so its call is not counted", stacklevel=2)
            continue
        if entry is not None:
            yield entry
        elif record != _HEADER:
            problem = f"this release reads {_HEADER['version']}, not {brief(record.get('version'))}"
            raise InputError(f"{path}, line {number}: version: {problem}")


def append(path: Path, entry: Entry) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+b") as file:
            if size := file.seek(0, os.SEEK_END):
                file.seek(size - 1)
            opening = to_line(_HEADER) if not size else b"" if file.read(1) == b"\n" else b"\n"
            file.write(opening + to_line(entry))
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise JournalError(error.errno, error.strerror, str(path)) from None


@dataclass(frozen=True)
class Spending:
    """All that a run's folder has ever spent: on games, finished or not, and on checks, judges and reflection."""

    calls: int = 0
    failed_calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    estimated_tokens: int = 0
    """An estimate for the calls whose tokens the server did not report. The counts above leave those out."""
    reasoning_tokens: int | None = 0
    """Part of `completion_tokens`, as `cached_tokens` is of `prompt_tokens`. None if any response omitted it."""
    cached_tokens: int | None = 0
    dollars: float | None = 0.0
    """The whole cost. None if any call is unpriced or lost."""
    known_dollars: float = 0.0
    unpriced_calls: int = 0
    """Calls that were answered or billed, and whose cost is unknown."""
    lost_calls: int = 0
    """Failed calls that the server may have billed without reporting it, such as those that timed out."""
    lost_dollars: float = 0.0
    """An estimate for those, which only the budget uses."""
    served_models: dict[str, dict[str, int]] = field(default_factory=dict, hash=False)
    """Answered calls, by the model that was asked for and then by the one that the server named. "" is unknown."""

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens + self.estimated_tokens

    def plus(self, entry: Entry) -> "Spending":
        reply, answered = entry.reply or _UNBILLED, entry.failure is None
        uncounted = entry.characters if entry.lost or reply.prompt_tokens is None else 0
        uncounted += len(reply.text or "") + len(reply.reasoning or "") if reply.completion_tokens is None else 0
        known, served = _add(self.known_dollars, reply.dollars), self.served_models
        if answered:
            own, name = served.get(entry.model or "", {}), reply.model or ""
            served = served | {entry.model or "": own | {name: own.get(name, 0) + 1}}
        return Spending(
            calls=self.calls + answered,
            failed_calls=self.failed_calls + (not answered),
            prompt_tokens=self.prompt_tokens + (reply.prompt_tokens or 0),
            completion_tokens=self.completion_tokens + (reply.completion_tokens or 0),
            estimated_tokens=self.estimated_tokens + uncounted // CHARACTERS_PER_TOKEN,
            reasoning_tokens=total([self.reasoning_tokens, reply.reasoning_tokens]),
            cached_tokens=total([self.cached_tokens, reply.cached_tokens]),
            dollars=None if self.dollars is None or reply.dollars is None or entry.lost else known,
            known_dollars=known,
            unpriced_calls=self.unpriced_calls + (reply.dollars is None),
            lost_calls=self.lost_calls + entry.lost,
            lost_dollars=_add(self.lost_dollars, entry.estimated_dollars),
            served_models=served,
        )

    def changed_models(self) -> Iterator[tuple[str, str]]:
        """Each model whose server has named more than one, with a warning that says so."""
        for asked, served in sorted(self.served_models.items()):
            if asked and len(names := sorted(filter(None, served))) > 1:
                yield asked, f"{asked} was served by more than one model ({', '.join(names)}), so the results mix them"

    def line(self) -> str:
        """A short form, for the progress bar."""
        line = f"{self.calls:,} calls, {self.failed_calls:,} failed, {self.tokens:,} tokens"
        return line if self.dollars is None and not self.known_dollars else f"{line}, {self._cost()}"

    def totals(self) -> Iterator[str]:
        """The full form, in sentences."""
        cached = f" ({self.cached_tokens:,} cached)" if self.cached_tokens else ""
        reasoning = f" ({self.reasoning_tokens:,} of reasoning)" if self.reasoning_tokens else ""
        unreported = f", and about {self.estimated_tokens:,} that no server reported" if self.estimated_tokens else ""
        yield (
            f"In all: {self.calls:,} answered calls and {self.failed_calls:,} failed ones; {self.prompt_tokens:,} "
            f"prompt tokens{cached} and {self.completion_tokens:,} reply tokens{reasoning}{unreported}."
        )
        gaps = [f"{self.unpriced_calls:,} call(s) have no price"] if self.unpriced_calls else []
        gaps += [f"{self.lost_calls:,} failed call(s) may have been billed with no report"] if self.lost_calls else []
        yield f"Cost: {self._cost()}; {' and '.join(gaps)}." if gaps else f"Cost: {self._cost()}."
        for asked, served in sorted(self.served_models.items()):
            if any(served):
                listed = (f"{name or 'an unnamed model'} ({calls:,} calls)" for name, calls in sorted(served.items()))
                yield f"{asked or 'An earlier check or judge'} was served by {', '.join(listed)}."

    def _cost(self) -> str:
        if self.dollars is not None:
            return money(self.dollars)
        return f"at least {money(self.known_dollars)}" if self.known_dollars else "unknown"


def spent_in(root: Path) -> Spending:
    spent, teams = Spending(), (stored_manifest(root) or {}).get("models") or {}
    seats_by_folder = {file_name(team): seats for team, seats in teams.items()}
    for path in root.glob("journals/**/*.jsonl"):
        # Release 0.1 did not journal the model that was asked for, but run.json has each player's.
        seats = {} if ".judge~" in path.name else seats_by_folder.get(path.parent.name, {})
        for entry in read_journal(path):
            spent = spent.plus(replace(entry, model=entry.model or seats.get(str(entry.agent), {}).get("model")))
    return spent


def _add(dollars: float, more: float | None) -> float:
    """Rounded, so that a sum does not depend on the order of the calls."""
    return round(dollars + round(more or 0.0, 12), 12)
