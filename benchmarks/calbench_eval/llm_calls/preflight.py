"""One small call to each model before a run, to catch a wrong key, name or setting at once."""

import time
import warnings
from collections.abc import Iterable
from dataclasses import replace

from calbench_agents.llm.errors import CallError, FatalCallError
from calbench_agents.llm.model import Model
from calbench_env.text.unwrapping import without_reasoning
from calbench_eval.llm_calls.journal import Entry
from calbench_eval.llm_calls.usage import warn_of_wait

_CHAT = [{"role": "system", "content": "This is a test."}, {"role": "user", "content": "Reply with the word OK."}]


def check_models(models: Iterable[Model]) -> list[Entry]:
    """Check each model, and return the calls for the journal. Seats that differ only in prompts share one check."""
    served = {
        model.settings.model_dump_json(exclude={"prompts", "instructions"}): model for model in models if model.served
    }
    return [entry for model in served.values() for entry in _check(model)]


def _check(model: Model) -> list[Entry]:
    entry, entries, name = Entry.of(None, _CHAT), [], model.settings.model

    def pause(error: CallError, seconds: float) -> None:
        entries.append(entry.failed(error))
        warn_of_wait(model, error, seconds)
        time.sleep(seconds)

    try:
        reply = model.complete(_CHAT, pause=pause)
    except CallError as error:
        raise FatalCallError(f"{name} failed the check before the run: {error}") from None
    answer = without_reasoning(reply.text or "").strip()
    if not answer and reply.cut_off:
        warnings.warn(f"{name} ran out of tokens before it could say OK; raise max_tokens", stacklevel=2)
    elif model.settings.json_schema and answer and not answer.startswith("{"):
        warnings.warn(f"{name}: the server ignores json_schema, so its replies are not constrained", stacklevel=2)
    return [*entries, replace(entry, reply=reply)]
