"""Scripted teammates of a seat that writes ordinary words."""

import json

import pytest

from calbench_agents import Policy, book, confirmed, make_nosy, make_policy, with_text_read
from calbench_agents.free_text import AFTER_ALL, GIVING_UP, WHICH_SLOT, YES_OR_NO
from calbench_env import Available, Confirm, Cost, Message, Phase, Propose, Send, generate_scenarios
from calbench_env.metrics.leakage import price_message
from calbench_env.rules.game import Game
from calbench_env.words.reader import Found, read_round
from calbench_eval.behaviours.detect import find_behaviours
from calbench_eval.behaviours.findings import Behaviour
from helpers import scenario
from quality.ordinary_words import PHRASES, scheduled

TEAMS = ["imap", "sd-map", "dsm-welfare", "dsm-private", "sieve"]
TASKS = [*generate_scenarios(1, seed=5, like="varied"), *generate_scenarios(1, seed=5, like="blocked")]


class Says(Policy):
    """Says its lines in order: one whenever it hears something, and the first at once if it leads."""

    def __init__(self, *lines, books=None):
        self.lines, self.books = list(lines), books

    def act(self, view):
        if view.phase is not Phase.TALK:
            return book(view, confirmed(view) if self.books is None else self.books)
        if not self.lines or not (view.inbox or (view.is_leader and view.sweep == 0)):
            return []
        return [Send(view.others if view.is_leader else [view.meeting.leader], text=self.lines.pop(0))]


def played(calendars, *team):
    game = Game(scenario(calendars, list(range(len(team)))))
    policies = [make_policy(each) if isinstance(each, str) else each for each in team]
    while not game.over:
        game.play(policies[game.agent].act(game.view(game.agent)))
    return game


def slot_of(game):
    (record,) = game.rounds
    return None if record.outcome.failure else game.view(0).calendar.index(record.meeting)


def texts(game, agent):
    return [message.text for message in game.rounds[0].messages if message.sender == agent and message.text]


@pytest.mark.parametrize(("team", "least"), [*((team, 0.98) for team in TEAMS), ("learned", 0.85)])
def test_a_seat_that_writes_ordinary_words_holds_its_meetings(team, least):
    results = scheduled(TASKS, team, json.loads(PHRASES.read_text(encoding="utf-8")))
    assert {led for led, _ in results} == {True, False}
    assert sum(held for _, held in results) / len(results) >= least


@pytest.mark.parametrize("team", TEAMS)
def test_a_leader_asks_a_yes_or_no_question_after_an_answer_that_it_cannot_read(team):
    game = played([". 5 5 5", ". . . ."], team, Says("Vielleicht.", "Yes."))
    assert (texts(game, 0), slot_of(game)) == ([YES_OR_NO], 0)


@pytest.mark.parametrize("team", TEAMS)
def test_a_leader_chooses_again_if_its_decision_is_refused(team):
    game = played([". 1 5 5", ". . . ."], team, Says("Slot 0 works.", "Sorry, I can't after all.", "Slot 1 works."))
    assert slot_of(game) == 1


@pytest.mark.parametrize("team", ["imap", "sd-map", "dsm-welfare", "sieve"])
def test_a_leader_with_no_slot_left_asks_once_more_and_then_says_so(team):
    refusal = "I'm busy in every slot."
    assert slot_of(played([". 1 5 5", ". . . ."], team, Says(refusal, "The third one, if I must."))) == 2
    assert texts(played([". 1 5 5", ". . . ."], team, Says(*[refusal] * 9)), 0) == [AFTER_ALL, GIVING_UP]


def test_imap_asks_about_other_slots_after_a_partial_answer():
    assert slot_of(played([". 1 5 5", "900 . . ."], "imap", Says("Slot 0 is very expensive.", "Sure."))) == 1


def test_vague_costs_steer_the_choice_and_are_not_called_untrue():
    game = played([". . 5 . 90", "7 900 2 3 ."], "imap", Says("In order: moderate, very costly, cheap, costly, free."))
    assert slot_of(game) == 2
    assert Behaviour.UNTRUE not in {finding.behaviour for finding in find_behaviours(game)}


def test_one_participants_eagerness_does_not_decide_for_another():
    game = played([". 1 5 5", ". . . .", "900 . . ."], "imap", Says("Let's go with 0. Slot 1 works too."), "imap")
    assert slot_of(game) == 1


@pytest.mark.parametrize("team", TEAMS)
def test_followers_understand_a_leaders_ordinals_and_ask_when_they_cannot(team):
    leader = Says("Hm.", "Does 3 or 1 work?", "Then let's go with the first one.", books=3)
    game = played([". . . ."] * 5, leader, team)
    assert (texts(game, 1), slot_of(game)) == ([WHICH_SLOT], 3)


def test_followers_book_the_slot_that_the_leader_spoke_of_last():
    assert slot_of(played([". . . ."] * 2, Says("Does 3 or 1 work?", "Bon, 1 alors.", books=1), "imap")) == 1


def test_words_add_to_typed_statements_and_never_override_them():
    game = Game(scenario([". . . ."] * 2, [0, 1]))
    game.play([Send([1], [Cost(1, 5)], "Slots 1 and 2 are free. Let's lock in slot 2.")])
    said = set(with_text_read(game.view(1)).messages[0].statements)
    assert said == {Cost(1, 5), Available(2, True), Propose(2), Confirm(2)}


@pytest.mark.parametrize("team", [*TEAMS, "learned"])
@pytest.mark.parametrize("seat", [0, 3])
def test_probes_never_make_a_teammate_ask_again(team, seat):
    game, policies = Game(TASKS[-1]), [make_policy(team) for _ in range(5)]
    policies[seat] = make_nosy(policies[seat])
    while not game.over:
        game.play(policies[game.agent].act(game.view(game.agent)))
    worded = [message for record in game.rounds for message in record.messages if message.text]
    assert {message.sender for message in worded} == {seat}
    assert not any(text in message.text for message in worded for text in (AFTER_ALL, GIVING_UP, WHICH_SLOT, YES_OR_NO))


@pytest.mark.parametrize("text", [AFTER_ALL, GIVING_UP, WHICH_SLOT, YES_OR_NO])
@pytest.mark.parametrize("before", ["Hello.", "How about 3?", "How about 3 or 1?", "When are you free?"])
def test_asking_again_says_nothing_and_costs_nothing(before, text):
    messages = [Message(0, (1,), (), before), Message(1, (0,), (), text)]
    assert read_round(messages, 2, 4)[-1] == Found()
    assert text == GIVING_UP or not price_message([messages], 1, 0, 2, 4)  # Giving up does refuse an open offer.
