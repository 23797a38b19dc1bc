"""From a teacher's turn to the choices that the network is fitted to."""

import numpy as np
import pytest

from calbench_agents import make_policy
from calbench_agents.learned import roles
from calbench_agents.learned.network import Vocabulary
from calbench_env import (
    Ask,
    Available,
    Confirm,
    Cost,
    InputError,
    Move,
    Propose,
    Schedule,
    Score,
    Send,
    generate_scenarios,
)
from calbench_env.rules.game import Game
from calbench_env.turns import TurnEncoder
from calbench_training import Recipe
from calbench_training.imitation import demonstrate, example_of
from calbench_training.relay import Relay
from helpers import scenario, to_decision

TASK = scenario([". 5 M9 #", "5 . . .", ". . M9 5"], [0, 1, 2])


def replayed(view, example, vocabulary):
    """The turn that a network plays if it makes an example's choices."""
    encoder, peers = TurnEncoder(), [0] * (view.num_agents - 1)
    seen, action = encoder.observe(view), np.zeros_like(encoder.layout(view).nvec)
    if roles.write_roles(seen, view.num_slots, vocabulary.sweeps, False, peers) == roles.DECIDES:
        roles.write_commit(seen, len(peers), view.num_slots, example.picked, action)
    choices = example.gates, example.said, int(example.picked), vocabulary.options.ravel()
    roles.write_talk(seen, example.inputs, peers, *choices, action)
    return encoder.turn(view, action)


def effect(turn):
    sent = {(agent, said) for each in turn if isinstance(each, Send) for agent in each.to for said in each.statements}
    return sent | {each for each in turn if isinstance(each, Schedule)}


@pytest.mark.parametrize("make", [lambda: make_policy("imap"), Relay], ids=["imap", "relay"])
def test_an_examples_choices_play_the_teachers_turn(make):
    vocabulary, examples = Vocabulary(), 0
    for task in generate_scenarios(3, seed=3, meeting_size=(2, 3)):
        game, team = Game(task), [make() for _ in range(5)]
        while not game.over:
            turn = team[game.agent].act(view := game.view(game.agent))
            example = example_of(view, turn, vocabulary)
            assert effect(turn) == effect([] if example is None else replayed(view, example, vocabulary))
            examples += example is not None
            game.play(turn)
    assert examples > 80


@pytest.mark.parametrize("said", [Available(1, True), Score(1, 6), Cost(1, 999)], ids=str)
def test_any_answer_stands_in_for_another_and_becomes_the_truth(said):
    view = Game(TASK).view(0)
    assert replayed(view, example_of(view, [Send([1], [said])], Vocabulary()), Vocabulary()) == [
        Send((1,), (Cost(1, 5),))
    ]


@pytest.mark.parametrize(
    ("sent", "problem"),
    [
        (Send([1], text="Hello."), "writes no text"),
        (Send([2], [Move(2, 0)]), "copies no move"),
        (Send([1], [Cost(0, 0, about=2)]), "speaks only of itself"),
        (Send([1], [Confirm(3)]), "only a slot that it can book"),
        (Send([1], [Ask()]), "turns.statements has no ask"),
        (Send([1], [Propose(0)]), "turns.statements has no propose"),
    ],
)
def test_a_turn_that_the_network_cannot_play_says_why(sent, problem):
    with pytest.raises(InputError, match=problem):
        example_of(Game(TASK).view(0), [sent], Vocabulary(statements=("cost", "confirm")))


def test_a_teacher_that_declines_teaches_nothing():
    assert example_of(to_decision(Game(TASK)).view(0), [], Vocabulary()) is None


def test_among_teammates_only_the_learners_seat_is_recorded():
    def gates_opened(teacher):
        recipe = Recipe(teammates="imap", imitation={"teacher": teacher, "games": 5})
        return demonstrate(recipe, 0, None, lambda: None).gates.any()

    assert (gates_opened("silent"), gates_opened("imap")) == (False, True)
