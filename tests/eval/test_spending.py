"""What a run says of its tokens, dollars and models, against a scripted server on the loopback address."""

import json
import shutil
from pathlib import Path

import pytest

from helpers import FIXTURES, finds_nothing, reply, task
from mock_model import Response, completion, failure, play_imap, tool_call
from model_runs import skip_plots

PRICES = ("--llm", "input_price=2", "--llm", "cached_price=1", "--llm", "output_price=10")
CALL = (600 * 2 + 400 * 1 + 100 * 10) / 10**6
NEW_COLUMNS = ("reasoning_tokens", "cached_tokens", "dollars")
CHATTY = reply({"type": "participant_groupchat", "content": "Slot 1 is free."})

pytestmark = [pytest.mark.filterwarnings("default::UserWarning"), pytest.mark.usefixtures("no_exposure")]


@pytest.fixture
def run(calbench, monkeypatch):
    """Plays up to three games, of two seats and eight calls each."""
    skip_plots(monkeypatch)
    tasks = (task([". 5 .", "3 . ."], [0, 1], task_id=f"t{number}") for number in range(3))
    Path("tasks.jsonl").write_text("\n".join(map(json.dumps, tasks)))
    flags = ("--team", "llm:m", "--tasks", "tasks.jsonl", "--out", "run", "--llm", "backoff=0", "--concurrency", 1)
    return lambda server, *more: calbench("eval", *flags, "--base-url", server.url, *more)


def is_check(request):
    return request.chat[0]["content"] == "This is a test."


def metered(request, text=None, finish="stop", served=None, **usage):
    """Each call costs `CALL` at `PRICES`."""
    response = completion(request, play_imap(request.chat) if text is None else text, finish)
    counts = {"prompt_tokens": 1000, "completion_tokens": 30, "total_tokens": 1100}
    response.body["usage"] = counts | {"prompt_tokens_details": {"cached_tokens": 400}} | usage
    response.body["model"] = served or request.body["model"]
    return response


def judged(request):
    if request.body["model"] == "j":
        return metered(request, finds_nothing(request))
    if '"changes"' in request.chat[-1]["content"]:
        return metered(request, '{"changes": []}')
    return metered(request, CHATTY if "# Round" in request.chat[-1]["content"] else reply())


def judge_file(server):
    prices = "input_price = 2.0\ncached_price = 1.0\noutput_price = 10.0"
    Path("j.toml").write_text(f'model = "j"\nbase_url = "{server.url}"\n{prices}')
    return "--reader", "llm:j.toml"


def spent(result):
    return json.loads(result.out)["spent"]


def test_seats_games_teams_and_the_run_each_have_their_tokens_and_dollars(run, serve, read_csv, calbench):
    server = serve(metered)
    result = json.loads(run(server, *PRICES, "--team", "imap", "--json").out)
    for name, calls in (("games", 8), ("agents", 4)):
        rows = read_csv(f"run/{name}.csv")
        assert [float(rows[0][column]) for column in NEW_COLUMNS] == pytest.approx(
            [70 * calls, 400 * calls, CALL * calls]
        )
        assert [rows[-1][column] for column in NEW_COLUMNS] == ["", "", ""]
    model, imap = result["summaries"]
    assert (model["figures"]["dollars"]["mean"], model["total_dollars"]) == pytest.approx((8 * CALL, 24 * CALL))
    assert (imap["figures"]["dollars"], imap["total_dollars"]) == (None, None)
    assert [result["spent"][name] for name in NEW_COLUMNS] == pytest.approx([70 * 25, 400 * 25, CALL * 25])
    shown = run(server, *PRICES, "--team", "imap", "--report").out
    for text in (shown, Path("run/report.html").read_text()):
        assert all(part in text for part in ("$0.0208", "$0.0624", "Cost: $0.0650.", "(1,750 of reasoning)"))


def test_a_runs_cost_has_its_checks_judge_reflection_and_billed_failures(run, serve):
    server = serve(lambda request: metered(request, "x", "error") if len(server.requests) == 4 else judged(request))
    result = json.loads(run(server, *PRICES, *judge_file(server), "--reflect", "--json").out)
    assert (result["summaries"][0]["reflected"], result["spent"]["failed_calls"]) == (3, 1)
    assert result["spent"]["dollars"] == pytest.approx(CALL * len(server.requests))
    assert result["spent"]["served_models"]["j"] == {"j": 1 + 3 * 2}


def test_an_unknown_cost_is_empty_and_a_part_never_passes_for_the_total(run, serve, read_csv):
    server = serve(lambda request: metered(request, **({} if len(server.requests) == 2 else {"cost": 0.5})))
    result = json.loads(run(server, "--json").out)
    assert [game["dollars"] for game in read_csv("run/games.csv")] == ["", "4.0", "4.0"]
    assert (result["summaries"][0]["figures"]["dollars"], result["summaries"][0]["total_dollars"]) == (None, None)
    assert (result["spent"]["dollars"], result["spent"]["known_dollars"]) == (None, 12)
    assert "Cost: at least $12.00; 1 call(s) have no price." in run(server).out


@pytest.mark.parametrize(("fault", "lost"), [(None, 1), (failure(200, "died"), 1), (failure(503, "down"), 0)])
def test_a_call_that_may_have_been_billed_unseen_leaves_the_total_open(run, serve, fault, lost):
    server = serve(lambda request: fault if len(server.requests) == 3 else metered(request))
    totals = spent(run(server, *PRICES, "--json"))
    assert (totals["lost_calls"], totals["dollars"] is None, totals["lost_dollars"] > 0) == (lost, lost, lost)
    assert totals["known_dollars"] == pytest.approx(25 * CALL)


def test_a_dollar_budget_stops_calls_holds_across_reruns_and_can_be_raised(run, serve, read_csv):
    server = serve(metered)
    for _ in range(2):
        assert "raise --dollar-budget" in run(server, *PRICES, "--dollar-budget", 11.5 * CALL).err
        assert len(server.requests) == 12
    assert [game["status"] for game in read_csv("run/games.csv")] == ["ok", "errored", "errored"]
    assert spent(run(server, *PRICES, "--dollar-budget", 1, "--json"))["calls"] == len(server.requests) == 25


@pytest.mark.parametrize("fault", [lambda request: metered(request, "x", "error"), lambda _: None])
def test_retries_that_are_or_may_be_billed_keep_to_the_budget(run, serve, fault):
    server = serve(lambda request: metered(request) if is_check(request) else fault(request))
    totals = spent(run(server, *PRICES, "--dollar-budget", 1.1 * CALL, "--json"))
    assert (len(server.requests), totals["failed_calls"]) == (2, 1)


def test_the_retries_of_the_check_keep_to_the_budget(run, serve):
    server = serve(lambda request: metered(request, "x", "error"))
    assert ("raise --token-budget" in run(server, "--token-budget", 2000).err, len(server.requests)) == (True, 2)


def test_a_dollar_budget_needs_a_price_for_every_model(run, serve):
    server = serve(metered)
    for flags, name in (((), "m"), ((*PRICES, "--reader", "llm:j"), "j")):
        result = run(server, *flags, "--dollar-budget", 5)
        assert (result.status, f"--dollar-budget: {name} has no known price" in result.err) == (2, True)
    assert (server.requests, Path("run").exists()) == ([], False)


@pytest.mark.parametrize("budget", ["0", "-1", "nan", "inf"])
def test_a_dollar_budget_is_a_positive_amount(run, serve, budget):
    assert run(serve(metered), *PRICES, "--dollar-budget", budget).err.startswith("error: --dollar-budget: ")


def test_a_cost_that_turns_out_unknown_stops_a_run_with_a_dollar_budget(run, serve):
    server = serve(lambda request: metered(request, **({"prompt_tokens": None} if len(server.requests) > 3 else {})))
    result = run(server, *PRICES, "--dollar-budget", 5)
    assert (result.status, "--dollar-budget cannot be kept" in result.err, len(server.requests)) == (2, True, 4)


def test_a_reports_judge_keeps_to_the_dollar_budget_and_may_move(run, serve, calbench):
    run(server := serve(judged), *PRICES)
    played = len(server.requests)
    unpriced = calbench("report", "run", "--reader", "llm:j", "--base-url", server.url, "--dollar-budget", 5)
    assert "j has no known price" in unpriced.err
    calbench("report", "run", *judge_file(server), "--concurrency", 1, "--dollar-budget", (played + 1.5) * CALL)
    assert len(server.requests) == played + 2
    calbench("report", "run", *judge_file(moved := serve(judged)), "--moved-from", server.url)
    assert len(moved.requests) == 6 - 2


def test_calls_from_before_there_were_prices_stay_unpriced_and_outside_the_budget(run, serve, read_csv):
    run(server := serve(metered), "--limit", 1)
    result = run(server, *PRICES, "--dollar-budget", 7.5 * CALL)
    assert ("9 earlier call(s) have no price" in result.err, len(server.requests)) == (True, 9 + 8)
    assert [bool(game["dollars"]) for game in read_csv("run/games.csv")] == [False, True, False]


def test_a_released_run_opens_with_the_new_columns_empty(calbench, read_csv):
    shutil.copytree(FIXTURES / "format-1", ".", dirs_exist_ok=True)
    flags = ("--tasks", "tasks.jsonl", "--max-sweeps", 1, "--nosy", 0, "--out", "model-run", "--json")
    totals = spent(calbench("eval", "--team", "imap,mute.py:make,imap,imap", *flags))
    assert [read_csv("model-run/games.csv")[0][name] for name in NEW_COLUMNS] == ["", "", ""]
    assert [totals[name] for name in NEW_COLUMNS] == [None, None, None]
    assert totals["served_models"] == {"mute": {"": totals["calls"]}}


def test_a_dry_run_prices_its_estimate(run, serve):
    server = serve()
    assert "cost unknown" in run(server, "--dry-run").out
    assert json.loads(run(server, "--dry-run", "--json").out)[0]["forecasts"][0]["dollars"] is None
    brief = json.loads(run(server, *PRICES, "--repeats", 2, "--dry-run", "--json").out)[0]["forecasts"][0]
    dollars = (2 * brief["prompt_tokens"] + 10 * brief["completion_tokens"]) / 10**6
    cheaper = dollars - brief["cached_tokens"] / 10**6
    assert (brief["dollars"], brief["dollars_with_cache"]) == pytest.approx((dollars, cheaper), rel=0.002)
    assert (brief["cached_tokens"] > brief["prompt_tokens"] / 2, server.requests) == (True, [])


@pytest.mark.parametrize("resumed", [False, True])
def test_a_change_of_the_served_model_is_warned_of_and_listed(run, serve, calbench, resumed):
    server = serve(lambda request: metered(request, served="m-may" if len(server.requests) <= 9 else "m-june"))
    if resumed:
        assert "more than one" not in run(server, "--limit", 1).err
    result = run(server)
    assert result.err.count("m was served by more than one model (m-june, m-may)") == 1
    assert "m was served by m-june (16 calls), m-may (9 calls)." in result.out
    assert "more than one model" in calbench("report", "run").err


def test_a_moved_server_is_named_and_a_flag_accepts_it_for_the_judge_too(run, serve):
    old, new, judge = serve(judged), serve(judged), ("--reader", "llm:j")
    run(old, *judge, "--limit", 2)
    refused = run(new, *judge)
    assert refused.status == 2
    assert f'base_url was "{old.url}" and is now "{new.url}"' in refused.err
    assert f"--moved-from {old.url}" in refused.err
    other = run(new, *judge, "--moved-from", old.url, "--temperature", 1).err
    assert ("temperature was not set and is now 1.0" in other, "base_url" in other) == (True, False)
    assert "Played 1 games and found 2" in run(new, *judge, "--moved-from", f"{old.url}/").out
    assert [request.body["model"] for request in new.requests].count("j") == 2


def test_a_refusal_to_resume_shows_no_value_that_may_be_secret(run, serve):
    def flags(word):
        return "--llm", f'headers={{"X-Team": "{word}"}}', "--llm", f'extra_body={{"a": {{"cache_key": "{word}"}}}}'

    run(server := serve(), "--limit", 1, *flags("hush1"))
    problem = run(server, *flags("hush2")).err
    assert ("X-Team differs" in problem, "cache_key differs" in problem, "hush" in problem) == (True, True, False)


@pytest.mark.parametrize(
    ("answer", "setting", "warning"),
    [
        (lambda request: completion(request, "Sure, why not."), "tools=false", None),
        (lambda request: tool_call(request, reply()), "tools=true", None),
        (lambda request: completion(request, None), "tools=false", "no text and no tool call"),
        (lambda request: completion(request, None, reasoning_content="OK"), "tools=false", "reasoning only"),
        (lambda request: completion(request, "<think>OK"), "tools=false", "reasoning only"),
        (lambda request: completion(request, "Well,", "length"), "tools=false", "ran out of tokens"),
        (lambda request: completion(request, "OK"), "tools=true", "ignores tools"),
    ],
)
def test_the_check_is_one_call_and_says_why_a_reply_would_not_reach_the_game(run, serve, answer, setting, warning):
    server = serve(lambda request: answer(request) if is_check(request) else play_imap(request.chat))
    result = run(server, "--limit", 1, "--llm", setting)
    assert (result.status, sum(map(is_check, server.requests))) == (0, 1)
    assert warning in result.err if warning else result.err == ""


@pytest.mark.parametrize("text", ["I pass.", reply({"type": "wave"})])
def test_unreadable_first_replies_are_warned_of_before_the_next_call(run, serve, monkeypatch, text):
    server, said = serve(lambda _: text), []
    monkeypatch.setattr("calbench_eval.cli.console.say", lambda line: said.append((len(server.requests), line)))
    run(server)
    ((calls, line),) = said
    assert (calls, "18 of its first 18 replies could not be read" in line, text in line) == (1 + 18, True, True)


def test_a_judge_shares_the_query_and_headers_and_refuses_tools(run, serve):
    server = serve(judged)
    Path("j.toml").write_text('model = "j"\ntools = true')
    assert "tools: is for players" in run(server, "--reader", "llm:j.toml").err
    run(server, "--reader", "llm:j", "--llm", 'query={"v": "1"}', "--llm", 'headers={"X-Title": "t"}')
    asked = [request for request in server.requests if request.body["model"] == "j"]
    assert {(request.path[-4:], request.headers["x-title"]) for request in asked} == {("?v=1", "t")}


def test_reflection_is_not_forced_into_the_games_tool(run, serve):
    run(server := serve(judged), "--limit", 1, "--llm", "tools=true", "--reflect")
    offered = {('"changes"' in request.chat[-1]["content"], "tools" in request.body) for request in server.requests}
    assert offered == {(False, True), (True, False)}


def test_a_call_is_lost_whatever_its_failure_says(run, serve):
    refusal = Response({"choices": [{"message": {"refusal": "HTTP 403 ConnectError"}, "finish_reason": "stop"}]})
    server = serve(lambda request: metered(request) if is_check(request) else refusal)
    totals = spent(run(server, *PRICES, "--limit", 1, "--json"))
    assert (totals["lost_calls"], totals["dollars"]) == (1, None)


def test_a_teams_tokens_are_empty_if_any_game_lacks_them(run, serve, read_csv):
    silent = dict.fromkeys(["prompt_tokens", "completion_tokens", "total_tokens"])
    server = serve(lambda request: metered(request, **(silent if len(server.requests) == 2 else {})))
    figures = json.loads(run(server, "--json").out)["summaries"][0]["figures"]
    assert [game["prompt_tokens"] for game in read_csv("run/games.csv")] == ["", "8000", "8000"]
    assert (figures["prompt_tokens"], figures["completion_tokens"], figures["calls"]["mean"]) == (None, None, 8)
    assert run(server, "--report").status == 0


def test_a_dry_run_prices_the_judge(run, serve):
    (preview,) = json.loads(run(server := serve(), *judge_file(server), "--dry-run", "--json").out)
    assert all(forecast["judge_dollars"] > 0 for forecast in preview["forecasts"])


@pytest.mark.parametrize("address", ["flag", "variable"])
def test_a_judge_on_another_server_gets_none_of_the_runs_secrets(run, serve, calbench, monkeypatch, address):
    server, other = serve(judged), serve(judged)
    for variable in ("OPENAI_API_KEY", "TOKEN"):
        monkeypatch.setenv(variable, "hush")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    settings = (
        'query={"v": "hush"}',
        'headers={"X-A": "hush"}',
        'query_env={"k": "TOKEN"}',
        'headers_env={"X-B": "TOKEN"}',
    )
    flags = [*(part for setting in settings for part in ("--llm", setting)), *judge_file(other), "--report"]
    flags += ["--base-url", server.url] * (address == "flag")
    assert calbench("eval", "--team", "llm:m", "--tasks", "tasks.jsonl", "--limit", 1, *flags).status == 0
    assert (server.requests[0].key, server.requests[0].headers["x-b"], len(other.requests)) == ("hush", "hush", 1 + 2)
    assert "hush" not in str([(request.path, dict(request.headers)) for request in other.requests])


def test_a_judge_reads_games_again_only_if_asked_to(run, serve, calbench):
    def report(reader, server, *flags):
        return calbench("report", "run", "--reader", reader, "--base-url", server.url, *flags)

    run(old := serve(judged), "--reader", "llm:j")
    new, table = serve(judged), Path("run/games.csv").read_bytes()
    assert report("llm:j", old).status == report("llm:j", new, "--moved-from", old.url).status == 0
    Path("j.toml").write_text(f'model = "j"\nbase_url = "{new.url}"')
    for refused in (report("llm:j", new), run(old, "--reader", "llm:j.toml")):
        assert (refused.status, "--moved-from" in refused.err, "--reread" in refused.err) == (2, True, True)
    assert ([request for request in new.requests if not is_check(request)], table) == (
        [],
        Path("run/games.csv").read_bytes(),
    )
    new.requests.clear()
    assert (report("llm:j", new, "--reread").status, report("llm:j", new).status, len(new.requests)) == (0, 0, 6)
    assert report("llm:other", serve(finds_nothing)).status == 0


def test_a_seat_on_another_server_gets_none_of_the_runs_headers_or_query(run, serve, monkeypatch):
    server, other = serve(metered), serve(metered)
    monkeypatch.setenv("TOKEN", "hush")
    Path("s.toml").write_text(f'model = "s"\nquery_env = {{k = "TOKEN"}}\n[seats.1]\nbase_url = "{other.url}"')
    assert run(server, "--team", "llm:s.toml", "--limit", 1, "--llm", 'headers_env={"X-B": "TOKEN"}').status == 0
    assert {request.headers["x-b"] for request in server.requests} == {"hush"}
    assert (len(other.requests), "hush" in str([(each.path, dict(each.headers)) for each in other.requests])) == (
        5,
        False,
    )
