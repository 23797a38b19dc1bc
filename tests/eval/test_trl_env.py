"""`TrlEnv` by itself. tests/training/test_trl_examples.py trains on it."""

import inspect

import pytest

from calbench_agents import Idle, Imap
from calbench_env import InputError, generate_scenarios, load_trace
from calbench_env.text.tools import TOOLS, ToolError
from calbench_eval import TrlEnv, play

TASKS = generate_scenarios(4, seed=5, num_agents=3, num_slots=4, num_meetings=3, meeting_size=2)
SEATS = [(index, seat) for index, task in enumerate(TASKS) for seat in task.attendees]


def take_turns(env, policy, limit):
    """Play up to `limit` of the policy's turns in the environment's seat."""
    while limit and (view := env.seat.open_turn()):
        env.seat.play(view, policy.act(view))
        limit -= 1


def test_trl_would_offer_the_seats_tools_and_nothing_else():
    methods = {name for name, _ in inspect.getmembers(TrlEnv, inspect.isfunction) if not name.startswith("_")}
    assert methods == {*TOOLS, "reset", "get_reward"}


@pytest.mark.parametrize(("task", "seat"), SEATS)
def test_a_whole_game_gets_the_score_of_an_evaluation_and_stopping_early_never_gets_more(task, seat):
    env, rewards, finished = TrlEnv(TASKS), [], False
    while not finished:
        env.reset(task=task, seat=seat)
        take_turns(env, Imap(), len(rewards))
        finished = env.seat.open_turn() is None
        rewards.append(env.get_reward())
    *stopped, whole = rewards
    assert whole == play(TASKS[task], "imap").metrics().score
    assert max(stopped) < whole


def test_a_reused_environment_plays_the_same_game_as_a_new_one_among_random_teammates(tmp_path):
    used, new = TrlEnv(TASKS, "random"), TrlEnv(TASKS, "random")
    used.reset(task=0, seat=TASKS[0].meetings[0].participants[0])
    used.send("A draft that is never sent.")
    for name, env in {"used": used, "new": new}.items():
        env.reset(task=1, seat=TASKS[1].attendees[0], prompt="TRL passes every column")
        env.end_turn()
        take_turns(env, Idle(), 100)
        env.game.save_trace(tmp_path / name)
    assert (tmp_path / "used").read_bytes() == (tmp_path / "new").read_bytes()
    assert load_trace(tmp_path / "new").rescore().score == new.get_reward()


def test_a_teammates_crash_gives_no_reward_and_the_model_none_of_its_text():
    class Fragile(Imap):
        def act(self, view):
            raise ValueError("a private calendar")

    env = TrlEnv(TASKS, Fragile)
    env.reset(task=0, seat=TASKS[0].meetings[0].leader)
    with pytest.raises(ToolError) as shown:
        env.end_turn()
    assert "private calendar" not in str(shown.value) + env.observe()
    with pytest.raises(ValueError, match="a private calendar"):
        env.get_reward()


@pytest.mark.parametrize(
    ("row", "cause"),
    [({"seat": 0}, "task"), ({"task": 0}, "seat"), ({"task": 4, "seat": 0}, "task"), ({"task": 0, "seat": 3}, "seat")],
)
def test_a_bad_row_is_refused_by_its_column(row, cause):
    with pytest.raises(InputError, match=f"^{cause}"):
        TrlEnv(TASKS).reset(**row)
