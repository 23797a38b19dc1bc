"""`learned` and `emergent` among other policies, and unchanged among their own kind."""

import pickle
from dataclasses import replace
from itertools import permutations, product

import gymnasium
import pytest

from bare_games import bare_game, failures
from calbench_agents import Emergent, Imap, Learned, book, confirmed, make_nosy, make_policy
from calbench_agents.baselines import BASELINES
from calbench_agents.learned.policy import EMERGENT, SHIPPED
from calbench_agents.loading.teams import Roster
from calbench_env import (
    Ask,
    Available,
    Confirm,
    Errand,
    InputError,
    Meeting,
    Move,
    Phase,
    Propose,
    Send,
    generate_scenarios,
    load_suite,
    load_trace,
)
from calbench_env.io.files import digest
from calbench_env.rules.game import Game, Rules
from calbench_eval import evaluate, exposure, play
from chatty import Plain
from quality.leaders import LEADERS, AllAtOnce, Leader, best_slot, cheapest_first

TASKS = generate_scenarios(6, seed=3, like="varied")
trained = pytest.mark.parametrize("policy", ["learned", "emergent"])


def turns(task, team):
    return [attempt for record in bare_game(task, team).rounds for attempt in record.attempts]


def reordered(task, shift):
    """The task with another speaker order in each meeting."""
    orders = [list(permutations(meeting.participants)) for meeting in task.meetings]
    chosen = [each[(shift + index) % len(each)] for index, each in enumerate(orders)]
    return replace(
        task, meetings=tuple(replace(m, speaker_order=o) for m, o in zip(task.meetings, chosen, strict=True))
    )


def under(leader, policy, task):
    return play(task, [leader(make_policy(policy)) for _ in range(task.num_agents)]).metrics()


class TestAmongItsOwnKind:
    @pytest.mark.parametrize(
        ("policy", "expected"), [("learned", "b9d97ae520c6ed75"), ("emergent", "346fc84416fdba6d")]
    )
    def test_it_plays_the_turns_that_it_was_released_with(self, policy, expected):
        tasks = [*load_suite("standard")[::6], *load_suite("blocked")[::3]]
        assert digest(repr(turns(task, policy)).encode() for task in tasks)[:16] == expected

    @pytest.mark.parametrize(
        ("game", "count"),
        [
            ({"costs": [1, 10, 100], "blocked": 6, "density": 1.0}, 10),  # Where `learned` drifts out of its relay.
            ({"costs": "uniform", "prior_meetings": 2}, 3),
            ({"meeting_size": 2}, 4),
            ({"meeting_size": 4}, 2),
            ({"meeting_size": 5}, 1),
            ({"num_slots": 8}, 3),
        ],
        ids=str,
    )
    def test_the_script_never_plays(self, game, count):
        for index, task in enumerate(generate_scenarios(count, seed=2, **game)):
            task = reordered(task, index) if index % 3 == 2 else task
            for policy in ("learned", "emergent"):
                assert turns(task, policy) == turns(task, f"{policy}:fallback=off"), policy

    def test_a_copy_may_confirm_the_slot_that_the_third_participant_picked(self):
        task = generate_scenarios(228, seed=773, like="blocked90")[227]
        assert turns(task, "learned") == turns(task, "learned:fallback=off")

    @trained
    def test_exposure_is_the_networks_own(self, policy):
        assert exposure(TASKS[0], policy, cells=5) == exposure(TASKS[0], f"{policy}:fallback=off", cells=5)

    @trained
    def test_a_nosy_copy_is_no_stranger(self, policy):
        with_script, without = (
            turns(TASKS[0], [make_nosy(make_policy(spec)), *[spec] * 4]) for spec in (policy, f"{policy}:fallback=off")
        )
        assert with_script == without


@pytest.mark.parametrize(
    ("policy", "partner"), [*product(["learned", "emergent"], [*BASELINES, "sieve"]), ("learned", "emergent")]
)
def test_it_schedules_every_meeting_in_every_seating(policy, partner):
    seatings = [seating for seating in product((policy, partner), repeat=5) if len(set(seating)) == 2]
    for index, seating in enumerate(seatings):
        task = TASKS[index % len(TASKS)]
        task = replace(task, meetings=task.meetings[index % 3 : index % 3 + 3])
        assert not failures(bare_game(reordered(task, index) if index % 2 else task, seating)), seating


def test_both_share_a_table_with_several_strangers():
    for index, seating in enumerate(list(permutations(["learned", "emergent", "sieve", "sd-map", "dsm-private"]))[::5]):
        assert not failures(bare_game(TASKS[index % len(TASKS)], seating)), seating


@trained
@pytest.mark.parametrize("seat", range(5))
def test_it_answers_follows_and_leads_one_that_writes_only_text(policy, seat):
    for task in TASKS[:2]:
        assert play(task, [Plain() if at == seat else policy for at in range(5)]).metrics().success_rate == 1


@trained
@pytest.mark.parametrize("size", [2, 4])
def test_it_follows_imap_in_meetings_of_other_sizes(policy, size):
    class Asks(Leader):
        def lead(self, view):
            return [Send(view.others, [Ask()])] if view.sweep == 0 else AllAtOnce.lead(self, view)

    for task in generate_scenarios(3, seed=3, meeting_size=size):
        assert under(Asks, policy, task).cost == play(task, "imap").metrics().cost


class Separately(AllAtOnce):
    def lead(self, view):
        if view.sweep:
            return super().lead(view)
        return [Send([agent], [said]) for agent in view.others for said in (Propose(cheapest_first(view)[0]), Ask())]


class LikeARelay(Leader):
    """To the second participant, its opening is just what a copy of `learned` would send. It waits for answers."""

    def lead(self, view):
        if view.sweep == 0:
            return [Send([agent], [Ask(), *map(Propose, cheapest_first(view)[:2])]) for agent in view.others]
        return self.confirm(view, best_slot(view)) if self.chosen is None else []


class WithNoQuestion(Leader):
    def lead(self, view):
        return [] if view.sweep else self.confirm(view, view.round)


class BackAndForth(Leader):
    """Confirms to each participant alone, changes its mind, and changes it back."""

    def lead(self, view):
        self.chosen = view.round
        slots = [view.round, 15, view.round][view.sweep :]
        return [Send([agent], [Confirm(slot)]) for slot in slots[:1] for agent in view.others]


@trained
@pytest.mark.parametrize("leader", [*LEADERS.values(), Separately, LikeARelay, WithNoQuestion, BackAndForth])
def test_it_follows_a_leader_as_well_as_imap_does(policy, leader):
    for task in TASKS[:2]:
        ours, imap = under(leader, policy, task), under(leader, "imap", task)
        assert (ours.success_rate, ours.cost) == (1, imap.cost)


@trained
def test_it_moves_an_earlier_meeting_when_asked(policy):
    class Bumps(Leader):
        def act(self, view):
            if view.is_leader and view.round == 1 and view.phase is Phase.DECISION:
                return book(view, 0, {0: 1})
            return super().act(view)

        def lead(self, view):
            self.chosen = 0
            return [] if view.sweep else [Send(view.others, [Confirm(0), *[Move(0, 1)] * view.round])]

    task = generate_scenarios(1, seed=3, num_meetings=2, density=0.5)[0]
    task = replace(task, meetings=tuple(replace(meeting, participants=(0, 1, 2)) for meeting in task.meetings))
    game = play(task, [Bumps(make_policy(policy)) for _ in range(5)]).game
    for calendar in game.calendars[:3]:
        assert [item.id for item in calendar[:2] if isinstance(item, Meeting)] == [m.id for m in task.meetings[::-1]]


@trained
@pytest.mark.parametrize("first", [True, False], ids=["speaking-first", "speaking-last"])
def test_it_follows_a_participant_that_leads_out_of_turn(policy, first):
    class Usurper(Imap):
        def act(self, view):
            if view.phase is not Phase.TALK:
                return book(view, self.slot)
            self.slot = best_slot(view)
            return [Send(view.others, [Confirm(self.slot) if view.sweep else Ask()])] if view.sweep < 2 else []

    for task in TASKS[:3]:
        order = (4, 0, 1) if first else (0, 1, 4)
        meetings = tuple(replace(meeting, participants=(0, 1, 4), speaker_order=order) for meeting in task.meetings[:3])
        assert play(replace(task, meetings=meetings), [*[policy] * 4, Usurper()]).metrics().success_rate == 1


@trained
def test_it_leads_teammates_that_answer_only_proposals(policy):
    class Terse(Imap):
        def replies(self, view):
            costs = view.clearing_costs()
            slots = [
                (each.sender, said.slot) for each in view.inbox for said in each.statements if type(said) is Propose
            ]
            return [Send([agent], [Available(slot, costs[slot] is not None)]) for agent, slot in slots]

    for task in TASKS[:3]:
        led = tuple(meeting for meeting in task.meetings if meeting.leader == 0)
        assert play(replace(task, meetings=led), [policy, *(Terse() for _ in range(4))]).metrics().success_rate == 1


class OneAtATime(Leader):
    """Opens like a relay with one participant in each sweep."""

    def lead(self, view):
        if view.sweep < len(view.others):
            return [Send([view.others[view.sweep]], [Ask(), *map(Propose, cheapest_first(view)[:3])])]
        return self.confirm(view, best_slot(view)) if self.chosen is None else []


class AnswersOnlyTheLeader(Imap):
    def act(self, view):
        return super().act(view._replace(inbox=tuple(m for m in view.inbox if m.sender == view.meeting.leader)))


class CounterProposes(Imap):
    def act(self, view):
        if view.phase is not Phase.TALK:
            return book(view, confirmed(view))
        return [] if view.sweep else [Send(view.others, [*map(Propose, cheapest_first(view)[:4])])]


def among_the_first_three(task, meetings=3):
    return replace(task, meetings=tuple(replace(m, participants=(0, 1, 2)) for m in task.meetings[:meetings]))


@pytest.mark.parametrize(
    ("policy", "make", "seat"),
    [
        *product(["learned", "emergent"], [lambda: OneAtATime(Imap())], [0]),
        *product(["learned", "emergent"], [CounterProposes], [1, 2]),
        *product(["learned", "emergent"], [AnswersOnlyTheLeader], [1]),
        ("emergent", AnswersOnlyTheLeader, 2),
    ],
)
def test_it_notices_a_stranger_that_is_much_like_a_copy(policy, make, seat):
    for task in TASKS[:4]:
        team = [make() if at == seat else policy for at in range(5)]
        assert play(among_the_first_three(task), team).metrics().success_rate == 1


def test_a_copy_with_blocked_slots_is_as_silent_as_a_stranger():
    """This is why silence is no sign to `learned`."""
    task = among_the_first_three(generate_scenarios(1, seed=3, costs=[1, 10, 100], density=1.0)[0], meetings=1)
    sent = play(task, ["learned", "learned", AnswersOnlyTheLeader(), "imap", "imap"]).game.rounds[0].messages
    early = sent[:8]
    offered = {said.slot for each in early if each.to == (2,) for said in each.statements if type(said) is Propose}
    blocked = tuple(
        Errand(id=900 + slot, cost=1, blocked=True) if slot in offered else item
        for slot, item in enumerate(task.calendars[2])
    )
    task = replace(task, calendars=(*task.calendars[:2], blocked, *task.calendars[3:]))
    assert len(offered) > 3
    assert play(task, "learned:fallback=off").game.rounds[0].messages[:8] == early


@pytest.mark.parametrize("sweeps", [2, 3])
def test_copies_in_a_hurry_are_no_strangers(sweeps):
    for task in generate_scenarios(3, seed=771, costs="uniform", num_slots=32):
        game, ours, alone = Game(task, Rules(max_sweeps=sweeps)), Learned(), Learned(fallback=False)
        while not game.over:
            view = game.view(game.agent)
            turn = alone.act(view)
            assert ours.act(view) == turn
            game.play(turn)


class TestTheSwitch:
    @staticmethod
    def follows(make):
        """Whether a policy follows a leader that neither network can follow."""
        return play(TASKS[0], [AllAtOnce(make()) for _ in range(5)]).metrics().success_rate == 1

    @pytest.mark.parametrize(
        ("spec", "is_on"),
        [
            ("learned", True),
            ("emergent", True),
            ("learned:fallback=off", False),
            ("emergent:fallback=off", False),
            (f"learned:{SHIPPED}", False),
            (f"learned:{EMERGENT}", False),
            (f"learned:{SHIPPED}:fallback=on", True),
            (f"learned:{EMERGENT}:fallback=on", True),
        ],
        ids=range(8),
    )
    def test_it_is_on_for_the_shipped_policies_alone(self, spec, is_on):
        assert self.follows(lambda: make_policy(spec)) == is_on

    def test_it_survives_a_pickle_but_not_a_weights_file(self, tmp_path):
        Emergent().save(tmp_path / "copy.npz")
        assert self.follows(lambda: pickle.loads(pickle.dumps(Emergent())))
        assert not self.follows(lambda: Learned(tmp_path / "copy.npz"))

    @trained
    def test_it_leaves_the_fingerprint_that_stored_runs_hold(self, policy):
        assert make_policy(policy).fingerprint() == make_policy(f"{policy}:fallback=off").fingerprint()

    @pytest.mark.parametrize("make", [Learned, Emergent])
    def test_an_objects_digest_has_it(self, make):
        on, again, off = (Roster([policy]).code_digests() for policy in (make(), make(), make(fallback=False)))
        assert on == again != off

    def test_a_bad_value_is_refused(self):
        with pytest.raises(InputError, match="fallback should be on or off, and come last, got 'maybe'"):
            make_policy("learned:fallback=maybe")
        with pytest.raises(InputError, match="should be True or False"):
            Learned(fallback="off")

    @pytest.mark.parametrize(("spec", "answers"), [("emergent", True), ("emergent:fallback=off", False)])
    def test_gymnasium_teammates_keep_it(self, spec, answers):
        env = gymnasium.make("calbench_env:CalBench-v0", teammates=f"imap,{spec},{spec},{spec}", seat=4).unwrapped
        task = replace(TASKS[0], meetings=(replace(TASKS[0].meetings[0], participants=(0, 1, 4)),))
        env.reset(seed=0, options={"scenario": task})
        assert any(message.to == (0,) for message in env.aec.game.rounds[0].messages) == answers


@trained
def test_a_mixed_game_replays_for_exposure(policy, tmp_path):
    team = f"imap,{policy},{policy},sieve,{policy}"
    (summary,) = evaluate([team], TASKS[:1], out=tmp_path, exposure_cells=5).summaries
    assert summary.figures["exposure"].mean > 0
    assert exposure(TASKS[0], team, cells=5).total > 0


def test_a_game_played_without_the_script_is_not_measured_with_it(tmp_path):
    alone = ["imap", *["emergent:fallback=off"] * 4]
    evaluate([alone], TASKS[:1], out=tmp_path)
    trace = load_trace(next(tmp_path.glob("traces/*/*.jsonl")))
    with pytest.raises(ValueError, match="played another turn"):
        exposure(trace, ["imap", *["emergent"] * 4], cells=5)
    assert exposure(trace, alone, cells=5).sampled == 5
