"""A run that began when version 1 of the prompts was the default goes on with it, under the very same command."""

import json
import shutil
from pathlib import Path

import pytest

from helpers import FIXTURES
from model_runs import TASKS, save_short_tasks
from stored_runs import COMMAND, script

pytestmark = [pytest.mark.filterwarnings("default::UserWarning"), pytest.mark.usefixtures("no_exposure")]

KEPT = "this run began with version 1 of the prompts, and keeps it"


def forget_version_1(folder):
    """Leaves run.json as release 0.2 wrote it."""
    manifest = json.loads((folder / "run.json").read_text())
    for model in (model for seats in manifest["models"].values() for model in seats.values()):
        if model["prompt_version"] == "1":
            del model["prompt_version"]
    (folder / "run.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("folder", ["run", "runs/0123456789"])
def test_a_released_run_pays_only_for_the_calls_that_it_lacks(calbench, serve, read_csv, version, folder):
    shutil.copytree(FIXTURES / f"format-{version}" / "measured", ".", dirs_exist_ok=True)
    server, manifest = serve(script), Path("run/run.json")
    old_url = json.loads(manifest.read_text())["models"]["llm:m"]["0"]["base_url"]
    manifest.write_text(manifest.read_text().replace(old_url, server.url))
    (journal,) = Path("run/journals").glob("llm-*/*0.jsonl")
    lines = journal.read_text().splitlines(keepends=True)
    journal.write_text("".join(lines[:-3]))
    next(Path("run/traces").glob("llm-*/*")).unlink()
    Path("runs").mkdir()
    Path("run").rename(folder)

    command = COMMAND if folder == "run" else [word for word in COMMAND if word not in ("--out", "run")]
    for _ in range(2):
        result = calbench(*command, "--base-url", server.url)
        assert (result.status, KEPT in result.err, len(server.requests)) == (0, True, 3)
    game = read_csv(f"{folder}/games.csv")[0]
    assert (game["status"], game["prompt_version"], int(game["calls"])) == ("ok", "1", len(lines) - 1)


def test_versions_are_recorded_and_never_mixed(calbench, serve):
    save_short_tasks()
    command = ("eval", "--team", "llm:m", *TASKS, "--limit", 1, "--base-url", serve().url, "--out", "run")
    calbench(*command, "--prompt-version", 1)
    assert 'prompt_version was "1" and is now "2"' in calbench(*command).err
    forget_version_1(Path("run"))
    assert calbench(*command, "--prompt-version", 2).status == 2
    assert calbench(*command, "--prompt-version", 1).err == ""
    assert "Talk, sweep 0" in calbench(*command, "--dry-run").out


def test_a_seat_keeps_the_version_that_it_was_given(calbench, serve, read_csv):
    save_short_tasks()
    Path("seats.toml").write_text('model = "m"\n[seats.4]\nprompt_version = "compact"')
    command = ("eval", "--team", "llm:seats.toml", *TASKS, "--base-url", serve().url, "--out", "run")
    calbench(*command, "--prompt-version", 1, "--limit", 1)
    forget_version_1(Path("run"))
    assert "Played 1 games and found 1" in calbench(*command).out
    assert {game["prompt_version"] for game in read_csv("run/games.csv")} == {"1 compact"}


def test_the_command_finds_its_own_default_folder_beside_a_later_one_of_version_2(calbench, serve):
    save_short_tasks()
    command = ("eval", "--team", "llm:m", *TASKS, "--limit", 1, "--base-url", serve().url, "--json")
    old = Path(json.loads(calbench(*command, "--prompt-version", 1).out)["folder"]).rename("runs/0123456789")
    forget_version_1(old)
    new = json.loads(calbench(*command, "--prompt-version", 2).out)
    assert (new["played"], json.loads(calbench(*command).out)["folder"]) == (1, str(old))
