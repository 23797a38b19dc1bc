"""What a run wraps around the policies of a game that has a model."""

import warnings
from collections import Counter
from threading import Lock

from calbench_agents import Llm, Policy
from calbench_agents.llm.model import Model
from calbench_env import Turn, View
from calbench_env.rules.actions import Unreadable
from calbench_env.rules.game import Attempt, Game
from calbench_env.text.exchanges import Exchange
from calbench_env.text.unwrapping import REPAIRS

_WATCHED, _TOO_MANY = 20, 18
_LONGEST_EXAMPLE = 200


class FirstReplies:
    """Warns as soon as a model's first replies show that it cannot play. Thread-safe."""

    def __init__(self) -> None:
        self._seen, self._unreadable, self._lock = Counter[str](), Counter[str](), Lock()

    def add(self, model: Model, exchange: Exchange, turn: Turn) -> None:
        key = model.settings.model_dump_json()
        with self._lock:
            self._seen[key] += 1
            if (seen := self._seen[key]) > _WATCHED or REPAIRS.issuperset(exchange.flaws):
                return
            self._unreadable[key] += 1
            if self._unreadable[key] != _TOO_MANY:
                return
        first, text = turn[0] if isinstance(turn, list) and turn else None, exchange.reply.text or ""
        problem = first.reason if isinstance(first, Unreadable) else exchange.flaws[-1]
        example = f"{text[:_LONGEST_EXAMPLE]!r}{'...' if len(text) > _LONGEST_EXAMPLE else ''}"
        warnings.warn(
            f"{model.settings.model}: {_TOO_MANY} of its first {seen} replies could not be read, so its scores will "
            f"say little. The run goes on; Ctrl-C stops it. The latest was {example} ({problem})",
            stacklevel=2,
        )


class Watched(Policy):
    def __init__(self, llm: Llm, first_replies: FirstReplies) -> None:
        self._llm, self._first_replies = llm, first_replies

    def act(self, view: View) -> Turn:
        before, turn = len(self._llm.exchanges), self._llm.act(view)
        for exchange in self._llm.exchanges[before:]:  # A subclass may take a turn with no call, or with several.
            self._first_replies.add(self._llm.model_for(view.agent), exchange, turn)
        return turn


class Repeating(Policy):
    """A scripted seat that repeats its turns of `earlier`, for as long as `game` has gone as that game did.

    Otherwise a teammate that plays differently after an upgrade would change the prompts whose replies were paid for.
    """

    def __init__(self, policy: Policy, game: Game, earlier: Game) -> None:
        self._policy, self._game, self._earlier = policy, game, _attempts(earlier)

    def act(self, view: View) -> Turn:
        turn, played = self._policy.act(view), _attempts(self._game)  # The policy must see every view.
        if len(played) >= len(self._earlier) or played != self._earlier[: len(played)]:
            return turn
        attempt = self._earlier[len(played)]
        return attempt.actions if attempt.rejection is None else [Unreadable(attempt.rejection)]


def _attempts(game: Game) -> list[Attempt]:
    return [attempt for record in game.rounds for attempt in record.attempts]
