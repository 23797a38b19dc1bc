"""Plays one seat's turns of a stored game again, with no other policy running."""

from calbench_env.rules.game import Game
from calbench_env.rules.player import repeat_attempt, turn_of
from calbench_eval.run.seeding import Maker


def plays_alike(game: Game, seat: int, make: Maker) -> bool:
    """Whether a fresh policy plays the same turns. One that reads another seat's state then does not."""
    again, policy = Game(game.scenario, game.rules), None
    for number, record in enumerate(game.rounds):
        for attempt in record.attempts:
            if attempt.agent == seat:
                try:
                    policy = policy or make()
                    again.play(turn_of(policy, again.view(seat)))
                except (Exception, SystemExit):
                    return False
            else:
                repeat_attempt(again, attempt)
            if again.rounds[number].attempts[-1] != attempt:
                return False
    return True
