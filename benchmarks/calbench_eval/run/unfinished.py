"""Resumes a lost game with its scripted seats' stored turns, so that the replies that were paid for still fit.

Otherwise a teammate that now plays differently, as after an upgrade, would change every later prompt.
"""

from calbench_agents import Policy
from calbench_env import Turn, View
from calbench_env.rules.actions import Unreadable
from calbench_env.rules.game import Attempt, Game


class Resumed(Policy):
    """A scripted seat that repeats its turns of `stored`, for as long as `game` has gone as that game did."""

    def __init__(self, policy: Policy, game: Game, stored: Game) -> None:
        self._policy, self._game, self._stored = policy, game, _attempts(stored)

    def act(self, view: View) -> Turn:
        turn, played = self._policy.act(view), _attempts(self._game)  # The policy must see every view.
        if len(played) >= len(self._stored) or played != self._stored[: len(played)]:
            return turn
        attempt = self._stored[len(played)]
        return attempt.actions if attempt.rejection is None else [Unreadable(attempt.rejection)]


def _attempts(game: Game) -> list[Attempt]:
    return [attempt for record in game.rounds for attempt in record.attempts]
