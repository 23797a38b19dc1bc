"""What must not change. If a playthrough differs, the change needs a new environment version, not a new fixture."""

import json
import shutil

import pytest

from calbench_agents import make_policy
from calbench_agents.learned.policy import VERSIONS as WEIGHTS_VERSIONS
from calbench_env import load_scenarios, load_trace
from calbench_env.scenarios import files as task_files
from calbench_env.traces import files as trace_files
from calbench_eval.results.folder import RUN_FORMAT
from calbench_training import load_recipe
from helpers import FIXTURES
from playthroughs import GAMES, record

STORED = FIXTURES / "format-1"


@pytest.mark.parametrize("name", GAMES)
def test_playthrough(name):
    assert record(name).splitlines() == (FIXTURES / "playthroughs-v0" / f"{name}.txt").read_text().splitlines()


def test_every_version_of_every_format_has_its_fixtures():
    versions = {task_files.FORMAT_VERSION, trace_files.FORMAT_VERSION, RUN_FORMAT.version}
    versions.update(*WEIGHTS_VERSIONS.values())
    for version in range(1, max(versions) + 1):
        assert (FIXTURES / f"format-{version}").is_dir()


def test_stored_recipes_and_seats_open():
    """`test_learned.py` plays the stored weights, and `test_folders.py` opens the stored training runs."""
    with pytest.warns(UserWarning, match="no longer has the settings ppo.value_weight"):
        assert load_recipe(STORED / "recipe.toml").imitation.teacher == "sieve:privacy=0.01"
    first, second = (make_policy(f"llm:{STORED / 'seats.toml'}").model_for(seat).settings for seat in (0, 1))
    assert (first.model, first.temperature, second.model, second.extra_body) == ("large", 0.5, "small", {"top_k": 20})


def test_stored_tasks_and_traces_open_and_rescore_as_stored():
    traces = [load_trace(path) for path in sorted(STORED.glob("run/traces/*/*.jsonl"))]
    assert [trace.game.scenario for trace in traces] == load_scenarios(STORED / "tasks.jsonl") * 2
    assert [trace.rescore() for trace in traces] == [trace.stored.metrics for trace in traces]


@pytest.mark.filterwarnings("default:run was begun with other CalBench code")
def test_a_stored_run_resumes_with_nothing_to_play(calbench, read_csv):
    shutil.copytree(STORED / "run", "run")
    result = calbench("eval", "--team", "imap", "--team", "sd-map", "--tasks", STORED / "tasks.jsonl", "--out", "run")
    assert "Played 0 games and found 2" in result.out
    for name in ("games.csv", "agents.csv", "rounds.csv"):
        for new, old in zip(read_csv(f"run/{name}"), read_csv(STORED / "run" / name), strict=True):
            assert new.items() >= {name: cell for name, cell in old.items() if name != "vps_text"}.items()


@pytest.mark.filterwarnings("default:model-run was begun with other CalBench code")
@pytest.mark.filterwarnings("default:this run began with version 1 of the prompts")
def test_a_stored_run_with_a_model_opens_with_its_prompts_and_its_journal(calbench, read_csv):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    flags = ("--tasks", "tasks.jsonl", "--max-sweeps", 1, "--nosy", 0, "--out", "model-run", "--json")
    run = json.loads(calbench("eval", "--team", "imap,mute.py:make,imap,imap", *flags).out)
    (new,), (old,) = read_csv("model-run/games.csv"), read_csv(STORED / "model-run" / "games.csv")
    del old["vps_text"]
    assert (run["played"], new.items() >= old.items()) == (0, True)
    trace = load_trace(STORED / "model-run" / old["trace"])
    assert run["spent"]["calls"] == len(trace.requests()) == int(old["replies_fenced"]) > 0
