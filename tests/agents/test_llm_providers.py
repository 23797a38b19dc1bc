"""Providers' habits, each scripted on a loopback server: odd replies, errors, slow responses and secrets."""

import json
import logging
import threading
import time
import traceback
from itertools import chain, pairwise, repeat

import pytest

from calbench_agents import Llm
from calbench_agents.llm.errors import CallError, FatalCallError
from calbench_agents.llm.policy import Model
from calbench_env import InputError, load_suite
from calbench_env.text.replies import BadReplyError, unwrap
from calbench_eval import play
from mock_model import Response, completion, failure, play_imap, tool_call

pytestmark = pytest.mark.filterwarnings("ignore:m. .*trying again in")

KEY, TOKEN = "sk-test/Zq81-not-a-real-key", "Wv72+not/a=real-token"
CHAT = [{"role": "user", "content": "say three words"}]
ANSWER, OTHER = ({"actions": [{"type": "schedule", "slot": slot}]} for slot in (6, 2))
USAGE = {"prompt_tokens": 10, "completion_tokens": 5}


@pytest.fixture
def call(serve, monkeypatch):
    """Gives these responses and then "fine". Waits are noted, and not waited."""
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("GATEWAY", TOKEN)

    def ask(*responses, **settings):
        script = chain(responses, repeat("fine"))
        server.script = lambda request: given(request) if callable(given := next(script)) else given
        model = Model({"model": "m", "base_url": server.url, "backoff": 0} | settings)
        return model.complete(CHAT, 7, lambda _, seconds: ask.waits.append(seconds))

    server = serve()
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    ask.requests, ask.waits = server.requests, []
    return ask


def said(ending="stop", usage=USAGE, **message):
    return Response({"choices": [{"message": {"content": None} | message, "finish_reason": ending}], "usage": usage})


def calls(*arguments):
    return [{"type": "function", "function": {"name": "reply", "arguments": one}} for one in arguments]


@pytest.mark.parametrize(
    "empty",
    [
        said(content="", usage={"prompt_tokens": 10, "completion_tokens": 0}),
        said(content=" ", ending="length", usage={"prompt_tokens": 10, "total_tokens": 10}),
        said(usage={"completion_tokens": 0}),
        said("tool_calls", tool_calls=[], reasoning="I will call the tool."),
    ],
    ids=range(4),
)
def test_a_reply_that_the_model_did_not_write_is_a_failed_call(call, empty):
    assert call(empty).text == "fine"
    with pytest.raises(CallError, match="no reply in 2 attempt"):
        call(empty, empty, attempts=2)


def test_an_empty_reply_that_the_model_wrote_is_its_own(call):
    thought = {"prompt_tokens": 10, "completion_tokens": 0, "total_tokens": 910}
    assert call(said("length", thought)).cut_off
    assert call(said("tool_calls", tool_calls=calls(""))).text == ""


@pytest.mark.parametrize(
    "refusal",
    [
        said("refusal", content="I cannot"),
        said(refusal="I cannot help."),
        said(content=[{"type": "refusal", "refusal": "No."}]),
        said("PROHIBITED_CONTENT", content="half"),
        Response({"choices": [{"message": {"content": "a"}, "native_finish_reason": "refusal"}], "usage": USAGE}),
        Response({"error": {"code": "content_filter", "message": "filtered"}, "usage": USAGE}, 400),
    ],
    ids=range(6),
)
def test_a_refusal_is_a_content_filter_and_is_billed(call, refusal):
    with pytest.raises(CallError) as raised:
        call(refusal)
    billed = raised.value.billed
    assert (raised.type.__name__, len(call.requests), billed.text, billed.prompt_tokens) == (
        "RefusalError",
        1,
        None,
        10,
    )


@pytest.mark.parametrize(
    "message",
    [
        {"tool_calls": calls(json.dumps(ANSWER)), "refusal": ""},
        {"tool_calls": calls(ANSWER)},
        {"function_call": {"name": "reply", "arguments": json.dumps(ANSWER)}},
        {"tool_calls": calls(ANSWER, ANSWER)},
        {"tool_calls": calls(ANSWER), "content": "I will book it."},
        {"tool_calls": calls(ANSWER), "content": f"<think>or {json.dumps(OTHER)}"},
    ],
    ids=range(6),
)
def test_a_tool_call_is_the_reply(call, message):
    reply = call(said("tool_calls", **message))
    assert (reply.text, reply.reasoning) == (json.dumps(ANSWER), message.get("content"))


@pytest.mark.parametrize(
    "message", [{"tool_calls": calls(ANSWER, OTHER)}, {"tool_calls": calls(ANSWER), "content": json.dumps(OTHER)}]
)
def test_of_two_answers_neither_is_guessed(call, message):
    with pytest.raises(BadReplyError, match="2 different answers"):
        unwrap(call(said("tool_calls", **message)).text)


@pytest.mark.parametrize("settings", [{}, {"tools": True}], ids=["unasked", "offered"])
def test_a_game_by_tool_calls_is_the_game_by_text(serve, settings):
    server, task = serve(lambda request: tool_call(request, play_imap(request.chat))), load_suite("varied")[0]
    seats = [Llm("m", base_url=server.url, **settings), *["imap"] * 4]
    assert play(task, seats).metrics() == play(task, "imap").metrics()
    assert {exchange.flaws for exchange in seats[0].exchanges} == {()}
    for before, after in pairwise(server.requests):
        assert after.chat[:-2] == before.chat
        assert [(*message, message["role"]) for message in after.chat[-2:]] == [
            ("role", "content", role) for role in ("assistant", "user")
        ]
    body = server.requests[-1].body
    offered = [(tool["function"]["name"], tool["function"]["parameters"]["required"]) for tool in body.get("tools", [])]
    assert offered == [("reply", ["thinking", "actions"])] * len(settings)
    assert body.get("tool_choice") == ({"type": "function", "function": {"name": "reply"}} if settings else None)


@pytest.mark.parametrize(
    ("start", "piece"),
    [
        (b"HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\n", b" "),
        (b"HTTP/1.1 500 Oops\r\nTransfer-Encoding: chunked\r\n\r\n", b"1\r\n \r\n"),
        (b"HTTP/1.1 200 OK\r\nX-Slow: ", b"a"),
    ],
    ids=["body", "error", "headers"],
)
def test_the_timeout_bounds_a_response_that_trickles_and_leaves_nothing_behind(call, start, piece):
    closed = threading.Event()

    def trickle(_):
        try:
            yield start
            for _ in range(150):
                time.sleep(0.02)
                yield piece
        except GeneratorExit:  # The server's write failed, so the client has closed the connection.
            closed.set()

    def ours():
        return {thread for thread in threading.enumerate() if "process_request" not in thread.name}

    call()
    before = ours()
    with pytest.raises(CallError, match=r"timeout of 0\.3 s"):
        call(trickle, timeout=0.3, attempts=1)
    assert (closed.wait(10), ours() - before, call().text) == (True, set(), "fine")


def test_a_response_that_floods_is_cut_short(call):
    with pytest.raises(CallError, match="longer than 64 MB"):
        call(chain([b"HTTP/1.1 200 OK\r\n\r\n"], repeat(b" " * 2**20, 80)), attempts=1)


def quota(name):
    details = [{"violations": [{"quotaId": name}]}, {"retryDelay": "34s"}]
    return Response([{"error": {"message": "Check your plan and billing details.", "details": details}}], 429)


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        (failure(400, "You have reached your specified API usage limits."), FatalCallError, "spending limit"),
        (failure(400, "Sorry", code="billing_hard_limit_reached"), FatalCallError, "spending limit"),
        (failure(429, "Your team has reached its monthly spending limit"), FatalCallError, "spending limit"),
        (failure(429, "Request too large for m on tokens per min (TPM): Limit 9"), CallError, "no wait would help"),
        (failure(413, "Request too large for m on tokens per minute"), CallError, "no wait would help"),
        (quota("GenerateRequestsPerDayPerProjectPerModel"), FatalCallError, "quota for the day"),
        (failure(429, "Rate limit exceeded: free-models-per-day"), FatalCallError, "quota for the day"),
        (failure(429, "daily limit", {"Retry-After": "86400"}), FatalCallError, "quota for the day"),
    ],
    ids=range(8),
)
def test_a_limit_that_no_retry_can_pass_is_named(call, fault, kind, words):
    with pytest.raises(kind, match=words) as raised:
        call(fault)
    assert (raised.type, len(call.requests)) == (kind, 1)


@pytest.mark.parametrize(
    ("fault", "seconds"),
    [
        (quota("GenerateRequestsPerMinutePerProjectPerModel"), 34),
        (failure(429, "Provider returned error", metadata={"raw": '{"retryDelay": "7.5s"}'}), 7.5),
        (failure(429, "Please try again in 1m26.5s."), 86.5),
        (failure(429, "3 requests per min. Try again in 250ms, or pay for 1000 per day."), 0.25),
        (failure(503, "Please retry after 20 seconds."), 20),
        (failure(429, "Limit on tokens per day", {"Retry-After": "420"}), 420),
    ],
    ids=range(6),
)
def test_a_delay_that_the_error_names_is_waited(call, fault, seconds):
    assert (call(fault).text, call.waits) == ("fine", [seconds])


def test_the_sdks_variables_reach_no_other_server(call, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := f"{KEY}-own")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer stray\nX-Mine: stray")
    for name in ("ORG_ID", "PROJECT_ID", "ADMIN_KEY", "WEBHOOK_SECRET", "AD_TOKEN", "API_VERSION"):
        monkeypatch.setenv(f"OPENAI_{name}", "stray")
    call(lambda request: Response(completion(request, "a").body, headers={"Set-Cookie": "a=stray"}))
    call()
    assert [(request.key, "stray" in str(request)) for request in call.requests] == [(key, False)] * 2


def test_the_account_variables_still_go_to_the_default_server(serve, monkeypatch):
    monkeypatch.setattr("calbench_agents.llm.settings.OPENAI_URL", (server := serve()).url)
    monkeypatch.setenv("OPENAI_ORG_ID", "mine")
    Model({"model": "m", "base_url": server.url}).complete(CHAT)
    assert server.requests[0].headers["openai-organization"] == "mine"
    server.script = lambda _: Response(b"", 307, {"Location": f"{other.url}/chat/completions"})
    other = serve()
    with pytest.raises(FatalCallError, match="redirects to"):
        Model({"model": "m", "base_url": server.url}).complete(CHAT)
    assert other.requests == []


GATEWAY = {
    "query": {"api-version": "2024 1"},
    "headers": {"X-Title": "t"},
    "api_key_header": "Api-Key",
    "headers_env": {"X-Token": "GATEWAY"},
    "query_env": {"code": "GATEWAY"},
}


def test_a_server_gets_its_query_and_headers_and_no_secret_is_kept(call, caplog):
    for logger in (None, "httpx", "httpx2"):  # Inspect raises the HTTP client's level, if its tests ran first.
        caplog.set_level(logging.INFO, logger)
    reply = call(lambda request: f"{request.path} {request.headers}", **GATEWAY)
    (request,) = call.requests
    assert request.path == "/v1/chat/completions?api-version=2024+1&code=Wv72%2Bnot%2Fa%3Dreal-token"
    assert [request.headers.get(name) for name in ("x-title", "api-key", "x-token", "authorization")] == [
        *("t", KEY, TOKEN, None)
    ]
    with pytest.raises(CallError) as raised:
        call(lambda request: failure(400, f"{request.path} {TOKEN} {KEY}"), **GATEWAY)
    model = Model({"model": "m"} | GATEWAY)
    kept = f"{reply} {traceback.format_exception(raised.value)} {model.settings} {caplog.text}"
    assert ("[key]" in reply.text, "chat/completions" in caplog.text) == (True, True)
    assert ("Zq81" in kept, "Wv72" in kept) == (False, False)
    assert model.identity().keys() == {"model", "base_url", "query", "headers", "prompt_version"}


def test_a_redirect_carries_no_secret_to_another_server(call, serve):
    other = serve()
    moved = Response(b"", 307, {"Location": f"{other.url}/chat/completions"})
    for name in ("api_key_header", "headers_env"):
        with pytest.raises(FatalCallError, match=f"redirects to {other.url}"):
            call(moved, **{name: GATEWAY[name]})
    assert other.requests == []
    assert (call(moved).text, other.requests[0].key) == ("OK", "")


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"tools": True, "json_schema": True}, "tools: cannot be used with json_schema"),
        ({"headers": {"api-key": KEY}}, "variable in headers_env"),
        ({"query": {"key": KEY}}, "variable in query_env"),
        ({"headers": f"api-key: {KEY}"}, "should map names to strings"),
        ({"headers_env": {"api-key": KEY}}, "not the secret itself"),
        ({"api_key_header": f"api-key: {KEY}"}, "should name a header"),
        ({"headers": {"X-A": "a\nb"}}, "one line of ASCII"),
        ({"headers_env": {"X-A": "UNSET"}}, "UNSET is not set"),
        ({"headers_env": {"X-A": "BROKEN"}}, "BROKEN holds a line break"),
        ({"input_price": 1}, "output_price: is needed with input_price"),
        ({"input_price": -1, "output_price": 1}, "greater than or equal to 0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_setting_is_named_before_any_call_and_quotes_no_secret(call, monkeypatch, settings, error):
    monkeypatch.setenv("BROKEN", f"{KEY}\nmore")
    with pytest.raises(InputError, match=error) as raised:
        call(**settings)
    assert ("Zq81" in str(raised.value), call.requests) == (False, [])
