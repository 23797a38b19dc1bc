"""One small call to each model before a run, to catch a wrong key, name or setting at once."""

import time
import warnings
from collections.abc import Iterable
from functools import reduce

from calbench_agents.llm.errors import CallError, FatalCallError
from calbench_agents.llm.model import Model
from calbench_agents.llm.settings import ModelSettings
from calbench_env.text.exchanges import Completion
from calbench_env.text.unwrapping import without_reasoning
from calbench_eval.llm_calls.journal import Entry
from calbench_eval.llm_calls.spending import Spending
from calbench_eval.llm_calls.usage import check_budgets, warn_of_wait

_CHAT = [{"role": "system", "content": "This is a test."}, {"role": "user", "content": "Reply with the word OK."}]


def check_models(
    models: Iterable[Model], token_budget: int | None = None, dollar_budget: float | None = None
) -> list[Entry]:
    """Check each model, and return the calls for the journal. Seats that differ only in prompts share one check."""
    served = {
        model.settings.model_dump_json(exclude={"prompts", "instructions"}): model for model in models if model.served
    }
    entries: list[Entry] = []
    for model in served.values():
        _check(model, entries, token_budget, dollar_budget)
    return entries


def _check(model: Model, entries: list[Entry], token_budget: int | None, dollar_budget: float | None) -> None:
    """Adds each attempt to `entries`. Failed attempts may be billed, so retries keep to the budgets."""
    entry, name = Entry.of(None, _CHAT), model.settings.model

    def pause(error: CallError, seconds: float) -> None:
        entries.append(entry.failed(error, model))
        check_budgets(reduce(Spending.plus, entries, Spending()), token_budget, dollar_budget)
        warn_of_wait(model, error, seconds)
        time.sleep(seconds)

    try:
        reply = model.complete(_CHAT, pause=pause)
    except CallError as error:
        raise FatalCallError(f"{name} failed the check before the run: {error}") from None
    if problem := _problem(model.settings, reply):
        warnings.warn(f"{name}{problem}", stacklevel=2)
    entries.append(entry.answered(reply, model))


def _problem(settings: ModelSettings, reply: Completion) -> str | None:
    """Why replies like this one would not reach the game, in words that follow the model's name."""
    answer = without_reasoning(reply.text or "").strip()
    if reply.cut_off:
        when = "while it answered the check" if answer else "before it could say OK"
        return f" ran out of tokens {when}; raise max_tokens"
    if not answer and (reply.reasoning or reply.reasoning_tokens or (reply.text or "").strip()):
        return " answered the check with reasoning only, which is never played; see how the server parses reasoning"
    if not answer:
        return " answered the check with no text and no tool call; such replies count as invalid turns"
    if answer.startswith("{"):
        return None
    if settings.json_schema:
        return ": the server ignores json_schema, so its replies are not constrained"
    if settings.tools and settings.extra_body.get("tool_choice") != "auto":
        return ": the server ignores tools, so its replies are not constrained"
    return None
