"""Weights files of every kind and version. `test_shipped.py` has the two that ship."""

import io
import json
import shutil
import zipfile

import gymnasium
import numpy as np
import pytest

import calbench_env
from calbench_agents import Learned, make_policy
from calbench_agents.baselines import BASELINES
from calbench_env import InputError
from calbench_eval import evaluate, play
from helpers import FIXTURES
from stored_weights import EXPECTED, INTEGERS, TRAINING, TURNS, digests_of

pytestmark = pytest.mark.usefixtures("no_exposure")


def rewritten(path, header=None, source=INTEGERS, **changes):
    """A copy of stored weights with other header fields or arrays. An array of None is left out."""
    with np.load(source) as stored:
        arrays = dict(stored) | changes
    arrays["header"] = np.array(json.dumps(json.loads(arrays["header"].item()) | (header or {})))
    np.savez(path, **{name: array for name, array in arrays.items() if array is not None})
    return path


@pytest.mark.parametrize("name", EXPECTED)
def test_stored_weights_play_every_turn_as_the_code_that_wrote_them_did(name):
    assert digests_of(FIXTURES / name) == EXPECTED[name]


@pytest.mark.parametrize("name", EXPECTED)
def test_a_saved_copy_plays_the_same(name, tmp_path):
    Learned(FIXTURES / name).save(tmp_path / "copy.npz")
    assert digests_of(tmp_path / "copy.npz", games=1) == EXPECTED[name][:1]


@pytest.mark.parametrize("spec", ["learned:fallback=off", "emergent:fallback=on", f"learned:{TURNS}:fallback=on"])
def test_the_setting_of_the_retired_script_is_refused_as_a_missing_file(spec):
    with pytest.raises(InputError, match=r"fallback=o(n|ff): No such file or directory"):
        make_policy(spec)


@pytest.mark.parametrize(
    ("weights", "game", "note"),
    [
        (TURNS, {}, None),
        (TURNS, {"num_slots": 24, "num_agents": 9}, None),
        (TURNS, {"num_slots": 8}, "was trained with 12 to 24 slots, not 8"),
        (TURNS, {"meeting_size": 5}, "was trained with 2 to 4 participants, not 5"),
        (INTEGERS, {}, None),
        (INTEGERS, {"num_slots": 24}, "was trained with 16 slots, not 24"),
    ],
)
def test_sizes_outside_training_are_named(weights, game, note):
    assert Learned(weights).outside_training(calbench_env.generate_scenarios(1, **game)[0]) == note


def test_eval_notes_a_size_outside_training(calbench):
    calbench("generate", "--count", 1, "--slots", 8, "--out", "tasks.jsonl")
    result = calbench("eval", "--team", f"learned:{INTEGERS}", "--tasks", "tasks.jsonl")
    assert (result.status, "was trained with 16 slots, not 8" in result.err) == (0, True)


def test_weights_of_format_1_still_play_as_they_did():
    tasks = calbench_env.generate_scenarios(3, seed=3, num_agents=3, num_slots=6, num_meetings=2, meeting_size=2)
    with pytest.warns(UserWarning, match="trained for 3 sweeps"):
        games = [play(task, f"learned:{FIXTURES / 'format-1' / 'training'}").metrics() for task in tasks]
    assert [[record.slot for record in game.rounds] for game in games] == [[2, 4], [0, 4], [4, 1]]


def test_a_path_can_be_a_file_or_a_runs_folder_and_is_read_afresh(tmp_path):
    shutil.copy(INTEGERS, tmp_path / "policy.npz")
    stored = Learned(INTEGERS).fingerprint()
    assert make_policy(f"learned:{tmp_path}").fingerprint() == stored
    rewritten(tmp_path / "policy.npz", **{"slot_head.bias": np.ones(10, np.float32)})
    assert make_policy(f"learned:{tmp_path / 'policy.npz'}").fingerprint() != stored


def test_eval_does_not_resume_under_other_weights(calbench, tmp_path):
    args = ("eval", "--team", "learned:mine.npz", "--tasks", "tasks.jsonl", "--out", "run")
    calbench("generate", "--count", 1, "--out", "tasks.jsonl")
    rewritten(tmp_path / "mine.npz")
    assert calbench(*args).status == 0
    rewritten(tmp_path / "mine.npz", **{"slot_head.bias": np.ones(10, np.float32)})
    assert "other policy code" in calbench(*args).err


def test_a_run_plays_one_network_while_its_file_is_rewritten(tmp_path):
    def spoil():
        rewritten(live, **{"global_head.bias": np.full(7, 1e6, np.float32)})  # It would always end its turn.

    live, tasks = rewritten(tmp_path / "live.npz"), calbench_env.load_suite("varied")[:3]
    seat = gymnasium.make("calbench_env:CalBench-v0", teammates=f"learned:{live}", seat=4, scenarios=tasks[:1])
    before = seat.reset(seed=0)[0]["observation"]
    run = evaluate([f"learned:{live}"], tasks, out=tmp_path / "run", on_game=spoil)
    assert run.summaries[0].figures["success_rate"].mean == 1
    assert np.array_equal(seat.reset(seed=0)[0]["observation"], before)
    assert play(tasks[0], f"learned:{live}").metrics().scheduled == 0


def test_a_run_that_was_begun_with_the_scripted_teams_as_the_default_resumes(calbench):
    calbench("generate", "--count", 1, "--out", "tasks.jsonl")
    args = ("eval", "--tasks", "tasks.jsonl", "--out", "run")
    calbench(*args, *[f"--team={team}" for team in (*BASELINES, "sieve")])
    assert "Played 0 games and found 5" in calbench(*args).out


@pytest.mark.parametrize("command", ["eval", "audit"])
def test_a_task_of_another_shape_stops_a_run_before_it_starts(calbench, tmp_path, command):
    calbench("generate", "--count", 30, "--agents", 4, "--slots", 8, "--out", "tasks.jsonl")
    result = calbench(command, "--team", f"imap,learned:{INTEGERS},imap,imap", "--tasks", "tasks.jsonl")
    assert (result.status, result.err.count("\n")) == (2, 1)
    assert "learned.npz: the weights are for 5 agents, not 4" in result.err
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize("teams", [[*BASELINES, "sieve"], [*BASELINES, "sieve", "learned"]])
def test_a_folder_keeps_the_default_teams_that_it_began_with(calbench, teams):
    calbench("eval", "--limit", 1, "--out", "run", *(f"--team={team}" for team in teams))
    result = calbench("eval", "--limit", 2, "--out", "run", "--json")
    assert [summary["team"] for summary in json.loads(result.out)["summaries"]] == teams


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"header": {"version": 2}}, "format version 2, and this release has 1"),
        ({"header": {"env_version": 1}}, "environment version 1, and this release has 0"),
        ({"header": {"format": "other"}}, "not a CalBench weights file"),
        ({"header": {"num_slots": 0}}, "num_slots"),
        ({"header": {"num_agents": 4}}, r"'blocks.0.gather.weight' has shape \(.*\), but the header calls for"),
        ({"slot_head.bias": None}, "'slot_head.bias' has shape None"),
        ({"extra": np.zeros(1, np.float32)}, "'extra' has shape"),
        ({"slot_head.bias": np.full(10, np.nan, np.float32)}, "finite float32"),
        ({"slot_head.bias": np.zeros(10)}, "finite float32"),
        ({"slot_head.bias": np.array([{}] * 10)}, "not a CalBench weights file"),  # Loading it would unpickle.
    ],
)
def test_weights_that_do_not_match_are_refused(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        make_policy(f"learned:{rewritten(tmp_path / 'bad.npz', **changes)}")


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ({"version": 3}, "format version 3, and this release has 2"),
        ({"version": 1}, "the header calls for"),
        ({"vocabulary": {"statements": ["confirm"]}}, "the header calls for"),
        ({"vocabulary": {"statements": ["shout"]}}, "statements"),
        ({"actor": "Mine"}, "use calbench_training.load_policy"),
    ],
)
def test_whole_turn_weights_that_do_not_match_are_refused(tmp_path, header, message):
    with pytest.raises(InputError, match=message):
        Learned(rewritten(tmp_path / "bad.npz", header, TRAINING / "policy.npz"))


def test_files_that_are_not_weights_are_refused(tmp_path):
    whole, archive = INTEGERS.read_bytes(), io.BytesIO()
    with zipfile.ZipFile(archive, "w") as other:
        other.writestr("data", "{}")
    for content in (b"", b"text", whole[:-50], whole[:5000] + bytes(50) + whole[5050:], archive.getvalue()):
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(InputError, match="not a CalBench weights file, or a damaged one"):
            Learned(tmp_path / "bad")
    with pytest.raises(InputError, match=r"policy\.npz: No such file"):
        Learned(tmp_path)
