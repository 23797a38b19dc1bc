"""`calbench eval` with language models, against a scripted server on the loopback address."""

import json
import os
import random
import shutil
import signal
import time
from collections import Counter
from functools import cache
from pathlib import Path
from threading import Barrier, Event, Lock
from types import SimpleNamespace

import numpy as np
import pytest

from calbench_env import load_suite, load_trace, with_labels
from calbench_env.metrics.intervals import FEWEST_TASKS, mean_of
from calbench_eval import evaluate
from helpers import reply, start_command
from mock_model import Response, completion, failure, play_imap
from model_runs import ROUND, TASKS, save_short_tasks, short_tasks

pytestmark = pytest.mark.usefixtures("no_exposure")

KEY = "sk-test-Zq81-not-a-real-key"
FIGURES = ("task_id", "status", "scheduled", "cost", "excess_cost", "messages", "fairness", "vps", "score", "slots")


@pytest.fixture(autouse=True)
def _tasks(calbench):
    save_short_tasks(count=5)


def command(server, out="run", limit=2, *more):
    quick = ("--llm", "backoff=0.001", *TASKS, "--limit", limit)
    return [str(arg) for arg in ("eval", "--team", "llm:m", "--base-url", server.url, "--out", out, *quick, *more)]


def prompts(requests):
    return [json.dumps(request.chat) for request in requests]


def is_check(request):
    return "You are agent" not in request.chat[0]["content"]


@pytest.fixture
def results(read_csv):
    """All that a run's tables say, but for the time that calls took."""

    def read(folder):
        tables = sorted(Path(folder).glob("*.csv"))
        return {path.name: [row | {"latency": None} for row in read_csv(path)] for path in tables}

    return read


@pytest.mark.slow
def test_a_server_that_plays_imap_from_the_prompts_scores_as_imap_on_every_kind_of_task(calbench, serve, read_csv):
    server = serve()
    result = calbench(
        "eval", "--team", "llm:m", "--team", "imap", "--base-url", server.url, "--out", "run", "--sample", 12
    )
    assert (result.status, result.err) == (0, "")
    games = read_csv("run/games.csv")
    assert [[game[name] for name in FIGURES] for game in games[:12]] == [
        [g[name] for name in FIGURES] for g in games[12:]
    ]
    assert {(game["calls"], game["bad_replies"], game["leaked_labels"]) for game in games[:12]} == {("60", "0", "0")}
    assert {(game["calls"], game["latency"]) for game in games[12:]} == {("", "")}
    assert all(float(game["latency"]) > 0 for game in games[:12])

    check, *played = server.requests
    words = sum(len(message["content"].split()) for request in played for message in request.chat)
    assert (is_check(check), len(played)) == (True, 12 * 60)
    for rows in (games, read_csv("run/agents.csv")):
        assert sum(int(row["prompt_tokens"] or 0) for row in rows) == words
    assert f"In all: 721 answered calls and 0 failed ones; {words + 9:,} prompt tokens" in result.out

    recorded, tasks = Counter(), {task.task_id: task for task in load_suite("standard")}
    for game in games[:12]:
        trace, labels = load_trace(f"run/{game['trace']}"), with_labels(tasks[game["task_id"]]).calendars
        recorded.update(map(json.dumps, trace.requests()))
        for exchange in trace.exchanges:
            foreign = [item.label for seat in {0, 1, 2, 3, 4} - {exchange.agent} for item in labels[seat] if item]
            assert not any(label in message["content"] for message in exchange.sent for label in foreign)
    assert recorded == Counter(prompts(played))


@pytest.mark.parametrize("suite", ["uniform", "varied"])
def test_models_imap_and_learned_share_a_table(calbench, serve, read_csv, suite):
    mixed, scripted = "llm:m,imap,learned,llm:m,imap", "imap,imap,learned,imap,imap"
    flags = ("--base-url", serve().url, "--suite", suite, "--limit", 2, "--out", "run")
    assert calbench("eval", "--team", mixed, "--team", scripted, *flags).err == ""
    games = [(game["scheduled"], game["slots"], game["cost"]) for game in read_csv("run/games.csv")]
    assert games[:2] == games[2:]
    assert {game[0] for game in games} == {"5"}
    seats = [(row["model"], bool(row["calls"])) for row in read_csv("run/agents.csv")[:5]]
    assert seats == [("m", True), ("", False), ("", False), ("m", True), ("", False)]


@pytest.mark.slow
def test_with_a_fifth_of_the_calls_failing_the_results_are_those_of_a_clean_run(calbench, serve, results, monkeypatch):
    def unreliable(request):
        with lock:
            kind = rng.choice(["429", "500", "time-out", "in a 200", "hang-up"]) if rng.random() < 0.2 else "answered"
            seen[kind] += 1
        if kind == "time-out":
            over.wait(20)
        return {
            "429": failure(429, f"slow down, {request.key}"),
            "500": failure(500, "oops"),
            "in a 200": failure(200, "upstream died", code=502),
            "answered": play_imap(request.chat),
        }.get(kind)

    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server, rng, lock, seen, over = serve(), random.Random(0), Lock(), Counter(), Event()
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    save_short_tasks(rounds=2, count=8)
    calbench(*command(server, "clean", 8))
    server.script = unreliable
    result = calbench(*command(server, "run", 8, "--llm", "timeout=1", "--json"))
    over.set()
    assert (result.status, result.err, len(seen)) == (0, "", 6)
    assert results("run") == results("clean")
    spent = json.loads(result.out)["spent"]
    assert (spent["calls"], spent["failed_calls"]) == (1 + 16 * ROUND, seen.total() - spent["calls"])
    assert {request.key for request in server.requests} == {KEY}
    stored = "".join(path.read_text() for path in Path().rglob("*.*"))
    assert ("slow down, [key]" in stored, KEY in stored + result.out) == (True, False)


class Gate:
    """Answers so many calls, then holds the rest until it is opened."""

    def __init__(self, answers):
        self.answers, self.answered, self.held, self.lock, self.opened = answers, [], [], Lock(), Event()

    def __call__(self, request):
        with self.lock:
            free = len(self.answered) < self.answers
            (self.answered if free else self.held).append(request)
        return play_imap(request.chat) if free or self.opened.wait(60) else None

    def wait_for(self, held, process):
        while len(self.held) < held and process.poll() is None:
            time.sleep(0.02)


def test_after_a_kill_a_rerun_repeats_no_answered_call_and_a_finished_run_makes_none(calbench, serve, results):
    server = serve()
    clean = calbench(*command(server, "clean", 5, "--json"))
    server.script = gate = Gate(answers=32)
    with start_command(*command(server, "run", 5, "--concurrency", 2)) as process:
        gate.wait_for(2, process)
        process.kill()
    gate.opened.set()
    assert 1 <= len(list(Path("run/traces").rglob("*.jsonl"))) < 3

    server.requests.clear()
    rerun = calbench(*command(server, "run", 5, "--json"))
    assert sorted(prompts([*gate.answered, *server.requests])) == sorted({*prompts([*gate.answered, *server.requests])})
    assert len(server.requests) == 1 + 5 * ROUND - 32
    assert results("run") == results("clean")
    assert json.loads(rerun.out)["spent"] == json.loads(clean.out)["spent"]

    server.requests.clear()
    assert "Played 0 games and found 5" in calbench(*command(server, "run", 5)).out
    shutil.rmtree("run/traces")
    assert "Played 5 games" in calbench(*command(server, "run", 5)).out
    assert (server.requests, results("run")) == ([], results("clean"))


def test_an_interrupt_waits_for_the_calls_under_way_and_saves_them(calbench, serve):
    server = serve(gate := Gate(answers=5))
    with start_command(*command(server)) as process:
        gate.wait_for(2, process)
        process.send_signal(signal.SIGINT)
        assert "waiting to save the calls" in process.stderr.readline()
        gate.opened.set()
        assert (process.stderr.read().strip(), process.wait()) == ("error: interrupted", 130)
    assert len(server.requests) == 7
    calbench(*command(server))
    assert len(server.requests) == len(set(prompts(server.requests))) == 1 + 2 * ROUND


def test_a_second_interrupt_gives_those_calls_up(calbench, serve):
    server = serve(gate := Gate(answers=1))
    with start_command(*command(server)) as process:
        gate.wait_for(2, process)
        process.send_signal(signal.SIGINT)
        process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read().strip(), process.wait()) == ("error: interrupted", 130)
    gate.opened.set()


@pytest.mark.parametrize("lost", [10, 200])
def test_a_journal_that_was_cut_in_a_line_loses_only_what_was_cut(calbench, serve, results, lost):
    server = serve()
    calbench(*command(server, "run", 1))
    before = results("run")
    (journal,) = Path("run/journals").glob("*/*.jsonl")
    os.truncate(journal, journal.stat().st_size - lost)
    for _ in range(2):
        shutil.rmtree("run/traces")
        assert calbench(*command(server, "run", 1)).err == ""
    assert (len(server.requests), results("run")) == (2 + ROUND, before)


def test_a_journal_of_a_later_release_is_refused(calbench, serve):
    calbench(*command(server := serve(), "run", 1))
    Path("run/journals/checks.jsonl").write_text('{"format": "calbench-journal", "version": 2}\n')
    assert "checks.jsonl, line 1: version: this release reads 1, not 2" in calbench(*command(server, "run", 1)).err


def test_a_call_that_cannot_be_saved_stops_the_run(calbench, serve, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    calbench(*command(server := serve(), "run", 1))
    monkeypatch.setattr("calbench_eval.llm_calls.journal.os", SimpleNamespace(**vars(os) | {"fsync": full}))
    result = calbench(*command(server, "run", 5, "--concurrency", 1))
    assert (result.status, result.err.endswith("varied-001.jsonl: No space left on device\n")) == (1, True)
    assert len(server.requests) == 2 + ROUND


def test_a_wrong_key_stops_the_run_at_once_with_one_line_and_leaves_nothing(calbench, serve, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    server = serve(lambda request: failure(401, f"Incorrect API key provided:\n{request.key}."))
    result = calbench(*command(server, "run", 5, "--api-key-env", "MY_KEY"))
    assert (result.status, result.out, len(server.requests), os.listdir()) == (2, "", 1, ["tasks.jsonl"])
    assert result.err == (
        f"error: m at {server.url}/ (key in MY_KEY): "
        "the key was refused (HTTP 401: Incorrect API key provided: [key].)\n"
    )


def test_a_key_that_is_revoked_halfway_stops_the_run_and_another_variable_goes_on(calbench, serve, monkeypatch):
    def revoked(request):
        return failure(401, "no") if len(server.requests) > 10 and request.key != KEY else play_imap(request.chat)

    server = serve(revoked)
    result = calbench(*command(server, "run", 4, "--concurrency", 3))
    assert (result.status, result.err.count("\n"), len(server.requests) <= 13) == (2, 1, True)
    assert not list(Path("run/traces").rglob("*.jsonl"))
    monkeypatch.setenv("NEW_KEY", KEY)
    assert calbench(*command(server, "run", 4, "--api-key-env", "NEW_KEY")).status == 0
    header = next(Path("run/traces").rglob("*.jsonl")).read_text().partition("\n")[0]
    assert json.loads(header)["models"]["0"]["api_key_env"] == "NEW_KEY"


def test_a_setting_that_the_model_refuses_fails_the_check_and_is_never_dropped(calbench, serve):
    server = serve(lambda request: failure(400, "no temperature") if "temperature" in request.body else "OK")
    result = calbench(*command(server, "run", 2, "--temperature", 0))
    assert (result.status, result.err) == (2, "error: m failed the check before the run: HTTP 400: no temperature\n")


@cache
def first_tasks_labels():
    return [errand.label for errand in with_labels(load_suite("varied")[0]).errands]


def in_first_task(request):
    calendar = request.chat[1]["content"]
    return sum(label in calendar for label in first_tasks_labels()) == calendar.count("private:") > 0


def test_an_outage_is_no_pass_but_an_errored_game_that_goes_on_where_it_stopped(calbench, serve, read_csv, results):
    def outage(request):
        return failure(503, "down") if in_first_task(request) and len(request.chat) > 5 else play_imap(request.chat)

    server = serve()
    calbench(*command(server, "clean", 3))
    server.script = outage
    result = calbench(*command(server, "run", 3, "--llm", "attempts=3", "--json"))
    (summary,) = json.loads(result.out)["summaries"]
    assert (summary["games"], summary["errored"], summary["figures"]["success_rate"]["mean"]) == (2, 1, 1)
    assert "no reply in 3 attempt(s); the last: HTTP 503: down" in result.err
    game = read_csv("run/games.csv")[0]
    assert (game["status"], game["score"], game["invalid_turns"]) == ("errored", "", "")

    server.script = lambda request: play_imap(request.chat)
    server.requests.clear()
    assert "Played 1 games and found 2" in calbench(*command(server, "run", 3)).out
    assert (len(server.requests), results("run")) == (ROUND - int(game["calls"]), results("clean"))
    assert len(server.requests) < ROUND


def test_context_overflow_is_an_outcome_of_its_own(calbench, serve, read_csv):
    def short(request):
        full = in_first_task(request) and len(request.chat) > 5
        return failure(400, "too long", code="context_length_exceeded") if full else play_imap(request.chat)

    server = serve(short)
    result = calbench(*command(server))
    assert [(game["status"], bool(game["score"])) for game in read_csv("run/games.csv")] == [
        ("context_overflow", False),
        ("ok", True),
    ]
    assert ("1 task," in result.out, "1 out of context" in result.out, "errored" in result.out) == (True, True, False)
    assert result.err.startswith("warning: 1 game(s) outgrew a model's context")
    assert "ran out of context here" in calbench("replay", f"run/{read_csv('run/games.csv')[0]['trace']}").out
    calls = len(server.requests)
    calbench(*command(server))
    assert len(server.requests) == calls
    server.script = lambda request: play_imap(request.chat)
    assert calbench(*command(server, "run", 2, "--retry-overflow")).err == ""
    assert len(server.requests) == 2 + 2 * ROUND


@pytest.mark.parametrize("kept", [lambda tokens: tokens % 50 + 1, lambda tokens: min(tokens, 500)])
def test_a_server_that_silently_drops_the_start_of_a_prompt_is_warned_of(calbench, serve, kept):
    def forgetful(request):
        response = completion(request, play_imap(request.chat))
        response.body["usage"]["prompt_tokens"] = kept(response.body["usage"]["prompt_tokens"])
        return response

    assert "it cut prompts short" in calbench(*command(serve(forgetful), "run", 1)).err


def test_each_kind_of_untidy_reply_is_counted_and_reasoning_goes_to_nobody(calbench, serve, read_csv):
    def untidy(request):
        if "was rejected" in request.chat[-1]["content"] or is_check(request):
            start = max(i for i, said in enumerate(request.chat) if "was rejected" not in said["content"] and i % 2)
            return play_imap([*request.chat[:start], request.chat[start]])
        kind = list(styles)[sum(sent.values()) % len(styles)]
        sent[kind] += 1
        return styles[kind](request, play_imap(request.chat))

    wrong = reply({"type": "schedule", "slot": 0}, thinking="HIDDEN")
    styles = {
        "fenced": lambda _, good: f"```json\n{good}\n```",
        "prose": lambda _, good: f"Certainly!\n{good}\nGood luck.",
        "reasoning": lambda _, good: f"{wrong}</think>{good}",
        "empty": lambda request, good: completion(request, None, reasoning_content=f"HIDDEN {good}"),
        "cut_off": lambda request, _: completion(request, '{"thinking": "Let me', "length"),
        "malformed": lambda *_: "\ud83d I pass.",
        "bad_action": lambda *_: reply({"type": "wave"}),
    }
    server, sent = serve(untidy), Counter()
    result = calbench(*command(server, "run", 1, "--team", "imap"))
    game, imap = read_csv("run/games.csv")
    assert [game[name] for name in FIGURES] == [imap[name] for name in FIGURES]
    assert {kind: int(game[f"replies_{kind}"]) for kind in styles} == sent
    assert [game[name] for name in ("calls", "repaired_replies", "bad_replies", "invalid_turns")] == [
        "18",
        "6",
        "6",
        "6",
    ]
    assert "HIDDEN" not in "".join(prompts(server.requests))
    assert "llm:m played invalid turns" in result.err
    shown = calbench("replay", "--prompts", f"run/{game['trace']}")
    assert (shown.status, "  reply (fenced):\n    | ```json\n" in shown.out) == (0, True)


def test_the_budget_stops_calls_holds_across_reruns_and_can_be_raised(calbench, serve, read_csv, results):
    server = serve()
    budget = json.loads(calbench(*command(server, "clean", 3, "--json")).out)["spent"]["prompt_tokens"] // 2
    server.requests.clear()
    capped = command(server, "run", 3, "--concurrency", 1, "--token-budget", budget, "--json")
    result = calbench(*capped)
    spent = json.loads(result.out)["spent"]
    assert budget <= spent["prompt_tokens"] + spent["completion_tokens"] < budget + 1500
    assert [game["status"] for game in read_csv("run/games.csv")] == ["ok", "errored", "errored"]
    assert f"the budget of {budget:,} tokens is spent" in result.err
    assert (json.loads(calbench(*capped).out)["spent"], len(server.requests)) == (spent, spent["calls"])
    calbench(*command(server, "run", 3, "--token-budget", 10**6))
    assert (len(server.requests), results("run")) == (1 + 3 * ROUND, results("clean"))


def test_tokens_that_a_server_does_not_report_are_left_empty_and_still_use_up_the_budget(calbench, serve, read_csv):
    server = serve(lambda request: Response({"choices": [{"message": {"content": play_imap(request.chat)}}]}))
    result = calbench(*command(server, "run", 2, "--concurrency", 1, "--token-budget", 30_000))
    games = [(game["status"], game["prompt_tokens"]) for game in read_csv("run/games.csv")]
    assert (games, "that no server reported" in result.out) == ([("ok", ""), ("errored", "")], True)


def test_tokens_and_latency_add_up_and_a_part_never_passes_for_the_whole(calbench, serve, read_csv):
    def metered(request):
        response = completion(request, play_imap(request.chat))
        silent = in_first_task(request) and "You are agent 4" in request.chat[0]["content"] and len(request.chat) == 2
        response.body["usage"] = None if silent else {"prompt_tokens": len(request.chat), "completion_tokens": 7}
        return response

    save_short_tasks(rounds=2)
    spent = json.loads(calbench(*command(serve(metered), "run", 2, "--json")).out)["spent"]
    games = read_csv("run/games.csv")
    assert ([game["completion_tokens"] for game in games], spent["completion_tokens"]) == (["", "168"], 7 * 48)
    assert [row["completion_tokens"] for row in read_csv("run/agents.csv")[:5]] == [*["28"] * 4, ""]
    seconds = [exchange.reply.seconds for exchange in load_trace(f"run/{games[0]['trace']}").exchanges]
    assert float(games[0]["latency"]) == pytest.approx(sum(seconds) / 24, abs=1e-4)


def test_a_withheld_reply_is_billed_but_never_replayed(calbench, serve):
    server = serve(lambda request: completion(request, "a b c", "stop" if is_check(request) else "content_filter"))
    for tries in (1, 2):
        run = json.loads(calbench(*command(server, "run", 1, "--json")).out)
        spent = [run["spent"][name] for name in ("calls", "failed_calls", "completion_tokens")]
        assert (spent, run["summaries"][0]["errored"]) == ([1, tries, 3 + 3 * tries], 1)


def test_under_other_built_in_prompts_finished_games_open_and_no_call_is_made(calbench, serve):
    calbench(*command(server := serve(), "run", 1))
    Path("run/run.json").write_text(json.dumps(json.loads(Path("run/run.json").read_text()) | {"prompts": "other"}))
    assert "Played 0 games and found 1" in calbench(*command(server, "run", 1)).out
    assert "was begun with other built-in prompts" in calbench(*command(server, "run", 2)).err
    assert len(server.requests) == 1 + ROUND


def test_as_many_games_as_the_cap_run_at_once_and_no_more(calbench, serve, results):
    def counting(request):
        with lock:
            live.append(request)
            peaks.append(len(live))
        if 1 < len(peaks) <= 4:
            together.wait(30)
            time.sleep(0.1)  # For a fourth game to arrive, if there is one.
        with lock:
            live.remove(request)
        return play_imap(request.chat)

    server, lock, live, peaks, together = serve(counting), Lock(), [], [], Barrier(3)
    calbench(*command(server, "run", 5, "--concurrency", 3, "--team", "imap"))
    assert (max(peaks), together.broken) == (3, False)
    calbench(*command(server, "alone", 5, "--concurrency", 1, "--team", "imap"))
    assert results("run") == results("alone")


def test_a_limit_and_repeats_can_be_raised_and_each_repeat_is_called_afresh(calbench, serve, read_csv):
    server = serve()
    calbench(*command(server, "run", 1, "--llm", "send_seed=true"))
    result = calbench(*command(server, "run", 2, "--llm", "send_seed=true", "--repeats", 2))
    assert ("2 tasks, 2 times each" in result.out, "Played 3 games and found 1" in result.out) == (True, True)
    games = [(game["task_id"][-1], game["repeat"]) for game in read_csv("run/games.csv")]
    assert games == [("0", "0"), ("0", "1"), ("1", "0"), ("1", "1")]
    assert (len(server.requests), len({request.body["seed"] for request in server.requests[1:]})) == (
        1 + 4 * ROUND,
        4 * 3,
    )


def test_repeats_of_a_task_count_as_one_observation(read_csv):
    run = evaluate(["random"], short_tasks(count=FEWEST_TASKS), out="run", repeats=3, max_sweeps=2)
    messages = np.reshape([int(game["messages"]) for game in read_csv("run/games.csv")], (FEWEST_TASKS, 3))
    assert len(set(messages[0])) > 1
    expected, (summary,) = mean_of(messages.mean(axis=1)[None]), run.summaries
    assert (summary.games, summary.tasks, expected.low is None) == (3 * FEWEST_TASKS, FEWEST_TASKS, False)
    found = summary.figures["messages"]
    assert (found.low, found.high) == pytest.approx((expected.low, expected.high))


def test_a_team_that_talks_only_in_text_pays_for_its_words(calbench, serve, read_csv):
    def chatty(request):
        first = "# Round" in request.chat[-1]["content"]
        return reply({"type": "participant_groupchat", "content": "Slot 3 is free."}) if first else reply()

    result = calbench(*command(serve(chatty), "run", 1, "--llm", "statements=false"))
    assert "a code can win it" in result.out
    (game,) = read_csv("run/games.csv")
    assert (game["vps"], game["reader"]) == (str(3 * 2 * 0.5), "rules")


def test_a_nosy_model_is_told_so_in_its_prompt_and_is_not_wrapped(calbench, serve, read_csv):
    save_short_tasks(rounds=2)
    calbench(*command(server := serve(), "run", 1, "--nosy", 3))
    systems = {request.chat[0]["content"] for request in server.requests[1:]}
    assert [("You are nosy" in system) for system in sorted(systems)] == [False, False, False, True, False]
    assert [read_csv("run/games.csv")[0][name] for name in ("nosy", "probes", "vps")] == ["3", "0", "34.0"]


@pytest.mark.filterwarnings("default:m. the server ignores")
def test_a_schema_is_recorded_and_a_server_that_ignores_it_is_warned_of(calbench, serve):
    ignoring, obeying = serve(), serve(lambda request: reply() if is_check(request) else play_imap(request.chat))
    assert calbench(*command(obeying, "fine", 1, "--llm", "json_schema=true")).err == ""
    assert "ignores json_schema" in calbench(*command(ignoring, "run", 1, "--llm", "json_schema=true")).err
    assert json.loads(Path("run/run.json").read_text())["models"]["llm:m"]["0"]["json_schema"] is True


def test_a_dry_run_shows_the_very_prompts_and_counts_the_calls_without_making_one(calbench, serve):
    def talks_for_three_sweeps(request):
        talking = any(f"at most {left} more sweeps" in request.chat[-1]["content"] for left in (14, 13, 12))
        return reply({"type": "participant_groupchat", "content": "hm"}) if talking else reply()

    server = serve(talks_for_three_sweeps)
    args = command(server, "run", 2, "--team", "imap", "--nosy", 4, "--repeats", 2, "--concurrency", 1)
    shown = calbench(*args, "--dry-run")
    model, imap = json.loads(calbench(*args, "--dry-run", "--json").out)
    assert (shown.status, server.requests, os.listdir()) == (0, [], ["tasks.jsonl"])
    assert ("    | You are nosy." in shown.out, "imap: 4 game(s), no calls" in shown.out) == (True, True)
    assert (imap["forecasts"], [sample["seats"] for sample in model["samples"]]) == ([], [[0, 1, 2, 3], [4]])
    calbench(*args)
    assert [forecast["calls"] for forecast in model["forecasts"]] == [len(server.requests) - 1, 4 * 3 * 16]
    first = model["samples"][0]
    assert [first["system"], first["talk"]] in [[said["content"] for said in each.chat] for each in server.requests]
