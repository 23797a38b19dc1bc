"""Each file of a folder is deleted or cut short in turn, and the command is repeated."""

import json
import os
import shutil
from pathlib import Path

import pytest

from calbench_eval.reporting import plots
from calbench_eval.results import folder as run_folder
from helpers import contents
from mock_model import play_imap

pytestmark = pytest.mark.filterwarnings("default")

DAMAGES = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "halved": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "without its last line": lambda path: path.write_bytes(b"".join(path.read_bytes().splitlines(True)[:-1])),
}


@pytest.fixture
def tasks(calbench):
    calbench("generate", "--count", 2, "--agents", 3, "--slots", 5, "--meetings", 1, "--out", "tasks.jsonl")
    return "--tasks", "tasks.jsonl"


@pytest.fixture
def _no_plots(monkeypatch):
    monkeypatch.setattr(plots, "plots_of", lambda *_: [])
    monkeypatch.setattr(plots, "heat_map_files", lambda _: {})


def damaged_in_turn(folder, names=None):
    """Yields each file and its damage, with the rest of the folder as it was."""
    shutil.copytree(folder, "whole")
    for name in names or sorted(contents(folder)):
        for damage, apply in DAMAGES.items():
            shutil.rmtree(folder)
            shutil.copytree("whole", folder)
            apply(Path(folder, name))
            yield name, damage


def results(folder):
    """Without the journals, whose lines may be in another order, and without what was set aside."""
    return {name: held for name, held in contents(folder).items() if name.parts[0] not in ("journals", "set-aside")}


def player_and_judge(request):
    if '"changes"' in request.chat[-1]["content"] + request.chat[0]["content"]:
        return '{"changes": [{"agent": %d, "slot": 0, "change": 0}]}' % (  # noqa: UP031
            "You are agent 0" in request.chat[0]["content"]
        )
    return play_imap(request.chat)


def test_a_run_with_a_model_pays_for_no_reply_twice(calbench, serve, tasks):
    server = serve(player_and_judge)
    command = ("eval", "--team", "llm:m", "--team", "imap", "--base-url", server.url, *tasks, "--out", "run")
    command += ("--limit", 1, "--exposure", "--reflect", "--json")
    spent = json.loads(calbench(*command).out)["spent"]
    right, paid = results("run"), len(server.requests)
    assert {name.parts[0] for name in right} >= {
        "traces",
        "exposure-v2",
        "mediator",
        "reflection",
        "games.csv",
        "run.json",
    }
    for name, damage in damaged_in_turn("run"):
        before, result = contents("run"), calbench(*command)
        if name.name == "run.json":
            assert (result.status, "run.json" in result.err, contents("run")) == (2, True, before), damage
            continue
        assert (result.status, results("run"), len(server.requests)) == (0, right, paid), (name, damage)
        if name.name != "checks.jsonl" and "~reflection" not in name.name:  # No trace holds their calls.
            assert json.loads(result.out)["spent"] == spent, (name, damage)


def test_an_unfinished_game_whose_journal_is_gone_goes_on_from_its_trace(calbench, serve, tasks):
    server = serve()
    command = ("eval", "--team", "llm:m", "--base-url", server.url, *tasks, "--limit", 1)
    calbench(*command, "--out", "reference")
    needed = len(server.requests)
    assert "budget" in calbench(*command, "--out", "run", "--token-budget", 3000).err
    assert needed + 1 < len(server.requests) < 2 * needed
    shutil.rmtree("run/journals")
    assert calbench(*command, "--out", "run").status == 0
    assert len(server.requests) == 2 * needed


def test_the_same_command_after_an_upgrade_pays_for_nothing_again(calbench, serve, tasks, monkeypatch):
    server = serve()
    with_model, scripted = (("eval", "--team", team, *tasks) for team in ("llm:m", "imap"))
    calbench(*with_model, "--base-url", server.url)
    calbench(*scripted)
    paid = len(server.requests)
    monkeypatch.setattr(run_folder, "package_digest", lambda: "a later release")
    assert "Played 0 games and found 2" in calbench(*with_model, "--base-url", server.url).out
    assert len(server.requests) == paid
    assert "Played 2 games." in calbench(*scripted).out


def test_a_tournament_ends_as_it_did(calbench, tasks):
    command = ("tournament", "--policy", "imap", "--policy", "silent", *tasks, "--limit", 1, "--out", "run")
    calbench(*command)
    right = results("run")
    names = [name for name in right if len(name.parts) == 1] + [min(Path("run").glob("traces/*/*")).relative_to("run")]
    assert Path("ratings.csv") in names
    for name, damage in damaged_in_turn("run", names):
        result = calbench(*command)
        if name.name == "run.json":
            assert (result.status, "run.json" in result.err) == (2, True), damage
        else:
            assert (result.status, results("run")) == (0, right), (name, damage)


@pytest.mark.usefixtures("_no_plots")
def test_a_report_is_made_again(calbench, tasks):
    calbench("eval", "--team", "imap", "--team", "silent", *tasks, "--out", "run")
    calbench("report", "run", "--out", "page")
    right = results("page")
    one_of_each_kind = {(name.parent, name.suffix): name for name in right}
    for name, damage in damaged_in_turn("page", one_of_each_kind.values()):
        assert (calbench("report", "run", "--out", "page").status, results("page")) == (0, right), (name, damage)


@pytest.mark.usefixtures("_no_plots")
def test_a_report_keeps_what_it_did_not_write(calbench, tasks):
    calbench("eval", "--team", "imap", *tasks, "--out", "run")
    os.mkdir("paper")
    Path("paper/report.html").write_text("My own page.")
    assert "1 file(s) in the report's way" in calbench("report", "run", "--out", "paper").err
    assert "report's way" not in calbench("report", "run", "--out", "paper", "--replays", 0).err
    Path("paper/report/varied-leaderboard.tex").write_text("My own table.")
    calbench("report", "run", "--out", "paper")
    assert sorted(contents("paper/set-aside").values()) == [b"My own page.", b"My own table."]
    assert "imap" in Path("paper/report/varied-leaderboard.tex").read_text()
