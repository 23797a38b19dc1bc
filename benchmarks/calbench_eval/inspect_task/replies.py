"""A seat's calls, made by one of Inspect's models. A game is played in a thread, and its calls in Inspect's loop."""

import asyncio
import concurrent.futures

import anyio.from_thread
from inspect_ai.model import (
    ChatMessage,
    ChatMessageAssistant,
    ChatMessageSystem,
    ChatMessageUser,
    ContentReasoning,
    ContentText,
    ModelOutput,
    ModelUsage,
    get_model,
)
from tenacity import RetryError

from calbench_agents.llm.errors import OVERFLOW, CallError, ContextOverflowError, RefusalError
from calbench_agents.llm.redaction import one_line, redact
from calbench_env.text.exchanges import Chat, Completion
from calbench_env.text.unwrapping import BadReplyError, unwrap, without_reasoning

_MESSAGES = {"system": ChatMessageSystem, "user": ChatMessageUser, "assistant": ChatMessageAssistant}
_REJECTED = (400, 413, 422)


def complete(role: str | None, chat: Chat) -> Completion:
    """The reply of a role's model, or with no role the main model's. Call it in a worker thread of AnyIO."""
    try:
        return anyio.from_thread.run(_generate, role, chat)
    except (asyncio.CancelledError, concurrent.futures.CancelledError):
        raise CallError("Inspect stopped the game, at a limit or because it was cancelled") from None


async def _generate(role: str | None, chat: Chat) -> Completion:
    model = get_model(role=role)
    secrets = [key] if (key := model.api.api_key) else []
    messages: list[ChatMessage] = [_MESSAGES[each["role"]](content=each["content"]) for each in chat]
    try:
        output = await model.generate(messages)
    except Exception as error:
        raise _call_error(error, secrets) from None
    return completion_of(output, secrets)


def _call_error(error: BaseException, secrets: list[str]) -> CallError:
    if isinstance(error, RetryError):
        error = error.last_attempt.exception() or error
    # Inspect's own message quotes the whole request, in which a player may have written anything.
    told = str(getattr(error, "provider_message", None) or error)
    reason = one_line(f"{type(error).__name__}: {told}", secrets)
    # Inspect knows fewer servers' words for an overflow than we do.
    overflow = getattr(error, "status_code", None) in _REJECTED and OVERFLOW.search(told)
    return ContextOverflowError(reason) if overflow else CallError(reason)


def completion_of(output: ModelOutput, secrets: list[str]) -> Completion:
    """Raises a `CallError` unless the output holds a reply. Inspect gives some failures as the text of an output."""
    if output.empty:
        raise CallError(f"the response has no reply in it: {one_line(output.error or '', secrets)}")
    parts = [] if isinstance(output.message.content, str) else output.message.content
    text, ending = redact(output.message.text, secrets), output.stop_reason
    if ending == "model_length":
        raise ContextOverflowError(one_line(output.error or text, secrets))
    if ending == "content_filter" or any(isinstance(part, ContentText) and part.refusal for part in parts):
        raise RefusalError(f"a refusal or content filter withheld the reply: {one_line(text, secrets)}")
    if output.error:
        raise CallError(one_line(output.error, secrets))
    thoughts = [part for part in parts if isinstance(part, ContentReasoning)]
    reasoning = "\n".join(filter(None, (part.summary if part.redacted else part.reasoning for part in thoughts)))
    # A model may choose to say nothing, but then it has written a token to end its reply.
    wrote_nothing = not (text.strip() or thoughts) and output.usage is not None and not output.usage.output_tokens
    # Inspect does not say whether an unknown ending is a server's own word for "stop" or for a failure.
    if wrote_nothing or (ending in ("unknown", "tool_calls") and not _is_whole(text)):
        raise CallError(f"the reply is missing or was broken off (its stop reason is {ending})")
    usage = output.usage or ModelUsage()
    prompt = usage.input_tokens + (usage.input_tokens_cache_read or 0) + (usage.input_tokens_cache_write or 0)
    return Completion(
        text=text,
        finish_reason=ending,
        reasoning=redact(reasoning, secrets) or None,
        model=output.model or None,
        # A server that counts nothing reports zeros.
        prompt_tokens=prompt or None,
        completion_tokens=usage.output_tokens if prompt else None,
        seconds=None if output.time is None else round(output.time, 4),
        reasoning_tokens=usage.reasoning_tokens,
        cached_tokens=usage.input_tokens_cache_read,
        dollars=usage.total_cost,
    )


def _is_whole(text: str) -> bool:
    try:
        unwrap(without_reasoning(text))
    except BadReplyError:
        return False
    return True
