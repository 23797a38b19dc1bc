"""The fast replays of exposure give what plain replays of whole games give, by round, seat, observer and slot."""

import random
import threading
import zlib
from collections import Counter
from functools import partial

import pytest

from calbench_agents import Imap, Policy, make_nosy, make_policy
from calbench_agents.helpers import book
from calbench_agents.learned.policy import pinned_weights
from calbench_env import Meeting, Phase, Propose, Reschedule, Schedule, Send
from calbench_env.exposure.measure import measure_exposure
from calbench_env.rules.game import Rules
from plain_replays import drawn_task, plain_exposure, played, seeded, sights


def assert_as_plain(task, makers, rules=None):
    found = measure_exposure(played(task, makers, rules), makers)
    assert {part[:4]: part.bits for part in found.parts} == pytest.approx(plain_exposure(task, makers, rules))
    return found


class Erratic(Policy):
    """Remembers a digest of some of what it saw, and draws every turn from that. `care` is how much it takes in.

    It writes to bystanders, repeats itself, moves meetings, is rejected and raises. It cannot be copied, reuses the
    list that it returned, and leaves part of its work to a generator in its turn.
    """

    def __init__(self, salt, care, crashes):
        self.salt, self.care, self.crashes = salt, care, crashes
        self.lock, self.turn, self.words = threading.Lock(), [], 0

    def reset(self, seed):
        self.memory = zlib.crc32(f"{self.salt}/{seed}".encode())

    def act(self, view):
        rng = random.Random(self.memory)
        sights = (view.calendar[rng.randrange(view.num_slots)], view.inbox, view.messages, view.results, view.cost)
        taken = [sight for sight in (*sights, view.rejection, view.retries_left) if rng.random() < self.care]
        self.memory = zlib.crc32(repr((self.memory, taken)).encode())
        rng.seed(self.memory)
        if rng.random() < self.crashes:
            raise ValueError("a crash")
        self.turn[:] = self.talk(view, rng) if view.phase is Phase.TALK else self.commit(view, rng)
        return self.turn

    def talk(self, view, rng):
        if rng.random() < 0.1:
            return [Schedule(0)] if rng.random() < 0.5 else [Send([view.agent])]
        others = [agent for agent in range(view.num_agents) if agent != view.agent]
        text = rng.choice(["", "", repr(view.calendar[0]), repr(view.inbox[-1:])[-60:]])
        count = rng.choice([0, 0, 1, 1, 2])
        return [Send(rng.sample(others, rng.choice([1, 1, 2])), self.proposals(view), text) for _ in range(count)]

    def proposals(self, view):
        self.words += 1
        yield Propose(self.words // 4 % view.num_slots)

    def commit(self, view, rng):
        if rng.random() < 0.15:
            return [Reschedule(rng.randrange(view.num_slots), rng.randrange(view.num_slots))]
        slot = view.round + 1
        moves = {slot: 0} if isinstance(view.calendar[slot], Meeting) else {}
        return book(view, slot, moves)


@pytest.mark.parametrize("seed", range(30))
def test_erratic_policies(seed):
    task, rules = drawn_task(seed, 4 + seed % 2), Rules(max_sweeps=1 + seed % 3, max_retries=seed % 4 // 2)
    care, crashes = (0.0, 0.02, 0.1)[seed // 10], 0.02 * (seed % 4 == 1)
    teams = (seeded(partial(Erratic, salt, care, crashes), task) for salt in range(100))
    makers = next(team for team in teams if sights(task, team, rules)[1] is None)
    assert_as_plain(task, makers, rules)


class Counts(Imap):
    """It has memory, though its base class has none. It ends each round by telling how many free slots it heard of."""

    heard = 0

    def act(self, view):
        self.heard += sum(getattr(said, "value", 1) == 0 for message in view.inbox for said in message.statements)
        if view.phase is Phase.TALK and view.sweep == 0 and view.others:
            return [*super().act(view), Send(view.others, [Propose(self.heard % view.num_slots)])]
        return super().act(view)


TEAMS = ("imap", "sd-map", "dsm-welfare", "dsm-private", "sieve", "learned", "emergent")


@pinned_weights()
@pytest.mark.parametrize("team", TEAMS)
def test_built_in_teams(team):
    for seed in (2,) if team in ("learned", "emergent") else range(4):
        task = drawn_task(seed, 5)
        assert assert_as_plain(task, seeded(partial(make_policy, team), task)).total > 0


@pinned_weights()
@pytest.mark.parametrize("seed", range(len(TEAMS)))
def test_mixed_teams_with_a_seat_that_writes_text(seed):
    task, specs = drawn_task(seed, 5), (TEAMS * 2)[seed : seed + 4]
    kinds = [lambda: make_nosy(Imap()), *(partial(make_policy, spec) for spec in specs)]
    assert_as_plain(task, [seeded(make, task)[seat] for seat, make in enumerate(kinds)], Rules(max_sweeps=6))


def test_a_subclass_is_not_trusted_to_have_no_memory():
    for task in map(drawn_task, range(4)):
        assert_as_plain(task, seeded(Counts, task))


def test_a_seat_that_sees_only_its_real_views_is_not_asked_again():
    task, asked = drawn_task(0), Counter()

    class Quiet(Policy):
        def act(self, view):
            asked[view.agent, view.calendar == task.opening_calendars[view.agent]] += 1
            return []

    makers = seeded(Quiet, task)
    game = played(task, makers)
    in_game = asked.copy()
    measure_exposure(game, makers)
    assert all(asked[key] == 2 * times for key, times in in_game.items())  # Once more, to check the unchanged game.
