"""Weights carry the sweeps that they were trained for, and saving them loses no others."""

import json
import warnings

import gymnasium
import numpy as np
import pytest

from calbench_agents import Learned
from calbench_agents.learned.network import sweeps_of_recipe
from calbench_agents.loading.teams import Roster
from calbench_env import InputError, generate_scenarios, load_suite, save_scenarios
from calbench_eval import evaluate, play
from calbench_training import load_recipe
from helpers import FIXTURES
from stored_weights import INTEGERS, TURNS

pytestmark = pytest.mark.usefixtures("no_exposure")

TWO = FIXTURES / "release-0.1/training/policy.npz"
THREE = FIXTURES / "format-1/training/policy.npz"
TASKS = generate_scenarios(1, num_agents=2, num_slots=4, num_meetings=1, meeting_size=2)


def with_header(source, path, **changes):
    with np.load(source) as stored:
        arrays = dict(stored)
    np.savez(path, **arrays | {"header": np.array(json.dumps(json.loads(arrays["header"].item()) | changes))})
    return path


def sweeps_played(run):
    return json.loads((run.folder / "run.json").read_text())["settings"]["max_sweeps"]


@pytest.mark.parametrize(
    ("name", "changes", "expected"),
    [
        ("quick", {}, "15 or more sweeps"),
        ("scratch", {}, "2 sweeps"),
        ("scratch", {"ppo": {"mix": [{"share": 0.5, "env": {"max_sweeps": 4}}]}}, "2 to 4 sweeps"),
        ("selfplay", {"turns": {"sweeps": 2}}, "2 or more sweeps"),
        ("selfplay", {"env": {"max_sweeps": 1}}, "1 sweep"),
        ("selfish", {"turns": {"sweeps": 3}}, "3 or more sweeps"),
    ],
)
def test_the_sweeps_of_a_recipe(name, changes, expected):
    assert str(sweeps_of_recipe(load_recipe(name, changes).stored())) == expected


def test_more_sweeps_change_nothing_for_a_network_that_stops_talking():
    few, many = (play(load_suite("varied")[0], f"learned:{TURNS}", max_sweeps=count) for count in (2, 15))
    assert [each.messages for each in few.game.rounds] == [each.messages for each in many.game.rounds]
    assert few.metrics().score == many.metrics().score


def test_released_weights_state_their_sweeps_and_a_copy_keeps_them(tmp_path):
    policies = [Learned(INTEGERS), Learned(TURNS), Learned(TWO), Learned(THREE)]
    for number, policy in enumerate(policies):
        policy.save(tmp_path / f"{number}.npz")
    expected = ["15 sweeps", "2 or more sweeps", "2 sweeps", "3 sweeps"]
    assert [str(policy.network.sweeps) for policy in policies] == expected
    assert [str(Learned(tmp_path / f"{number}.npz").network.sweeps) for number in range(4)] == expected


def test_released_weights_have_the_digests_that_stored_runs_hold():
    digests = Roster([f"learned:{INTEGERS}", f"learned:{TURNS}"]).code_digests()
    assert [digest[:12] for digest in digests.values()] == ["20d16e8704d8", "a83192fb91ad"]


def test_released_weights_with_no_recipe_play_with_the_default(tmp_path):
    path = with_header(TWO, tmp_path / "saved.npz", origin={})
    run = evaluate([f"learned:{path}"], TASKS, out=tmp_path / "run")
    assert (sweeps_played(run), run.first_error) == (15, None)


def test_a_run_takes_the_sweeps_of_its_weights_and_resumes(tmp_path):
    for played in (3, 0):
        with pytest.warns(UserWarning, match="trained for 2 sweeps, so every team plays with 2 .*--max-sweeps"):
            run = evaluate([f"learned:{TWO}", "imap", f"learned:{TURNS}"], TASKS, out=tmp_path)
        assert (sweeps_played(run), run.played) == (2, played)


def test_a_run_that_was_begun_with_the_default_keeps_it_and_says_so(tmp_path):
    with pytest.warns(UserWarning, match="trained for 2 sweeps are playing with 15"):
        evaluate([f"learned:{TWO}"], TASKS, out=tmp_path, max_sweeps=15)
    with pytest.warns(UserWarning, match="trained for 2 sweeps are playing with 15"):
        run = evaluate([f"learned:{TWO}"], TASKS, out=tmp_path, repeats=2)
    assert (sweeps_played(run), run.played, run.resumed) == (15, 1, 1)


def test_weights_for_different_sweeps_need_the_flag(calbench, tmp_path):
    with_header(TWO, "four.npz", max_sweeps={"least": 4, "most": 4})
    save_scenarios("tasks.jsonl", TASKS)
    command = ("eval", "--team", f"learned:{TWO}", "--team", "learned:four.npz", "--tasks", "tasks.jsonl")
    result = calbench(*command)
    assert (result.status, (tmp_path / "runs").exists()) == (2, False)
    assert "--max-sweeps: must be given" in result.err
    result = calbench(*command, "--max-sweeps", 2)
    assert result.status == 0
    assert "note: learned:four.npz was trained for 4 sweeps, and --max-sweeps is 2" in result.err


def test_a_single_game_and_an_environment_warn_of_the_default():
    def in_a_seat(**settings):
        name, teammates = "calbench_env:CalBench-v0", f"learned:{TWO}"
        gymnasium.make(name, teammates=teammates, seat=1, scenarios=TASKS, **settings).reset(seed=0)

    for game in (in_a_seat, lambda **settings: play(TASKS[0], f"learned:{TWO}", **settings)):
        with pytest.warns(UserWarning, match=r"give --max-sweeps 2 \(max_sweeps=2 in Python\)"):
            game()
        with warnings.catch_warnings(action="error"):
            game(max_sweeps=2)


@pytest.mark.parametrize("stated", [2, {"least": 0, "most": 2}])
def test_bad_sweeps_in_a_file_are_named(tmp_path, stated):
    with pytest.raises(InputError, match="max_sweeps"):
        Learned(with_header(TWO, tmp_path / "bad.npz", max_sweeps=stated))


def test_saving_keeps_other_weights_that_were_at_the_path(tmp_path):
    first, second, third = Learned(TWO), Learned(THREE), Learned(TURNS)
    for policy in (first, first, second, third):
        policy.save(tmp_path / "mine.npz")
    kept = {"mine.old-1.npz": first, "mine.old-2.npz": second, "mine.npz": third}
    found = {path.name: Learned(path).fingerprint() for path in tmp_path.iterdir()}
    assert found == {name: policy.fingerprint() for name, policy in kept.items()}
