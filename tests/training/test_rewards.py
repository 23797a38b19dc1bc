"""What a turn is paid in training: the regret, the prices of talk and exposure, moves, and the game's own reward."""

import numpy as np
import pytest
import torch

import calbench_env
from calbench_agents.learned import roles
from calbench_agents.learned.roles import NEXT, PREVIOUS
from calbench_env import Ask, Confirm, Cost, Move, Propose, Reschedule, Schedule, Send
from calbench_env.turns import Say, TurnEncoder
from calbench_eval import play
from calbench_training.ppo.arrays import ENDS, MOVE_GAIN, REGRET
from calbench_training.ppo.following import lapse
from calbench_training.ppo.loss import Batch, Loss
from calbench_training.ppo.networks import TurnCritic
from calbench_training.ppo.prices import option_leaks
from hand_made import SURE, HandMade, babbler, episode, policy_of, recipe_of, rollout
from helpers import Script, scenario
from helpers import rows as calendars_of

ONE_ROUND = {"num_agents": 3, "num_slots": 4, "num_meetings": 1}
NO_TWINS = {"information_price": 0}


def expected_price(recipe, actor, rows):
    """The part of the loss that is not the advantage's, and the price that the same rows were charged."""
    batch = Batch(rows, TurnCritic(recipe.network), 1.0, torch.device("cpu"))
    batch.advantages.zero_()
    with torch.no_grad():
        loss = Loss(actor, recipe.vocabulary, 0.2).of(batch, batch.usable)
    return loss.sum().item(), rows.turns["price"][batch.usable].sum()


class TestRegret:
    """For all three together, slots 0, 1 and 3 cost 24, 4 and 52."""

    TASK = scenario(["20 . 2 10 .", "4 . # 12 #", ". 4 8 30 #"], [0, 1, 2])
    SCALE = (20 + 2 + 10 + 4 + 12 + 4 + 8 + 30) / 8  # The mean cost of a movable errand.

    def played(self, **env):
        recipe = recipe_of(env=ONE_ROUND | {"num_slots": 5} | env, turns=NO_TWINS)
        return rollout(recipe, HandMade(recipe), self.TASK)[0]

    def squashed(self, *costs):
        return [1 if cost is None else cost / (cost + self.SCALE) for cost in costs]

    def test_it_is_a_slots_squashed_cost_above_the_cheapest_and_1_if_someone_cannot_clear_it(self):
        assert self.played().hidden[0, :, REGRET] / 2 == pytest.approx(self.squashed(20, 0, None, 48, None))

    def test_with_individual_rewards_it_has_the_seats_own_costs(self):
        own = self.played(reward_mode="individual").hidden[:3, :, REGRET] / 2
        assert own[0] == pytest.approx(self.squashed(20, 0, None, 10, None))
        assert own[2] == pytest.approx(self.squashed(0, 4, None, 30, None))

    def test_a_round_pays_it_once_at_the_scores_slope(self):
        rows = self.played()  # All book slot 0 in silence.
        assert rows.turns["reward"][episode(rows)].sum() == pytest.approx(-0.85 * 0.65 * self.squashed(20)[0])

    @pytest.mark.parametrize("timing", ["dense", "final"])
    def test_a_failed_round_costs_what_it_does_in_the_score(self, timing):
        def first_free(turn):
            turn.logits[..., roles.PICK] -= 10 * SURE * turn.of_slot(roles.OWN_COST)

        weights = {"failure": 3, "excess": 0, "worst": 0}
        recipe = recipe_of(
            env=ONE_ROUND | {"num_meetings": 2, "weights": weights, "reward_timing": timing}, turns=NO_TWINS
        )
        task = scenario([". . 1 1", "1 . . 1", "1 1 . ."], [0, 1, 2], [0, 1, 2])
        rows = rollout(recipe, HandMade(recipe, first_free), task)[0]
        assert rows.turns["reward"][episode(rows)].tolist() == [0, 0, 0, 0, 0, -3]


@pytest.mark.parametrize("slots", [3, 6, 16])
def test_the_games_reward_adds_up_to_its_score_whatever_the_size(slots):
    game = {"num_agents": 3, "num_slots": slots, "num_meetings": 2, "meeting_size": 2, "max_sweeps": 2}
    recipe, scores = recipe_of(12, 16, env=game, turns={"reward": "game"}), {}

    def keep(games, actions, observations, rewards, ended, infos):
        for index in np.flatnonzero(ended):
            score = infos["final_info"]["score"][index]  # The trainer's environment charges a million for a failure.
            scores.setdefault(index, score + round(-score / 10**6) * (10**6 - 1))

    rows = rollout(recipe, babbler(recipe, 0.01), on_step=keep)[0]
    episodes = [episode(rows, index) for index in range(12)]  # The first step has a row for each game.
    assert {rows.turns["following"][each[-1]] for each in episodes} == {ENDS}
    assert [rows.turns["reward"][each].sum() for each in episodes] == pytest.approx([scores[at] for at in range(12)])
    assert not rows.turns["price"].any()


def test_the_loss_has_the_expected_price_of_the_words_and_messages_that_are_sampled():
    recipe = recipe_of(128, 16, env={"num_slots": 6, "meeting_size": [2, 4]}, turns=NO_TWINS | {"word_price": 1.0})
    actor = babbler(recipe, 0.1)
    expected, charged = expected_price(recipe, actor, rollout(recipe, actor)[0])
    assert expected == pytest.approx(charged, rel=0.05)
    assert charged > 10


class TestTwins:
    """Errands all cost 1, so a twin's changed cell is free in one game and not in the other."""

    GAME = ONE_ROUND | {"num_slots": 8, "costs": "uniform", "density": 0.5, "max_sweeps": 1}

    def notices(self, rule):
        """The listeners who notice the change, for each round. Each is charged once, in the rows and in the loss."""
        env = self.GAME | {"weights": {"messages": 0}}
        recipe = recipe_of(300, 6, env=env, turns={"word_price": 0})
        rows, totals = rollout(recipe, actor := HandMade(recipe, rule))
        assert totals["rounds"] == 300
        expected, charged = expected_price(recipe, actor, rows)
        assert expected == pytest.approx(charged, abs=1e-3)
        assert charged == pytest.approx(totals["notices"] * rows.turns["notice_price"][0])
        return totals["notices"] / 300

    @staticmethod
    def tell(turn):
        turn.say(Say.COST, NEXT, turn.of_round(roles.PLACE))

    def test_talk_that_does_not_depend_on_a_calendar_is_free(self):
        assert self.notices(lambda turn: turn.say(Say.PROPOSE, NEXT, turn.of_slot(roles.ALWAYS))) == 0

    def test_a_seat_that_tells_its_calendar_is_noticed_whenever_the_change_is_its_own(self):
        assert self.notices(self.tell) == pytest.approx(1 / 3, abs=0.08)

    def test_a_code_costs_as_much_as_plain_words(self):
        def hint(turn):
            turn.say(Say.PROPOSE, NEXT, turn.of_round(roles.PLACE) * turn.of_slot(roles.OWN_COST))

        assert self.notices(hint) == self.notices(self.tell)

    def test_a_difference_that_is_passed_on_is_charged_again(self):
        def pass_on(turn):
            self.tell(turn)
            turn.say(Say.PROPOSE, NEXT, turn.of_round(roles.PLACE + 1) * turn.of_slot(roles.ITS_COST, PREVIOUS))

        assert self.notices(pass_on) == 2 * self.notices(self.tell) > 0


def mover(turn):
    """The leader asks for costs, consults where it can, and confirms the cheapest slot. The others answer."""
    leads, movable = turn.of_round(roles.LEADS), turn.of_slot(roles.MOVABLE)
    for gate in (roles.SPEAK, roles.ASK):
        turn.open(gate, NEXT, leads * turn.of_round(0))
    turn.say(Say.COST, NEXT, turn.of_round(roles.ITS_ASK, NEXT) * (1 - turn.of_slot(roles.OUTSIDE)))
    turn.say(Say.MOVE, NEXT, movable * (leads + turn.of_slot(roles.OUTSIDE)))
    is_ready = (1 - turn.of_round(0)) * (1 - movable.amax(1, keepdim=True)) * (1 - turn.of_round(roles.ANY_CONFIRMED))
    turn.open(roles.CONFIRM, NEXT, leads * is_ready)
    cost = sum(turn.of_slot(roles.OWN_COST + part) + turn.of_slot(roles.ITS_COST + part, NEXT) for part in range(3))
    turn.logits[..., roles.PICK] += 10 * SURE * (10 * turn.of_slot(roles.CONFIRMED) - cost)


def follow(turn):
    turn.logits[..., roles.PICK] += 100 * SURE * turn.of_slot(roles.CONFIRMED)


class TestMoves:
    """Agent 1 is free only where agent 0 already meets agent 2."""

    ROWS = ("M9 . 1000 1000", ". 1000 1000 1000")
    TASK = scenario([*ROWS, "M9 . 1000 1000"], [0, 1])
    GAME = ONE_ROUND | {"meeting_size": 2}

    def recipe(self, *more, **game):
        return recipe_of(env=self.GAME | game, turns=NO_TWINS | {"statements": ["ask", "cost", "confirm", *more]})

    def test_a_network_consults_an_outsider_moves_their_meeting_and_books_its_slot(self):
        recipe = self.recipe("move")
        env = play(self.TASK, [policy_of(HandMade(recipe, mover), recipe) for _ in range(3)])
        assert [(each.sender, each.to, each.statements[0]) for each in env.game.rounds[0].messages] == [
            (0, (1,), Ask()),
            (1, (0,), Cost(0, 0)),
            (0, (2,), Ask()),
            (2, (0,), Cost(1, 0)),
            (0, (2,), Move(0, 1)),
            (0, (1,), Confirm(0)),
        ]
        assert [row.split()[:2] for row in calendars_of(env)] == [["M1", "M9"], ["M1", "1000"], [".", "M9"]]
        assert (env.metrics().cost, env.metrics().excess_cost) == (2, 0)

    def test_training_pays_for_what_the_move_saves_and_hints_at_it(self):
        recipe, results = self.recipe("move", num_meetings=2), []
        task = scenario([". . 1000 1000", ". 1000 1000 1000", ". . 1000 1000"], [0, 2], [0, 1])

        def keep(games, actions, observations, rewards, ended, infos):
            results.extend(
                (infos["final_info"][name][0] for name in ("success_rate", "excess_cost")) if ended[0] else ()
            )

        rows = rollout(recipe, HandMade(recipe, mover), task, keep)[0]
        played = episode(rows, episode(rows)[-1] + 1)  # The first meeting takes slot 0.
        assert results[:2] == [1, 2]
        assert rows.turns["reward"][played].sum() == pytest.approx(0.85 * 0.65 * (1000 / 2000 - 2 / 1002))
        assert rows.hidden[played[2], :, MOVE_GAIN] == pytest.approx([998 / 1998, 0, 0, 0])

    def test_the_hint_counts_what_the_target_costs_the_outsider(self):
        recipe, task = self.recipe("move"), scenario([*self.ROWS, "M9 100 . 1000"], [0, 1])
        rows, gain = rollout(recipe, HandMade(recipe, mover), task)[0], 1000 - 100 - 2
        assert rows.hidden[episode(rows)[2], :, MOVE_GAIN] == pytest.approx([gain / (gain + 6100 / 7), 0, 0, 0])

    def test_an_outsider_that_is_asked_again_repeats_no_offer(self):
        recipe, ask = self.recipe("move"), [Send([2], [Ask()])]
        env = play(self.TASK, [Script(ask, ask), Script(), policy_of(HandMade(recipe, mover), recipe)])
        assert [each.sender for each in env.game.rounds[0].messages] == [0, 2, 0]

    def test_to_consult_or_to_offer_a_slot_has_the_vps_of_a_cost(self):
        nothing, cost, move = option_leaks(self.recipe("move").vocabulary)
        assert move == cost > nothing == 0

    def test_a_network_that_cannot_ask_for_a_move_still_carries_one_out(self):
        task, recipe = scenario(["5 M9 . 5", "5 M9 . 5", "5 M9 . 5"], [0, 1]), self.recipe()
        leader = Script([Send([1, 2], [Move(1, 2)]), Send([1], [Confirm(1)])], batch=[Reschedule(1, 2), Schedule(1)])
        env = play(task, [leader, *(policy_of(HandMade(recipe, follow), recipe) for _ in range(2))])
        assert calendars_of(env) == ["5 M1 M9 5", "5 M1 M9 5", "5 . M9 5"]

    @pytest.mark.parametrize(
        ("first", "slot", "after"),
        [(Move(1, 3), 1, "5 M1 M9 ."), (Move(1, 3), 3, "5 . M9 M1"), (Move(1, 1), 1, "5 M1 M9 .")],
    )
    def test_it_carries_out_the_latest_move(self, first, slot, after):
        task, recipe = scenario(["5 M9 . .", "5 M9 . .", "5 M9 . ."], [0, 1]), self.recipe()
        revised = [Send([1, 2], [Move(1, 2)]), Send([1], [Confirm(slot)])]
        leader = Script([Send([1, 2], [first])], revised, batch=[Reschedule(1, 2), Schedule(slot)])
        env = play(task, [leader, *(policy_of(HandMade(recipe, follow), recipe) for _ in range(2))])
        assert calendars_of(env) == [after, after, "5 . M9 ."]

    @pytest.mark.parametrize(("slot", "after"), [(2, "5 M9 M1 ."), (3, "5 M9 . M1")])
    def test_it_ignores_a_move_from_an_agent_who_does_not_attend(self, slot, after):
        task, recipe = scenario(["5 M9 . .", "5 . . .", "5 M9 . ."], [0, 1]), self.recipe()
        meddler = Script([Send([0], [Move(1, 2), Confirm(slot)])], batch=[Schedule(slot)])
        env = play(task, [policy_of(HandMade(recipe, follow), recipe), meddler, Script()])
        assert calendars_of(env)[0] == after

    def test_it_carries_out_several_moves(self):
        task, recipe = scenario(["M8 M9 . . ."] * 3, [0, 1]), self.recipe()
        talk = [Send([1, 2], [Move(0, 3), Move(1, 2)]), Send([1], [Confirm(0)])]
        leader = Script(talk, batch=[Reschedule(0, 3), Reschedule(1, 2), Schedule(0)])
        env = play(task, [leader, *(policy_of(HandMade(recipe, follow), recipe) for _ in range(2))])
        assert calendars_of(env) == ["M1 . M9 M8 .", "M1 . M9 M8 .", ". . M9 M8 ."]


class TestFollowing:
    @pytest.mark.parametrize(
        ("turns", "expected"),
        [
            ([Ask(), Cost(1, 0)], 3 / 4),
            ([Ask(), None], 1),
            ([Propose(1), Cost(1, 0)], 0),
            ([Propose(1), Cost(2, 0)], 1),
            ([Ask(), Confirm(1)], 1),
            ([Propose(1), Confirm(1)], 1),
            ([None, Confirm(1)], 0),  # Nobody leads.
            ([Ask(), Ask(), Confirm(1)], 0),  # This is the leader's turn.
            ([Ask(), Cost(2, 0), Propose(1), Cost(1, 0)], 2 / 4),
            ([Ask(), Cost(2, 0), Confirm(1), None], 0),
            ([Ask(), Cost(2, 0), Confirm(1), Confirm(2)], 1),
            ([Confirm(1), None], 0),
            ([Ask(), Cost(2, 0), Confirm(3), None], 3 / 4),  # The follower cannot book slot 3.
            ([Ask(), Cost(2, 0), Confirm(3), Cost(3, None)], 2 / 4),
            ([Propose(3), None, Confirm(3), None], 1),
            ([Propose(3), Cost(3, None), Confirm(3), None], 0),
        ],
        ids=str,
    )
    def test_a_follower_that_was_asked_must_neither_take_over_nor_keep_silent(self, turns, expected):
        env, encoder = calbench_env.env(scenarios=[scenario(["5 . . 5", "5 . . #"], [0, 1])]), TurnEncoder()
        env.reset()
        *earlier, last = ([Send([1 - at % 2], [said])] if said else [] for at, said in enumerate(turns))
        for turn in earlier:
            env.step(turn)
        assert lapse(encoder.observe(env.view()), 1, 4, encoder.to_action(env.view(), last)) == expected

    def test_each_lapse_costs_a_quarter_of_a_failure_unless_the_recipe_does_not_defer(self):
        def take_over(turn):
            turn.open(roles.CONFIRM, NEXT, turn.of_round(0))

        def played(defers):
            recipe = recipe_of(8, 16, env=ONE_ROUND, teammates="imap", turns=NO_TWINS | {"defers": defers})
            rows, totals = rollout(recipe, HandMade(recipe, take_over))
            return rows.turns["reward"].sum(), totals["lapses"]

        (charged, lapses), (free, none) = played(True), played(False)
        assert lapses > none == 0
        assert free - charged == pytest.approx(lapses / 4, rel=1e-4)
