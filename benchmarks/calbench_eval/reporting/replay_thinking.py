"""Finds what a model thought on one attempt at a turn, for the replay."""

import json

from calbench_env.text.exchanges import Exchange
from calbench_env.text.unwrapping import BadReplyError, unwrap, without_reasoning


def thinking_of(exchange: Exchange) -> dict[str, str]:
    """Return, whole, those that the reply has of: `notes` (its `thinking` field), `reasoning` and `reply`.

    `reply` is the raw text, given only if it cannot be parsed, since its thinking would otherwise be lost.
    """
    reply, text = exchange.reply, exchange.reply.text or ""
    answer = without_reasoning(text)
    found = {"reasoning": reply.reasoning or ""}
    try:
        notes = unwrap(answer, reply.cut_off).data.get("thinking") or ""
    except BadReplyError:
        found["reply"] = text
    else:
        found["notes"] = notes if isinstance(notes, str) else json.dumps(notes, ensure_ascii=False)
        if answer != text:
            found["reasoning"] += "\n" + "".join(text.rsplit(answer, 1))
    return {key: value.strip() for key, value in found.items() if value.strip()}
