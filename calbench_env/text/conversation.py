"""One seat's side of a game in words. The text environment and the `llm` policy both play through it."""

from calbench_env.rules.actions import Turn
from calbench_env.rules.view import View
from calbench_env.text.exchanges import Chat, Completion, Exchange
from calbench_env.text.prompts import Prompts, variables
from calbench_env.text.replies import read_reply

_NO_ANSWER = "(no answer)"  # Some providers refuse a history with an empty message in it.


class Conversation:
    """It is given nothing but its seat's views. Each prompt only adds to the last, so that prompt caches work."""

    def __init__(self, prompts: Prompts, nosy: bool = False) -> None:
        self.exchanges: list[Exchange] = []
        self._prompts = prompts
        self._system = ("system.jinja", "nosy.jinja") if nosy else ("system.jinja",)
        self._previous: View | None = None
        self._answer = ""
        self._rendered: tuple[View, Chat] | None = None

    def prompt(self, view: View) -> Chat:
        """The whole chat, ending with this view. Asking changes nothing."""
        earlier = [message for exchange in self.exchanges for message in exchange.sent]
        return [dict(message) for message in (*earlier, *self._news(view))]

    def read(self, view: View, reply: Completion) -> Turn:
        """Take the reply to `prompt(view)`."""
        reading = read_reply(reply.text or "", view, self._prompts.settings, reply.cut_off)
        turn = (view.round, str(view.phase), view.sweep, view.agent)
        self.exchanges.append(Exchange(*turn, self._news(view), reply, tuple(map(str, reading.flaws))))
        self._previous, self._answer = view, reading.answer.strip() or _NO_ANSWER
        self._rendered = None
        return reading.turn

    def _news(self, view: View) -> Chat:
        """Rendered once, so that the record is what was sent even if a template draws at random."""
        if self._rendered is None or self._rendered[0] != view:
            self._rendered = (view, self._render(view))
        return self._rendered[1]

    def _render(self, view: View) -> Chat:
        given = variables(view, self._previous, self._prompts.settings)
        if self._previous is None:
            opening = _message("system", "\n\n".join(self._prompts.render(name, given) for name in self._system))
        else:
            opening = _message("assistant", self._answer)
        return [opening, _message("user", self._prompts.render("turn.jinja", given))]


def _message(role: str, content: str) -> dict[str, str]:
    # Half of a surrogate pair, as a token limit can leave, could not be sent.
    return {"role": role, "content": content.encode(errors="backslashreplace").decode()}
