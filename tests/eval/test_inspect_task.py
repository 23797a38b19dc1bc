"""The Inspect task, played through Inspect's OpenAI-compatible provider against the scripted server."""

import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev
from types import SimpleNamespace

import pytest

from calbench_env import InputError, generate_scenarios, load_suite, load_trace, save_scenarios
from calbench_eval import evaluate
from calbench_eval.llm_calls.journal import spent_in
from mock_model import Response, completion, failure, play_imap
from model_runs import skip_plots

inspect_ai = pytest.importorskip("inspect_ai")
pytestmark = pytest.mark.usefixtures("no_exposure")

MODEL, OTHER, KEY = "openai-api/local/m", "openai-api/local/other", "key-0123456789abcdef"
GUIDE = Path(__file__).parents[2] / "docs/guides/inspect.md"
SMALL = {"num_agents": 3, "num_slots": 6, "num_meetings": 1, "meeting_size": 2}
PRICES, CALL = {"input_price": 2, "output_price": 10, "backoff": 0}, (10 * 2 + 905 * 10) / 10**6
RUN = Path("run")
VERSION = {"prompt_version": "2"}
NOT_COMPARED = {"team", "trace", "latency", "policy", "model"}
LOOPBACK_ONLY = """
import sys

def refuse(event, args):
    host = args[0] if event == "socket.getaddrinfo" else args[1][0] if event == "socket.connect" else None
    if event == "socket.connect" and not isinstance(args[1], tuple):
        return
    if host not in (None, "127.0.0.1", b"127.0.0.1"):
        with open("reached.txt", "a") as file:
            print(host, file=file)
        raise OSError("only the loopback address may be reached")

sys.addaudithook(refuse)
"""


def answer(request, content=None, finish_reason="stop", **message):
    """A response with the total of its tokens, which Inspect requires."""
    response = completion(request, play_imap(request.chat) if content is None else content, finish_reason, **message)
    usage = response.body["usage"]
    usage["total_tokens"] = usage["prompt_tokens"] + usage["completion_tokens"]
    return response


def seat_of(request):
    return int(re.search(r"You are agent (\d+)", request.chat[0]["content"])[1])


def chats(server):
    return sorted(json.dumps(request.chat) for request in server.requests if "agent" in request.chat[0]["content"])


@pytest.fixture(scope="module")
def scenarios():
    return [task for costs in ((1,), (1, 10, 100)) for task in generate_scenarios(2, costs=costs, **SMALL)]


@pytest.fixture
def server(serve, scenarios, monkeypatch, tmp_path):
    """The provider `local`, in an empty folder that has the tasks. Reaching any other host fails the test."""

    def then_close(request):
        """Inspect never closes its client, whose sockets would fail a later test."""
        response = served.script(request)
        return response and replace(response, headers={"Connection": "close"})

    inner, reached, resolve = serve(then_close), [], socket.getaddrinfo
    served = SimpleNamespace(script=answer, url=inner.url, requests=inner.requests)

    def loopback_only(host, *args, **kwargs):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            reached.append(host)
            raise OSError("only the loopback address may be reached")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    for name in list(os.environ):
        if name.startswith("INSPECT_") or name.lower() in ("http_proxy", "https_proxy", "all_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("LOCAL_BASE_URL", served.url)
    monkeypatch.setenv("LOCAL_API_KEY", KEY)
    for name in ("XDG_DATA_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setattr("inspect_ai.model._model._models", {})  # Its cached models keep an earlier test's address.
    # Its coloured tracebacks take longer than the games. Logs still get the plain ones.
    monkeypatch.setattr("inspect_ai._util.rich.rich_traceback", lambda _, error, *args, **options: repr(error))
    skip_plots(monkeypatch)
    monkeypatch.chdir(tmp_path)
    save_scenarios("tasks.jsonl", scenarios)
    yield served
    assert not reached


def run(model=MODEL, options=None, **arguments):
    arguments = {"tasks": "tasks.jsonl", "out": "run"} | arguments
    options = {"display": "none", "max_retries": 0} | (options or {})
    logs = inspect_ai.eval("calbench/game", model=model, task_args=arguments, **options)
    return logs if isinstance(model, list) else logs[0]


def metrics_of(log):
    return {name: each.value for score in log.results.scores for name, each in score.metrics.items()}


def score_of(sample):
    (score,) = sample.scores.values()
    return score


def compared(rows):
    return [{name: cell for name, cell in row.items() if name not in NOT_COMPARED} for row in rows]


def only_trace(folder="run"):
    (path,) = Path(folder).glob("traces/*/*.jsonl")
    return load_trace(path)


@pytest.mark.parametrize(
    ("team", "text", "settings"),
    [
        ("model", {"prompt_version": 1}, {"repeats": 2}),
        ("model,random,model", {}, {"seed": 3, "nosy": 0, "max_sweeps": 3, "repeats": 2}),
        pytest.param("imap,model,sieve", {"prompt_version": "compact"}, {"labels": False}, marks=pytest.mark.slow),
    ],
)
def test_prompts_and_figures_are_those_of_calbench_eval(server, scenarios, read_csv, team, text, settings):
    llm = {"base_url": server.url, **text}
    ours = evaluate(team.replace("model", "llm:m"), scenarios, out="ours", llm=llm, **settings)
    our_chats, settings = chats(server), dict(settings)
    server.requests.clear()
    log = run(team=team, options={"epochs": settings.pop("repeats", 1)}, **text, **settings)

    assert log.status == "success"
    assert chats(server) == our_chats != []
    for name in ("games.csv", "agents.csv", "rounds.csv", "leaks.csv"):
        assert compared(read_csv(f"run/{name}")) == compared(read_csv(f"ours/{name}"))
    games = {(row["task_id"], int(row["repeat"]) + 1): row for row in read_csv("ours/games.csv")}
    assert len(log.samples) == len(games)
    for sample in log.samples:
        figures, row = score_of(sample).value, games[sample.id, sample.epoch]
        assert figures["exposure"] is None
        for name in figures.keys() - NOT_COMPARED:
            assert figures[name] == (float(row[name]) if row[name] else None), name

    metrics = metrics_of(log)
    assert {name.partition("/")[0] for name in metrics} == {"uniform", "varied"}
    for summary in ours.summaries:
        assert metrics[f"{summary.setting}/games"] == summary.games
        for name in ("success_rate", "score", "excess_cost", "vps"):
            assert metrics[f"{summary.setting}/{name}"] == summary.figures[name].mean
        tasks = {task for (task, _), row in games.items() if row["costs"] == summary.setting}
        means = [fmean(float(row["score"]) for row in games.values() if row["task_id"] == task) for task in tasks]
        assert metrics[f"{summary.setting}/score_stderr"] == pytest.approx(stdev(means) / 2**0.5)


def test_a_seat_takes_its_role_or_else_the_main_model(server, read_csv):
    log = run(team="model,model,imap", options={"model_roles": {"seat1": OTHER}, "temperature": 0.5})
    asked = {(seat_of(request), request.body["model"], request.body.get("temperature")) for request in server.requests}
    assert log.status == "success"
    assert asked == {(0, "m", 0.5), (1, "other", None)}
    assert [row["model"] for row in read_csv("run/agents.csv")[:3]] == [MODEL, OTHER, ""]
    (models,) = json.loads(Path("run/run.json").read_text())["models"].values()
    assert models == {"0": {"model": MODEL, "temperature": 0.5, **VERSION}, "1": {"model": OTHER, **VERSION}}


@pytest.mark.parametrize("given_to", ["eval", "task"])
def test_settings_that_are_not_the_models_own_are_recorded_or_refused(server, given_to):
    from calbench_eval.inspect_task.task import game

    def run_with(out, **settings):
        task, model = game(tasks="tasks.jsonl", limit=1, out=out), inspect_ai.model.get_model(MODEL, memoize=False)
        if given_to == "task":
            task, settings = inspect_ai.task_with(task, config=inspect_ai.model.GenerateConfig(**settings)), {}
        return inspect_ai.eval(task, model=model, display="none", max_retries=0, **settings)[0]

    assert "instructions" in run_with("refused", system_message="Be brief.").error.message
    assert not server.requests
    assert run_with("run", temperature=0.5).status == "success"
    (models,) = json.loads(Path("run/run.json").read_text())["models"].values()
    assert {request.body["temperature"] for request in server.requests} == {models["0"]["temperature"]} == {0.5}


@pytest.mark.parametrize(
    ("team", "options", "problem"),
    [
        ("model", {"model_roles": {"seat_1": OTHER}}, "seat_1: the roles are"),
        ("model", {"model_roles": {"agent1": OTHER}}, "agent1: the roles are"),
        ("model,imap,imap", {"model_roles": {"seat1": OTHER}}, "the roles are seat0, and"),
        ("model,imap", {}, "names 2 seats"),
        ("model,llm:m,imap", {}, "would not see the calls of llm:m"),
        ("model", {"system_message": "Be brief."}, "instructions"),
        ("model,imap,imap", {"model_roles": {"seat0": OTHER}, "system_message": "Be brief."}, "instructions"),
    ],
)
def test_a_bad_team_is_refused_before_any_call(server, team, options, problem):
    log = run(team=team, options=options)
    assert log.status == "error"
    assert problem in log.error.message
    assert not server.requests
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"prompt_verison": 2}, "prompt_version"),
        ({"prompt_version": 3}, "prompt_version"),
        ({"repeats": 2}, "--epochs"),
        ({"suite": "varied"}, "not both"),
        ({"suite": ["uniform", "varied"], "tasks": None}, "unknown suite 'uniform,varied'"),
        ({"limit": 1, "sample": 1}, "cannot be combined"),
        ({"instructions": {"Note": "be brief"}}, "quote it"),
    ],
)
def test_a_bad_argument_is_refused(server, arguments, problem):
    with pytest.raises(InputError, match=problem):
        run(**arguments)


def test_text_that_the_command_line_split_is_joined_again(server):
    run(limit=1, team=["model", "model", "imap"], instructions=["Be brief", " and kind."])
    assert "Be brief, and kind." in server.requests[0].chat[0]["content"]


FAILURES = {
    "server error": (lambda request: failure(500, f"{request.key} on fire"), {}, "[key] on fire"),
    "bad request": (lambda request: failure(400, f"no such setting for {request.key}"), {}, "setting for [key]"),
    "lost connection": (lambda request: None, {}, "Connection error"),
    "no choice": (lambda request: Response(answer(request).body | {"choices": []}), {}, "no reply"),
    "broken off": (lambda request: answer(request, '{"actions": [', "error"), {}, "broken off"),
    "filter": (lambda request: answer(request, "", "content_filter"), {}, "withheld"),
    "refusal": (lambda request: answer(request, "", refusal="No."), {}, "withheld"),
    "token limit": (answer, {"token_limit": 10}, "Token limit"),
    "message limit": (answer, {"message_limit": 3}, "Message limit"),
    "scored on error": (lambda request: failure(500, "on fire"), {"score_on_error": True}, "on fire"),
}


def assert_errored(log, reason):
    (sample,) = log.samples
    assert log.status == "error"
    assert sample.error is not None
    assert not sample.scores
    assert only_trace().stored.status == "errored"
    assert reason in only_trace().stored.error


@pytest.mark.parametrize("kind", FAILURES)
def test_a_failure_is_an_error_and_no_score(server, read_csv, kind):
    server.script, options, reason = FAILURES[kind]
    assert_errored(log := run(limit=1, options=options), reason)
    assert KEY not in inspect_ai.log.read_eval_log(log.location).model_dump_json()
    assert [(row["status"], row["score"]) for row in read_csv("run/games.csv")] == [("errored", "")]
    assert not [path for path in Path("run").rglob("*.*") if path.is_file() and KEY in path.read_text()]


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "reason"), [("time_limit", "stopped the game"), ("attempt_timeout", "imeout")])
def test_a_server_that_hangs_is_an_error(server, limit, reason):
    released = threading.Event()
    server.script = lambda request: None if released.wait(60) else answer(request)
    try:
        assert_errored(run(limit=1, options={limit: 2}), reason)
    finally:
        released.set()


@pytest.mark.parametrize("fields", [{"code": "context_length_exceeded"}, {}])
def test_an_overflow_is_counted_and_left_out_of_the_means(server, fields):
    def overflow_once(request):
        first = request is server.requests[0]
        return failure(400, "This exceeds the maximum context length", **fields) if first else answer(request)

    server.script = overflow_once
    log = run(limit=2, options={"max_samples": 1})
    lost, played = sorted(map(score_of, log.samples), key=lambda score: score.answer)
    metrics = metrics_of(log)
    assert (lost.answer, set(lost.value.values())) == ("context_overflow", {None})
    assert (metrics["uniform/games"], metrics["uniform/context_overflow"]) == (1, 1)
    assert metrics["uniform/score"] == played.value["score"] != 0
    assert "uniform/score_stderr" not in metrics


def test_usage_reasoning_and_a_cut_off_reply_reach_the_trace(server):
    def script(request):
        cut_off = ('{"actions": [', "length") if len(server.requests) == 1 else ()
        response = answer(request, *cut_off, reasoning_content="A private thought.")
        details = {"prompt_tokens_details": {"cached_tokens": 60}, "completion_tokens_details": {"reasoning_tokens": 5}}
        response.body["usage"] = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120, **details}
        return response

    server.script = script
    figures = score_of(run(limit=1).samples[0]).value
    reply = only_trace().exchanges[0].reply
    assert (reply.prompt_tokens, reply.cached_tokens) == (100, 60)
    assert (reply.completion_tokens, reply.reasoning_tokens) == (20, 5)
    assert (reply.cut_off, reply.reasoning, figures["replies_cut_off"]) == (True, "A private thought.", 1)
    assert "A private thought." not in "".join(chats(server))


def test_games_wait_for_their_replies_at_the_same_time(server, scenarios):
    together = threading.Barrier(len(scenarios))

    def script(request):
        if any(request is early for early in server.requests[1 : 1 + len(scenarios)]):  # The first is made alone.
            together.wait(30)
        return answer(request)

    server.script = script
    assert run().status == "success"


def test_a_retry_finishes_the_same_folder_and_repeats_no_answered_call(server, read_csv):
    server.script = lambda request: failure(500, "down") if len(server.requests) == 3 else answer(request)
    log = run(limit=2, channels=("dm",), options={"max_samples": 1, "temperature": 0.5})
    assert log.status == "error"
    assert [row["status"] for row in read_csv("run/games.csv")] == ["errored", "ok"]

    (again,) = inspect_ai.eval_retry(log, display="none")
    games = read_csv("run/games.csv")
    assert (again.status, [row["status"] for row in games]) == ("success", ["ok", "ok"])
    assert len(server.requests) == 1 + sum(int(row["calls"]) for row in games)
    assert metrics_of(again)["uniform/score"] == pytest.approx(fmean(float(row["score"]) for row in games))


def billed(request, content=None, finish_reason="stop", **usage):
    """915 tokens, of which 900 are reasoning that shows only in the total. They cost `CALL` at `PRICES`."""
    response = answer(request, content, finish_reason)
    response.body["usage"] = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 915} | usage
    return response


def billed_failure(request, status):
    return Response({"error": {"message": "died"}, "usage": billed(request).body["usage"]}, status)


@pytest.fixture
def priced(server, monkeypatch):
    """Gives Inspect `PRICES`, and lets it retry without waiting."""
    from inspect_ai.model import ModelCost, ModelInfo, _model_info, set_model_info
    from tenacity import wait_none

    monkeypatch.setattr("inspect_ai.model.ModelAPI.retry_wait", lambda _: wait_none())
    cost = ModelCost(input=2, output=10, input_cache_write=2, input_cache_read=2)
    set_model_info(MODEL, ModelInfo(cost=cost))
    yield
    _model_info.clear_model_info_cache()


def inspects_totals(log):
    usage = log.stats.model_usage[MODEL]
    return usage.input_tokens + usage.output_tokens, usage.total_tokens, usage.total_cost


def retry(log):
    (again,) = inspect_ai.eval_retry(log, display="none")
    assert again.error is None, again.error.traceback
    return again


def test_tokens_that_show_only_in_the_total_are_counted(server, read_csv):
    server.script = billed
    run(limit=1)
    (game,) = read_csv("run/games.csv")
    counts = [int(game[f"{kind}_tokens"]) / len(server.requests) for kind in ("prompt", "completion", "reasoning")]
    assert counts == [10, 905, 900]


@pytest.mark.parametrize(("usage", "dollars"), [({}, CALL), ({"cost": 0.25}, 0.25)])
def test_both_commands_report_what_the_server_billed(server, priced, scenarios, usage, dollars):
    def script(request):
        faults = {2: billed_failure(request, 500), 4: billed_failure(request, 200), 6: billed(request, "{", "error")}
        if len(server.requests) == 3:
            return failure(503, "busy, and free")
        response = faults.get(len(server.requests)) or billed(request)
        response.body["usage"] |= usage
        return response

    def bill():
        return pytest.approx((915 * (calls := len(server.requests) - 1), 915 * calls, dollars * calls))

    server.script = script
    ours = evaluate("llm:m", scenarios, limit=2, out="ours", concurrency=1, llm=PRICES | {"base_url": server.url}).spent
    assert (ours.failed_calls, (ours.tokens, ours.tokens, ours.dollars)) == (4, bill())

    server.requests.clear()
    log = retry(run(limit=2, options={"max_retries": 3, "max_samples": 1}))
    theirs = spent_in(RUN)
    assert (log.status, inspects_totals(log)) == ("success", bill())
    assert (theirs.failed_calls, (theirs.tokens, theirs.tokens, theirs.dollars)) == (4, bill())


@pytest.mark.parametrize("failing", [False, True])
@pytest.mark.parametrize("limit", [{"token_limit": 3000}, {"cost_limit": 3.3 * CALL}])
def test_both_commands_pass_a_limit_by_one_call_at_most(server, priced, scenarios, limit, failing):
    server.script = lambda request: billed_failure(request, 500) if failing and server.requests[1:] else billed(request)
    budget = {"token_budget": limit.get("token_limit"), "dollar_budget": limit.get("cost_limit")}
    for _ in range(2):
        evaluate("llm:m", scenarios, limit=1, out="ours", llm=PRICES | {"base_url": server.url}, **budget)
    assert len(server.requests) == 4

    server.requests.clear()
    log = retry(run(limit=1, options={"retry_on_error": 2, "max_retries": 5, **limit}))
    assert (log.status, len(server.requests), spent_in(RUN).tokens) == ("error", 4, 4 * 915)
    assert inspects_totals(log) == pytest.approx((4 * 915, 4 * 915, 4 * CALL))
    assert len(only_trace().exchanges) == (1 if failing else 4)

    server.script, log.eval.config.token_limit, log.eval.config.cost_limit = billed, 10**6, 100
    assert (retry(log).status, len(server.requests)) == ("success", len(only_trace().exchanges) + 3 * failing)


@pytest.mark.parametrize(
    ("script", "limit", "calls"),
    [
        (billed, {"turn_limit": 3}, 3),
        (billed, {"token_limit": "output:2000"}, 3),
        (billed, {"message_limit": 3}, 2),
        (lambda request: billed(request, cost=1.0), {"cost_limit": 1.5}, 2),
        (lambda request: Response(answer(request).body | {"usage": None}), {"token_limit": 100}, 1),
        (lambda request: None, {"token_limit": 100}, 1),
    ],
    ids=["turns", "output", "messages", "reported cost", "no usage", "lost"],
)
def test_other_limits_hold_across_retries(server, priced, script, limit, calls):
    server.script = script
    log = retry(run(limit=1, options={"retry_on_error": 1, "max_retries": 2, **limit}))
    assert (log.status, len(server.requests)) == ("error", calls)


@pytest.mark.parametrize("limit", ["time_limit", "working_limit"])
def test_a_time_limit_counts_the_calls_of_earlier_attempts(server, limit):
    server.script = lambda request: failure(500, "down") if len(server.requests) == 3 else answer(request)
    log = run(limit=1, options={limit: 600})
    (journal,) = RUN.glob("journals/*/*")
    journal.write_text(re.sub(r'"seconds":[\d.]+', '"seconds":200', journal.read_text()))
    assert "earlier calls took 600.0 s" in retry(log).samples[0].error.message
    assert len(server.requests) == 3


def test_a_reply_from_inspects_cache_is_free(server, priced):
    server.script = billed
    run(limit=1, out="first", options={"cache": True})
    calls = len(server.requests)
    assert run(limit=1, options={"cache": True}).status == "success"
    assert (len(server.requests), spent_in(RUN).tokens, spent_in(RUN).dollars) == (calls, 0, 0)


def test_an_invalidated_game_is_played_again_and_its_paid_replies_are_kept(server, read_csv):
    from inspect_ai.log import ProvenanceData, invalidate_samples, read_eval_log

    log = read_eval_log(run(limit=2).location)
    paid = {path.read_bytes() for path in Path("run").rglob("*.jsonl")}
    log = invalidate_samples(log, [log.samples[0].uuid], ProvenanceData(author="test"))
    before, old = len(server.requests), [score_of(sample).value["success_rate"] for sample in log.samples]
    server.script = lambda request: answer(request, '{"actions": []}')
    for _ in range(2):  # The second retry of the same log pays for nothing.
        new = [score_of(sample).value for sample in retry(log.model_copy(deep=True)).samples]
        assert (old, [figures["success_rate"] for figures in new]) == ([1, 1], [0, 1])
        assert len(server.requests) == spent_in(RUN).calls == before + new[0]["calls"]
    assert [float(game["success_rate"]) for game in read_csv("run/games.csv")] == [0, 1]
    assert paid <= {path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}


def test_a_log_is_scored_again_with_or_without_errors(server):
    from inspect_ai._eval.score import resolve_scorers  # How `inspect score` finds the scorer of a log.

    server.script = lambda request: failure(400, "no") if len(server.requests) == 1 else answer(request)
    log = inspect_ai.log.read_eval_log(run(limit=2).location)
    again = inspect_ai.score(log, resolve_scorers(log), action="overwrite", display="none")
    assert metrics_of(again) == metrics_of(log) != {}


@pytest.mark.parametrize(
    ("status", "message", "reason"),
    [(401, f"Incorrect API key: {KEY}", "API key: [key]"), (429, "insufficient_quota", "out of credit")],
)
def test_a_bad_key_or_an_empty_account_stops_the_eval_at_the_first_call(server, priced, status, message, reason):
    server.script = lambda request: failure(status, message)
    log = run(limit=2, options={"max_retries": 2, "retry_on_error": 1})
    assert (log.status, len(server.requests)) == ("error", 1)
    assert all(reason in sample.error.message for sample in log.samples)
    assert KEY not in inspect_ai.log.read_eval_log(log.location).model_dump_json()
    server.script = answer
    assert retry(log).status == "success"


@pytest.mark.parametrize(
    ("model", "name"), [("openai/m", "OPENAI"), ("openai-api/openai/m", "OPENAI"), (MODEL, "LOCAL")]
)
def test_a_key_goes_only_to_the_server_that_it_was_set_for(server, serve, monkeypatch, model, name):
    monkeypatch.setenv(f"{name}_API_KEY", KEY)
    monkeypatch.setenv("LOCAL_BASE_URL", serve().url)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    options = {"model_base_url": server.url, "model_args": {"responses_api": False}}
    log = run(model, options, limit=1)
    assert not server.requests
    assert f"set {name}_BASE_URL" in log.error.message
    monkeypatch.setenv(f"{name}_BASE_URL", server.url)
    assert (run(model, options, limit=1).status, server.requests[0].key) == ("success", KEY)


def test_inspects_variable_for_a_base_url_takes_no_key_there(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("INSPECT_EVAL_MODEL_BASE_URL", server.url)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    log = run(limit=1, options={"model_roles": {"seat0": "openai/m"}})
    assert ("set OPENAI_BASE_URL" in log.error.message, server.requests) == (True, [])


@pytest.mark.parametrize(("model", "default"), [(MODEL, False), (MODEL, True), ("vllm/m", False)])
def test_openais_variables_go_only_to_the_default_server(server, serve, monkeypatch, model, default):
    variables = {"ORG_ID": "hush-org", "PROJECT_ID": "hush-project", "CUSTOM_HEADERS": "X-A: hush\nAuthorization: hush"}
    for name, value in (variables | {"BASE_URL": server.url if default else serve().url}).items():
        monkeypatch.setenv(f"OPENAI_{name}", value)
    monkeypatch.setenv("VLLM_API_KEY", KEY)
    assert run(model, {"model_base_url": server.url}, limit=1).status == "success"
    assert {str(request.headers.values()).count("hush") for request in server.requests} == {4 if default else 0}
    assert default or {request.key for request in server.requests} == {KEY}


def test_every_generation_setting_is_recorded_and_a_retry_keeps_them(server):
    sent = {"seed": 7, "top_k": 20, "effort": "low", "reasoning_tokens": 99, "stop_seqs": ["END"], "verbosity": "low"}
    sent |= {"frequency_penalty": 0.5, "extra_body": {"min_p": 0.1}, "logit_bias": {"42": 1.0}}
    server.script = lambda request: failure(500, "down") if len(server.requests) == 2 else answer(request)
    secret = {"extra_headers": {"X-Team": "hush"}, "extra_body": {"min_p": 0.1, "api_key": "hush"}}
    log = run(limit=1, options=sent | secret | {"timeout": 60})
    (models,) = json.loads(Path("run/run.json").read_text())["models"].values()
    assert models["0"] == {"model": MODEL} | VERSION | sent
    assert retry(log).status == "success"


@pytest.mark.filterwarnings("default:this run began with version 1")
@pytest.mark.parametrize("left_out", [{"prompt_version"}, {"prompt_version", "top_k"}], ids=["0.2", "0.1"])
def test_a_retry_finishes_a_folder_of_an_earlier_release(server, left_out):
    server.script = lambda request: failure(500, "down") if len(server.requests) == 2 else answer(request)
    log, manifest = run(limit=1, prompt_version=1, options={"top_k": 20}), Path("run/run.json")
    stored = json.loads(
        manifest.read_text(), object_hook=lambda held: {name: held[name] for name in held if name not in left_out}
    )
    manifest.write_text(json.dumps(stored | {"policy_code": {f"inspect:{MODEL}": "of another release"}}))
    for arguments in (log.eval.task_args, log.eval.task_args_passed):
        del arguments["prompt_version"]
    assert retry(log).status == "success"
    assert (set(only_trace().prompt_versions.values()), len(server.requests)) == (
        {"1"},
        1 + len(only_trace().exchanges),
    )


def test_evals_never_share_a_folder(server, read_csv):
    from calbench_eval.inspect_task.task import game

    def files():
        return {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}

    assert sorted(log.status for log in run([MODEL, OTHER], limit=1)) == ["error", "success"]
    before, calls = files(), len(server.requests)
    assert "holds another run" in run(limit=1).error.message
    assert (files(), len(server.requests)) == (before, calls)

    one_task_object = game(tasks="tasks.jsonl", limit=1, out="each/{model}")
    inspect_ai.eval(one_task_object, model=[MODEL, OTHER], display="none")
    for model in (MODEL, OTHER):
        folder = f"each/{model.replace('/', '-')}"
        assert {row["model"] for row in read_csv(f"{folder}/agents.csv")} == {model}
        assert {each.reply.model for each in only_trace(folder).exchanges} == {model.rpartition("/")[2]}


@pytest.mark.slow
def test_report_and_export_read_the_folders(server, scenarios, calbench, read_csv):
    for folder in ("first", "second"):
        run(out=folder)
    evaluate("llm:m", scenarios, out="ours", llm={"base_url": server.url})
    assert calbench("report", "first", "second", "ours", "--out", "report").status == 0
    page = Path("report/report.html").read_text()
    assert all(team in page for team in (f"inspect:{MODEL} (first)", f"inspect:{MODEL} (second)", "llm:m"))
    exported = []
    for folder in ("first", "ours"):
        assert calbench("export", folder, "--out", f"{folder}.jsonl").status == 0
        exported.append([json.loads(line)["messages"] for line in Path(f"{folder}.jsonl").read_text().splitlines()])
    assert exported[0] == exported[1] != []


def start_command(line):
    """Starts the installed command, which must find the task by its entry point."""
    Path("guard").mkdir(exist_ok=True)
    # A shell's background job would ignore Ctrl-C.
    interruptible = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    Path("guard/sitecustomize.py").write_text(f"{LOOPBACK_ONLY}\n{interruptible}")
    path = os.pathsep.join(filter(None, [str(Path("guard").absolute()), os.environ.get("PYTHONPATH")]))
    program, *args = shlex.split(line.replace("PROVIDER/MODEL", MODEL).replace("PROVIDER/OTHER", OTHER))
    command = [Path(sys.executable).with_name(program), *args, "--display", "plain"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, env=os.environ | {"PYTHONPATH": path}, **pipes)


def output_of(process):
    with process:
        try:
            output, _ = process.communicate(timeout=120)
        finally:
            process.kill()
    assert not Path("reached.txt").exists()
    return output


def inspect_command(line):
    return output_of(start_command(line))


@pytest.mark.slow
def test_ctrl_c_leaves_no_score_and_frees_the_folder(server, read_csv):
    released = threading.Event()

    def interrupt(request):
        if len(server.requests) != 2:
            return answer(request)
        process.send_signal(signal.SIGINT)
        released.wait(120)
        return None

    server.script = interrupt
    process = start_command(f"inspect eval calbench/game --model {MODEL} -T tasks=tasks.jsonl -T limit=1 -T out=run")
    try:
        output = output_of(process)
    finally:
        released.set()
    (path,) = Path("logs").glob("*.eval")
    log = inspect_ai.log.read_eval_log(path)
    assert log.status == "cancelled", output
    assert not any(sample.scores for sample in log.samples)
    assert only_trace().stored.status == "errored"
    assert inspect_ai.eval_retry(log, display="none")[0].status == "success"
    assert [row["status"] for row in read_csv("run/games.csv")] == ["ok"]


def test_nothing_else_needs_inspect():
    code = "import sys, calbench_eval.cli; sys.exit('inspect_ai' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.slow
def test_the_guides_commands(server, read_csv):
    plain, with_roles, retrying, scoring = re.findall(r"^inspect .*", GUIDE.read_text(), re.MULTILINE)
    server.script = lambda request: failure(400, "no") if request is server.requests[0] else answer(request)
    output = inspect_command(plain)
    assert sorted(row["status"] for row in read_csv("runs/inspected/games.csv")) == ["errored", "ok"], output

    (log,) = Path("logs").glob("*.eval")
    output = inspect_command(retrying.replace("LOG", str(log)))
    llm = {"base_url": server.url, "prompt_version": 2}
    evaluate("llm:m", load_suite(), out="ours", llm=llm, sample=2)
    assert compared(read_csv("runs/inspected/games.csv")) == compared(read_csv("ours/games.csv")), output
    assert "varied/excess_cost" in output
    assert "varied/excess_cost" in inspect_command(scoring.replace("LOG", str(max(Path("logs").glob("*.eval")))))

    output = inspect_command(with_roles)
    (agents,) = Path("runs/inspect").glob("*/agents.csv")
    assert [row["model"] for row in read_csv(agents)] == [MODEL, OTHER, "", "", ""] * 2, output
