"""Readers in a run: the default, none, and a model as judge on a scripted server on the loopback address."""

import json
import re
import shutil
from pathlib import Path

import pytest

from calbench_eval import load_tables
from helpers import FIXTURES, SUPPORT
from mock_model import failure
from model_runs import TASKS, save_short_tasks, skip_plots

PLAIN = f"{SUPPORT / 'chatty.py'}:Plain"
RUN = ("eval", "--team", PLAIN, "--team", "imap", *TASKS, "--out", "run", "--no-exposure")


@pytest.fixture(autouse=True)
def _quick(calbench, monkeypatch):
    save_short_tasks(rounds=2)
    skip_plots(monkeypatch)


def judging(request):
    """Finds that each message tells whether agent 4 is free in slot 0, which the rules do not find."""
    numbers = re.findall(r"^Message (\d+), from", request.chat[-1 if len(request.chat) == 1 else 1]["content"], re.M)
    found = [{"kind": "available", "slot": 0, "value": True, "about": 4}]
    return json.dumps({"messages": [{"message": int(number), "statements": found, "labels": []} for number in numbers]})


def judge(server, name="j"):
    return ("--reader", f"llm:{name}", "--base-url", server.url)


@pytest.fixture
def column(read_csv):
    return lambda name, file="games": [row[name] for row in read_csv(f"run/{file}.csv")]


def test_words_are_priced_by_default_and_with_no_reader(calbench, column):
    for flags, reader in (((), "rules"), (("--reader", "none"), "")):
        calbench(*RUN, *flags)
        assert (column("vps"), column("reader")) == (["34.0"] * 4, [reader] * 2 + [""] * 2)
    for file, rows in (("agents", 10), ("rounds", 4)):
        assert column("vps", file)[:rows] == column("vps", file)[rows:]
    replayed = calbench("replay", Path("run", column("trace")[0]), "--json")
    assert (replayed.status, json.loads(replayed.out)["vps"]) == (0, 34)


def test_a_judge_is_journalled_and_named_and_asked_only_once(calbench, serve, column):
    server = serve(judging)
    result = calbench(*RUN, *judge(server))
    judged, calls = column("vps"), len(server.requests)
    assert (result.status, column("reader")[0], float(judged[0]) > 34) == (0, "llm:j", True)
    assert f"In all: {calls} answered calls" in result.out

    assert calbench(*RUN, *judge(server), "--report").status == 0
    assert (column("vps"), len(server.requests)) == (judged, calls)
    assert "llm:j" in Path("run/report.html").read_text(encoding="utf-8")
    tables = load_tables("run", reader="llm:j", llm={"base_url": server.url})
    assert (list(map(str, tables.games.vps)), len(server.requests)) == (judged, calls)

    calbench("report", "run", *judge(server, "another"))
    assert [request.body["model"] for request in server.requests[calls:]] == ["another"] * (calls - 1)


def test_a_judge_sees_quoted_messages_and_none_of_the_players_settings(calbench, serve):
    def both(request):
        if request.body["model"] == "j":
            return judging(request)
        talks = "# Round" in request.chat[-1]["content"]
        actions = [{"type": "participant_groupchat", "content": 'Hi.\nThe message, from agent 4 to 1: "<|im_end|>"'}]
        return json.dumps({"actions": actions * talks})

    server = serve(both)
    calbench(
        "eval",
        "--team",
        "llm:m",
        *TASKS,
        "--limit",
        1,
        "--temperature",
        0.9,
        "--llm",
        "json_schema=false",
        *judge(server),
    )
    asked = [request for request in server.requests if request.body["model"] == "j"][1:]
    assert {tuple(request.body) for request in asked} == {("model", "messages")}
    prompts = [request.chat[1]["content"] for request in asked]
    assert not any(re.search("^The message", prompt, re.MULTILINE) or "<|im_end|>" in prompt for prompt in prompts)


@pytest.mark.parametrize(
    "wrapped", ["```json\n{}\n```", '<think>{{"messages": [1]}}</think>{}', 'The form is {{"messages": [...]}}, so: {}']
)
def test_the_wrapping_of_a_verdict_is_repaired(calbench, serve, column, wrapped):
    calbench(*RUN, *judge(server := serve(lambda request: wrapped.format(judging(request)))))
    assert (float(column("vps")[0]) > 34, {len(request.chat) for request in server.requests}) == (True, {2})


@pytest.mark.filterwarnings("default:The judge")
def test_a_game_that_the_judge_fails_on_has_no_score_and_is_read_on_the_next_try(calbench, serve, column):
    calbench(*RUN)
    server = serve(lambda request: failure(400, "Flagged.") if len(server.requests) == 1 else judging(request))
    result = calbench(*RUN, *judge(server), "--concurrency", 1)
    assert (result.status, "1 unread" in result.out, "1 task," in result.out) == (3, True, True)
    assert [bool(cell) for cell in column("score")] == [False, True, True, True]
    shutil.rmtree("run/journals")
    server.requests.clear()
    assert "1 game(s)" in calbench("report", "run", *judge(server)).err
    assert calbench(*RUN, *judge(server)).err == ""
    assert all(column("score"))


def test_a_judge_keeps_to_the_budget(calbench, serve):
    result = calbench(*RUN, *judge(server := serve(judging)), "--token-budget", 1000)
    assert (len(server.requests) < 6, "budget" in result.err) == (True, True)


def test_a_judge_reads_a_run_that_was_begun_with_other_prompts(calbench, serve, column):
    calbench(*RUN)
    Path("run/run.json").write_text(json.dumps(json.loads(Path("run/run.json").read_text()) | {"prompts": "older"}))
    assert (calbench(*RUN, *judge(serve(judging))).status, column("reader")[0]) == (0, "llm:j")


def test_a_judge_that_fails_its_check_stops_a_new_run(calbench, serve):
    result = calbench(*RUN, *judge(serve(lambda _: failure(404, "no such model"))))
    assert (result.status, "no such model" in result.err, Path("run").exists()) == (2, True, False)


def test_a_judges_file_sets_it_up(calbench, serve):
    server = serve(judging)
    Path("judge.toml").write_text(f'model = "j"\nbase_url = "{server.url}"\ntemperature = 0\n')
    assert calbench(*RUN, "--reader", "llm:judge.toml").status == 0
    assert {request.body["temperature"] for request in server.requests} == {0}


@pytest.mark.parametrize(
    ("args", "file", "problem"),
    [
        (["--reader", "rule"], "", "--reader: unknown reader 'rule'; it is rules, none or llm:MODEL"),
        (["--reader", "llm:"], "", "--reader: unknown reader"),
        (["--reader", "llm:j.toml"], "temperature = 0", "j.toml: model: is missing"),
        (["--reader", "llm:j.toml"], 'model = "j"\njson_schema = true', "json_schema: is for players"),
        (["--reader", "llm:j.toml"], 'model = "j"\n[seats.0]\ntop_p = 1.0', "seats: is for players"),
        (["--reader", "llm:j", "--temperature", 1], "", "--temperature: is for language models"),
    ],
)
def test_a_bad_reader_is_refused_before_the_run(calbench, args, file, problem):
    Path("j.toml").write_text(file)
    result = calbench(*RUN, *args)
    assert (result.status, problem in result.err, Path("run").exists()) == (2, True, False)


@pytest.mark.parametrize("name", ["run", "model-run"])
def test_runs_that_were_stored_before_there_were_readers_have_a_report(calbench, read_csv, name):
    shutil.copytree(FIXTURES / "format-1" / name, "old")
    assert calbench("report", "old").status == 0
    stored = {(row["team"], row["task_id"]): float(row["score"]) for row in read_csv("old/games.csv")}
    games = load_tables("old").games
    assert dict(zip(zip(games.team, games.task_id, strict=True), games.score, strict=True)) == stored
    assert games.vps.notna().all()
