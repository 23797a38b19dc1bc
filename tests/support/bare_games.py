"""Plays games with no environment, and so with no oracle, which takes most of the time on crowded calendars."""

from calbench_agents import make_policy
from calbench_env.rules.game import Game, Rules, play_to_end


def bare_game(task, team, seed=0, **rules):
    """`team` is a SPEC for every seat, or a list with a SPEC or a policy for each."""
    team = [team] * task.num_agents if isinstance(team, str) else team
    policies = [make_policy(each) if isinstance(each, str) else each for each in team]
    for seat, policy in enumerate(policies):
        policy.reset(seed + seat)
    game = Game(task, Rules(**rules))
    play_to_end(game, policies)
    return game


def failures(game):
    """How its rounds failed, with "invalid" if any turn was rejected."""
    invalid = {"invalid" for record in game.rounds for attempt in record.attempts if attempt.rejection is not None}
    return invalid | {record.outcome.failure for record in game.rounds} - {None}
