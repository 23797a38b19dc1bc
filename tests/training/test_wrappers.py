"""The public wrappers, against rewards and schedules that are worked out here from the game in Python."""

import pickle
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, VectorWrapper

import calbench_env
from calbench_agents import Imap, confirmed
from calbench_env import InputError, Phase, Schedule, generate_scenarios, vector_env
from calbench_env.encoding import GlobalFeature, PeerFeature, SlotFeature
from calbench_env.rules.scenario import clearing_costs
from calbench_env.turns import Say, TurnEncoder, TurnPeerFeature
from calbench_training import CurriculumWrapper, RoundRewardWrapper
from helpers import scenario

REGRET = 0.85 * (0.5 + 0.15)  # The slope of the score, times the weights of the excess and of the worst excess.
LATE = 0.012


def games(count=1, **settings):
    return vector_env(count, **{"actions": "turns", "seed": 0} | settings)


def turn(env, say=(), ask=0, schedule=None, move_from=None, move_to=0):
    """The same turn for every game. `say` lists (peer, slot, kind)."""
    actions = np.zeros(env.action_space.shape, np.int64)
    parts = env.turn_layout.split_action(actions)
    for peer, slot, kind in say:
        parts.say[:, peer, slot] = kind
    parts.ask[:] = ask
    parts.commit[:] = [0 if slot is None else slot + 1 for slot in (schedule, move_from)] + [move_to]
    return actions


def parts_of(env, observations):
    return env.turn_layout.base.split(env.turn_layout.split_observation(observations).base)


class Reference:
    """One game in Python, played by an IMAP that sometimes errs, and the reward that each of its turns should get."""

    def __init__(self, task, pressure, settings):
        self.alone, self.individual = "teammates" in settings, settings["reward_mode"] == "individual"
        make = (lambda **given: gymnasium.make("CalBench-v0", **given)) if self.alone else calbench_env.env
        self.env = make(actions="turns", scenarios=[task], **settings)
        self.env.reset(seed=0)
        self.aec, self.task, self.pressure = self.env.aec if self.alone else self.env, task, pressure

    def action(self, rng):
        view = self.env.view()
        action = TurnEncoder().to_action(view, Imap().act(view))
        if view.phase is Phase.DECISION and rng.random() < (0.7 if self.alone else 0.25):
            action[-3] = rng.integers(view.num_slots + 1) * (rng.random() < 0.8)
        if view.phase is Phase.TALK and rng.random() < 0.2:  # It may go to an agent who is no participant.
            action[rng.integers(view.num_agents - 1, len(action) - 3)] = rng.choice([Say.PROPOSE, Say.AVAILABLE])
        return action

    def decision(self, view, slot):
        game, participants = self.aec.game, view.meeting.participants
        costs = {agent: clearing_costs(game.calendars[agent]) for agent in participants}
        payers = [view.agent] if self.individual else participants
        open_slots = [each for each in range(view.num_slots) if None not in [own[each] for own in costs.values()]]
        totals = {each: sum(costs[agent][each] for agent in payers) for each in open_slots}
        regret = 1
        if slot in totals:
            above = totals[slot] - min(totals.values())
            regret = above / (above + np.mean([errand.cost for errand in self.task.errands if not errand.blocked]))
        same = sum(Schedule(slot) in batch for batch in game.rounds[-1].batches.values())
        agreed = confirmed(view) == slot if self.alone else same / (len(participants) - 1)
        sharers = 1 if self.alone or self.individual else len(participants)
        return 0.15 * (1 - self.pressure) * agreed - REGRET * (regret + LATE * max(0, slot) / view.num_slots) / sharers

    def step(self, action):
        view, before = self.env.view(), self.env.metrics()
        own = self.decision(view, action[-3] - 1) if view.phase is Phase.DECISION else 0
        self.env.step(action)
        was, now = before.agents[view.agent], self.env.metrics().agents[view.agent]
        links = (len(view.meeting.participants) - 1) * view.num_rounds
        own -= self.pressure * 0.3 * 0.6 * (now.vps - was.vps) / (0.5 * view.num_slots * links)
        own -= self.pressure * 0.05 * 0.33 * (now.messages - was.messages) / (3 * links)
        closed = [each for each in self.aec.game.rounds[view.round :] if each.outcome]
        failed = [each.meeting.participants for each in closed if each.outcome.failure]
        price = 0.2 + 0.8 * self.pressure
        if not self.individual:
            return own - price * len(failed), bool(closed)
        by_seat = [own * (seat == view.agent) - price * sum(seat in each for each in failed) for seat in range(5)]
        return by_seat[view.agent] if self.alone else by_seat, bool(closed)


HALFWAY = {"steps": 10**15, "start": 10**15 // 2, "prices_rise": (0.0, 1.0)}
STACKS = {
    "alone": (RoundRewardWrapper, 1),
    "outside": (lambda env: RoundRewardWrapper(VectorWrapper(CurriculumWrapper(env, **HALFWAY))), 0.5),
    "inside": (lambda env: CurriculumWrapper(RoundRewardWrapper(env), **HALFWAY), 0.5),
}


@pytest.mark.parametrize("company", [{}, {"teammates": ["imap", "imap", "imap", "dsm-private"], "seat": 1}])
@pytest.mark.parametrize("reward_mode", ["team", "individual"])
@pytest.mark.parametrize(
    ("stack", "autoreset"), [("alone", "SameStep"), ("outside", "SameStep"), ("inside", "NextStep")]
)
def test_each_turn_gets_the_reward_of_the_game_in_python(stack, autoreset, reward_mode, company):
    tasks, rng = generate_scenarios(8, seed=3, blocked=2, meeting_size=(2, 3)), np.random.default_rng(0)
    (wrap, pressure), settings = STACKS[stack], company | {"reward_mode": reward_mode}
    env, plain = (games(8, autoreset_mode=autoreset, reward_timing="final", **settings) for _ in range(2))
    env, references = wrap(env), [Reference(task, pressure, settings) for task in tasks]
    infos = env.reset(options={"scenario": tasks})[1]
    plain.reset(options={"scenario": tasks})
    assert not infos["round_ended"].any()
    ended = np.zeros(8, np.bool_)
    while playing := [at for at, each in enumerate(references) if not each.aec.game.over]:
        actions, restarts = np.zeros(plain.action_space.shape, np.int64), ended & (autoreset == "NextStep")
        actions[playing] = [references[at].action(rng) for at in playing]
        observations, rewards, ended, _, infos = env.step(actions)
        for at in playing:
            reward, round_ended = references[at].step(actions[at])
            assert (rewards[at], infos["round_ended"][at]) == (pytest.approx(reward, abs=1e-9), round_ended)
        assert not rewards[restarts].any()
        assert not infos["round_ended"][restarts].any()

        # Nothing else changes, so nothing hidden can reach a policy, and the infos have the real score.
        same_observations, _, _, _, same_infos = plain.step(actions)
        np.testing.assert_array_equal(observations, same_observations)
        assert data_equivalence({key: infos[key] for key in infos if "round_ended" not in key}, same_infos, exact=True)
    assert 0.2 < np.mean([each.env.metrics().success_rate for each in references]) < 0.9


@pytest.mark.parametrize("seat_0_fails", [False, True])
@pytest.mark.parametrize(("reward_mode", "others_failures"), [("team", 1), ("individual", 0)])
def test_a_seats_own_failure_is_told_from_its_teammates_in_the_games_last_step(
    reward_mode, others_failures, seat_0_fails
):
    task = scenario([". . ."] * 4, [0, 1], [2, 3])
    env = games(scenarios=[task], teammates="imap", seat=0, reward_mode=reward_mode, max_sweeps=1)
    env = RoundRewardWrapper(env, word_price=0, failure_price=3)
    env.reset()
    assert env.step(turn(env, [(0, 0, Say.CONFIRM)]))[1] == pytest.approx([-0.05 * 0.33 / 3 / 2])
    # With one sweep, the IMAP that leads the second round never confirms a slot.
    _, rewards, ended, _, infos = env.step(turn(env, schedule=int(seat_0_fails)))
    assert ended[0]
    assert infos["final_info"]["success_rate"][0] == 0.5 * (not seat_0_fails)
    assert rewards == pytest.approx([-3 * (others_failures + seat_0_fails) - REGRET * LATE * seat_0_fails / 3])


def test_the_regrets_and_a_move_which_is_charged_once():
    task = scenario(["M90 . 100 .", "M90 # 100 .", ". 10 . #"], [0, 1, 2], meeting_cost=5)
    env = RoundRewardWrapper(games(scenarios=[task], max_sweeps=1, weights={"vps": 0, "messages": 0}))
    env.reset()
    assert env.regrets().tolist() == [[1, 1, 0, 1]]
    assert env.step(turn(env, [(0, 0, Say.MOVE)], move_to=3))[1] == pytest.approx([-REGRET * 10 / (10 + 70)])
    assert env.step(turn(env, [(0, 0, Say.MOVE)], move_to=3))[1] == [0]  # The other attendee repeats it.
    assert env.step(turn(env, [(0, 1, Say.MOVE)], move_to=2))[1] == [0]  # The game ignores a move of an errand.
    assert env.regrets()[0] == pytest.approx([-200 / (200 + 70), 1, 0, 1])
    for _ in range(3):
        _, rewards, ended, _, infos = env.step(turn(env, schedule=0, move_from=0, move_to=3))
        assert rewards == pytest.approx([REGRET * 200 / (200 + 70) / 3])
    assert (ended[0], infos["final_info"]["success_rate"][0]) == (True, 1)


def chatter(env):
    """Play one game of one round, in which both seats talk in every sweep. Return its sweeps and its reward."""
    observations, _ = env.reset()
    talks, total, ended = 0, 0.0, [False]
    while not ended[0]:
        talks += parts_of(env, observations)[0][0, GlobalFeature.TALK]
        observations, rewards, ended, _, _ = env.step(turn(env, [(0, 3, Say.COST)], schedule=0))
        total += rewards[0]
    return talks / 2, total


@pytest.mark.parametrize(("start", "sweeps", "pressure"), [(0, 2, 0), (0.5, 4, 0.25), (1, 8, 1), (2, 8, 1)])
def test_sweeps_grow_and_talk_gets_its_price(start, sweeps, pressure):
    env = games(scenarios=[scenario([". . . ."] * 2, [0, 1])], max_sweeps=8)
    env = CurriculumWrapper(env, 10**15, start=int(start * 10**15), sweeps_grow=(0, 1), prices_rise=(0.4, 0.8))
    vps, messages = 2 * 0.5, 2 * sweeps
    full_price = 0.3 * vps / (vps + 2) + 0.05 * messages / (messages + 3)
    assert chatter(env) == (sweeps, pytest.approx(-pressure * full_price))


def test_the_curriculum_counts_turns_and_leads_to_settings_that_change_later():
    env = games(4, scenarios=[scenario([". . . ."] * 2, [0, 1])], max_sweeps=8)
    env = CurriculumWrapper(env, 48, sweeps_grow=(0.5, 0.5), prices_rise=(0.5, 0.5))
    assert (chatter(env), env.progress) == ((2, 0), 0.5)
    env.update_settings(max_sweeps=3)
    assert (chatter(env), env.progress) == ((3, pytest.approx(-0.3 / 3 - 0.05 * 6 / 9)), 1)


def test_among_teammates_only_the_price_of_talk_changes():
    env = CurriculumWrapper(games(teammates="imap", max_sweeps=9), 10**6)
    env.reset()
    assert (env.settings.max_sweeps, env.settings.weights.vps, env.settings.weights.messages) == (9, 0, 0)


def first_sweep(env, order):
    """Each seat asks, states a cost and confirms. Return how often each heard each, and which of the first two came."""
    env.reset()
    heard, named = {}, set()
    for speaker in order:
        actions = turn(env, [(peer, *said) for peer in (0, 1) for said in ((0, Say.COST), (1, Say.CONFIRM))], ask=1)
        given = actions.copy()
        env.step(actions)
        np.testing.assert_array_equal(actions, given)
        _, by_peer, by_slot = parts_of(env, env.seat_observations())
        for listener in {0, 1, 2} - {speaker}:
            heard[speaker, listener] = by_peer[:, listener, speaker - (speaker > listener), PeerFeature.HEARD_FROM]
        named |= {"ask"} if by_peer[..., PeerFeature.ASKED_ME].any() else set()
        named |= {"cost"} if by_slot[..., SlotFeature.ANSWERED].any() else set()
    return {link: float(each.mean()) for link, each in heard.items()}, named


@pytest.mark.parametrize(
    ("channel", "progress", "arriving", "kinds"),
    [
        ("ring", 0.0, {}, set()),
        ("ring", 0.15, dict.fromkeys([(0, 1), (1, 2), (2, 0)], 0.75), set()),
        ("ring", 0.4, dict.fromkeys([(0, 1), (1, 2), (2, 0)], 0), set()),
        ("ring", 0.5, {}, {"ask", "cost"}),
        ("hub", 0.0, {(2, 0): 0, (0, 2): 0}, {"ask", "cost"}),
        ("hub", 0.5, {}, {"ask", "cost"}),
        ("open", 0.4, {}, {"ask", "cost"}),
    ],
)
def test_a_channel_loses_what_it_should(channel, progress, arriving, kinds):
    """A ring loses messages to the previous speaker, and a hub those between the first two."""
    order = [0, 2, 1]
    task = scenario([". . . ."] * 3, {"participants": [0, 1, 2], "speaker_order": order})
    env = CurriculumWrapper(games(400, scenarios=[task]), 10**15, start=int(progress * 10**15), channel=channel)
    heard, named = first_sweep(env, order)
    assert (heard, named) == (pytest.approx(dict.fromkeys(heard, 1) | arriving, abs=0.07), kinds)


def test_a_seed_repeats_the_losses_and_a_pickle_goes_on_alike():
    def made(seed):
        env = CurriculumWrapper(games(32, seed=seed, num_agents=3), 10**6, start=200_000, channel="ring")
        env = RoundRewardWrapper(env)
        env.reset()
        return env

    def heard(env):
        env.step(turn(env, [(0, 1, Say.CONFIRM), (1, 1, Say.CONFIRM)]))
        return env.turn_layout.split_observation(env.seat_observations()).peers[..., TurnPeerFeature.HEARD_COUNT]

    first = made(1)
    copy = pickle.loads(pickle.dumps(first))
    assert heard(first).tolist() == heard(copy).tolist() == heard(made(1)).tolist() != heard(made(2)).tolist()


@pytest.mark.parametrize("stack", STACKS)
def test_the_critics_methods_come_through(stack):
    plain = games(3)
    env = STACKS[stack][0](plain)
    env.reset()
    for name in ("state", "seat_observations", "participant_observations", "choices", "action_masks"):
        np.testing.assert_array_equal(getattr(env, name)(), getattr(plain, name)())
    assert (env.scenario(1), env.turn_layout, env.regrets().shape) == (plain.scenario(1), plain.turn_layout, (3, 16))
    with pytest.raises(AttributeError, match="no attribute 'stat'"):
        env.stat()


def test_gymnasiums_wrappers_take_them():
    env = RoundRewardWrapper(CurriculumWrapper(games(2, autoreset_mode=AutoresetMode.NEXT_STEP, num_meetings=1), 1))
    env = gymnasium.wrappers.vector.RecordEpisodeStatistics(env)
    env.reset()
    for _ in range(6):  # Three passes, and three seats that decline.
        infos = env.step(np.zeros(env.action_space.shape, np.int64))[4]
    assert infos["episode"]["r"] == pytest.approx([-1 - REGRET] * 2)


@pytest.mark.filterwarnings("ignore:sieve is not compiled")
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: RoundRewardWrapper(vector_env(2)), 'actions: should be "turns" for RoundRewardWrapper'),
        (lambda: CurriculumWrapper(calbench_env.env(), 9), r"CurriculumWrapper needs a vector_env\(\)"),
        (lambda: RoundRewardWrapper(games(teammates="sieve")), "or with compiled teammates"),
        (lambda: RoundRewardWrapper(STACKS["inside"][0](games())), "already has a RoundRewardWrapper"),
        (lambda: CurriculumWrapper(games(teammates="imap"), 9, channel="hub"), "channel: is only for self-play"),
        (lambda: CurriculumWrapper(games(), 9, noise=0.1), "noise: is only for the trainer"),
        (lambda: CurriculumWrapper(games(), 0), "steps: should be an integer of at least 1"),
        (lambda: CurriculumWrapper(games(), 9, start=-1), "start: should be an integer of at least 0"),
        (lambda: CurriculumWrapper(games(), 9, chanel="hub"), "did you mean 'channel'"),
        (lambda: RoundRewardWrapper(games(), word_price=-1), "word_price: "),
        (lambda: RoundRewardWrapper(games()).regrets(), r"call reset\(\) first"),
    ],
)
def test_what_they_cannot_do_is_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()


@pytest.mark.parametrize("wrap", [RoundRewardWrapper, lambda env: CurriculumWrapper(env, 99, channel="ring")])
def test_bad_actions_are_refused_before_compiled_code_reads_them(wrap):
    env = wrap(games(2))
    with pytest.raises(InputError, match=r"call reset\(\) first"):
        env.step(turn(env))
    env.reset()
    for actions in (turn(env)[:1], turn(env).astype(float)):
        with pytest.raises(InputError, match=r"should be integers of shape \(2, 71\)"):
            env.step(actions)
    with pytest.raises(InputError, match="game 0: entry 70 of the action is 16, outside 0 to 15"):
        env.step(turn(env, move_to=16))
    with pytest.raises(InputError, match="game 0: entry 0 of the action is 2"):  # A ring would drop this entry.
        env.step(turn(env, ask=2))


def test_they_need_no_pytorch():
    code = (
        "import sys; sys.modules['torch'] = None; from calbench_training import CurriculumWrapper, RoundRewardWrapper"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
