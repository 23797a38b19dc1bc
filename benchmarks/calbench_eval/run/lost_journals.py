"""Restores a journal that was deleted or cut short from its game's trace, which holds the same replies."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from calbench_env import InputError, load_trace
from calbench_env.traces.files import read_result
from calbench_eval.llm_calls.journal import Entry, append, read_journal
from calbench_eval.results.folder import journal_path, traces_of
from calbench_eval.results.trace_checks import check_trace


def restore_journals(root: Path, identity: Mapping[str, Any]) -> None:
    """Without this, the totals and budgets would miss those calls, and an unfinished game would pay for them again."""
    for team in identity["models"] or ():
        for trace in traces_of(root, team):
            with suppress(InputError):  # A damaged trace is dealt with when its game comes up.
                _restore(root, identity, trace)


def _restore(root: Path, identity: Mapping[str, Any], path: str) -> None:
    journal, result = root / journal_path(path), read_result(root / path)
    answered = {entry.request for entry in read_journal(journal) if entry.failure is None}
    if result is None or sum(usage.calls for usage in (result.usage or {}).values()) <= len(answered):
        return
    check_trace(identity, root, path)
    trace = load_trace(root / path)
    for exchange, chat in zip(trace.exchanges, trace.requests(), strict=True):
        if (entry := Entry.of(exchange.agent, chat)).request not in answered:
            append(journal, replace(entry, reply=exchange.reply, model=trace.models.get(exchange.agent)))
