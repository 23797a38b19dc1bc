"""One seat's chat history. The text environment and the `llm` policy both use it."""

from calbench_env.rules.actions import Turn
from calbench_env.rules.view import View
from calbench_env.text.exchanges import Chat, Completion, Exchange
from calbench_env.text.prompts import Prompts, variables
from calbench_env.text.replies import parse_reply

_NO_ANSWER = "(no answer)"  # Some providers refuse a history with an empty message in it.


class Conversation:
    """Builds prompts from its own seat's views only. Each prompt extends the last, so that prompt caching works."""

    def __init__(self, prompts: Prompts, nosy: bool = False) -> None:
        self.exchanges: list[Exchange] = []
        self._prompts = prompts
        self._system = ("system.jinja", "nosy.jinja") if nosy else ("system.jinja",)
        self._previous: View | None = None
        self._answer = ""
        self._rendered: tuple[View, Chat] | None = None

    def prompt(self, view: View) -> Chat:
        """Return the whole chat, ending with this view. The history does not change."""
        earlier = [message for exchange in self.exchanges for message in exchange.sent]
        return [dict(message) for message in (*earlier, *self._new_messages(view))]

    def history(self) -> Chat:
        """Return every prompt that has been answered, with its answer."""
        sent = [dict(message) for exchange in self.exchanges for message in exchange.sent]
        return [*sent, _message("assistant", self._answer)] if sent else []

    def read(self, view: View, reply: Completion) -> Turn:
        """Record the reply to `prompt(view)`, and return the turn parsed from it."""
        parsed = parse_reply(reply.text or "", view, self._prompts.settings, reply.cut_off)
        turn = (view.round, str(view.phase), view.sweep, view.agent)
        self.exchanges.append(Exchange(*turn, self._new_messages(view), reply, tuple(map(str, parsed.flaws))))
        self._previous, self._answer = view, parsed.answer.strip() or _NO_ANSWER
        self._rendered = None
        return parsed.turn

    def _new_messages(self, view: View) -> Chat:
        """Render once per view, so that the record matches what was sent even if a template is random."""
        if self._rendered is None or self._rendered[0] != view:
            self._rendered = (view, self._render(view))
        return self._rendered[1]

    def _render(self, view: View) -> Chat:
        given = variables(view, self._previous, self._prompts.settings, self._prompts.weights)
        if self._previous is None:
            opening = _message("system", "\n\n".join(self._prompts.render(name, given) for name in self._system))
        else:
            opening = _message("assistant", self._answer)
        return [opening, _message("user", self._prompts.render("turn.jinja", given))]


def _message(role: str, content: str) -> dict[str, str]:
    # Escape lone surrogates, which a token limit can leave and which cannot be encoded in a request.
    return {"role": role, "content": content.encode(errors="backslashreplace").decode()}
