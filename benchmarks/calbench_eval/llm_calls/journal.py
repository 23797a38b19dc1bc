"""A journal: each call of one game, saved before its reply is used."""

import json
import os
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter

from calbench_agents.llm.errors import CallError
from calbench_agents.llm.model import Model
from calbench_env.errors import InputError, brief
from calbench_env.io.hashing import digest
from calbench_env.io.json_files import to_line
from calbench_env.text.exchanges import Chat, Completion

CHARACTERS_PER_TOKEN = 3
"""For estimates. Prompts that are full of digits take more tokens than prose, which has about 4."""

_HEADER = {"format": "calbench-journal", "version": 1}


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
    """How long a failed call took, if that was measured."""

    def failed(self, error: CallError, model: Model) -> "Entry":
        entry = replace(self, reply=error.billed, failure=str(error), model=model.settings.model, seconds=error.seconds)
        if error.billed is not None or not error.may_be_billed:
            return entry
        estimate = model.price(self.characters // CHARACTERS_PER_TOKEN, model.settings.max_tokens or 0)
        return replace(entry, estimated_dollars=estimate, lost=True)

    def answered(self, reply: Completion, model: Model) -> "Entry":
        return replace(self, reply=reply, model=model.settings.model)

    @classmethod
    def of(cls, agent: int | None, chat: Chat) -> "Entry":
        return cls(agent, digest([to_line([agent, chat])]), sum(len(message["content"]) for message in chat))


_ENTRY = TypeAdapter(Entry)


def journal_path(root: Path, trace: str, suffix: str = "") -> Path:
    """The journal of the game whose trace is at `root / trace`. A `suffix` names one for calls made after the game."""
    return root / "journals" / f"{trace.removeprefix('traces/').removesuffix('.jsonl')}{suffix}.jsonl"


def journals(root: Path) -> Iterator[Path]:
    return root.glob("journals/**/*.jsonl")


def replies_in(paths: Iterable[Path]) -> dict[str, Completion]:
    """The reply to each request that was answered."""
    entries = (entry for path in paths for entry in read_journal(path))
    return {entry.request: entry.reply for entry in entries if entry.reply and entry.failure is None}


def read_journal(path: Path) -> Iterator[Entry]:
    """A journal's entries. A line cut off by a kill or a full disk is skipped, so its call is made again."""
    if not path.exists():
        return
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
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
