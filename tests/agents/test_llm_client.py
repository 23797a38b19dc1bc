"""What goes wrong between a model's server and its client. Every call goes to a server of our own."""

import json
import time
import traceback
from dataclasses import replace
from email.utils import formatdate
from itertools import chain, repeat
from threading import Event

import pytest

from calbench_agents.llm.errors import BadRequestError, CallError, ContextOverflowError, FatalCallError, RefusalError
from calbench_agents.llm.policy import Model
from calbench_agents.llm.settings import ModelSettings, address_of
from mock_model import Response, completion, failure

pytestmark = pytest.mark.filterwarnings("ignore:m. .*trying again in")

KEY = "sk-test/Zq81-not-a-real-key"
CHAT = [{"role": "user", "content": "say three words"}]


@pytest.fixture
def call(serve, monkeypatch):
    """Gives these responses and then "fine". Waits are noted, and not waited."""
    monkeypatch.setenv("OPENAI_API_KEY", KEY)

    def ask(*responses, **settings):
        script = chain(responses, repeat("fine"))
        server.script = lambda request: given(request) if callable(given := next(script)) else given
        ask.model = Model({"model": "m", "base_url": server.url} | settings)
        return ask.model.complete(CHAT, 7, lambda _, seconds: ask.waits.append(seconds))

    server = serve()
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    ask.requests, ask.waits = server.requests, []
    return ask


def test_a_call_sends_only_what_was_set_and_reports_tokens_and_time(call):
    answer = call(lambda request: time.sleep(0.05) or "fine")
    assert (answer.text, answer.prompt_tokens, answer.completion_tokens, answer.model) == ("fine", 3, 1, "m")
    assert answer.seconds >= 0.05
    (request,) = call.requests
    assert (request.path, request.key, request.body) == ("/v1/chat/completions", KEY, {"model": "m", "messages": CHAT})


def test_settings_are_sent_as_given(call):
    sampling = {"temperature": 0, "top_p": 0.5, "max_tokens": 9, "reasoning_effort": "low"}
    call(**sampling, send_seed=True, extra_body={"provider": {"order": ["a"]}}, json_schema=True)
    body = call.requests[0].body
    assert body.pop("response_format")["json_schema"]["schema"]["required"] == ["thinking", "actions"]
    assert body == {"model": "m", "messages": CHAT, "seed": 7, "provider": {"order": ["a"]}} | sampling


@pytest.mark.parametrize(
    "fault",
    [
        failure(429, "slow down"),
        failure(429, "You exceeded your current quota for this minute", code=429),
        failure(429, "too many tokens for the context window of your tier"),
        failure(500, "oops"),
        failure(408, "late"),
        Response(b"<html>Bad gateway</html>", 502),
        failure(200, "upstream died", code=502),
        failure(200, "no code at all"),
        failure(503, "No replica with this context length is available"),
        Response({"choices": None}),
        Response({"choices": [{"message": {}}]}),
        Response({"choices": [{"message": {"content": ""}, "finish_reason": "stop"}], "usage": {"prompt_tokens": 0}}),
        lambda request: completion(request, "", None),
        lambda request: completion(request, "half", "insufficient_system_resource"),
        Response({"choices": [{"error": {"code": 429, "message": "busy"}, "message": {"content": "half"}}]}),
        lambda request: completion(request, "half", "error"),
        Response(b'{"choices": [{"mess'),
        Response(b""),
        Response(b"[" * 100_000),
        None,
    ],
)
def test_a_passing_fault_is_tried_again_and_never_taken_for_a_reply(call, fault):
    assert call(fault, fault).text == "fine"
    assert len(call.requests) == 3
    with pytest.raises(CallError, match="no reply in 2 attempt"):
        call(fault, fault, attempts=2)
    assert len(call.requests) == 5  # So the HTTP client makes no retries of its own.


def test_a_server_that_hangs_is_timed_out(call):
    released = Event()
    assert call(lambda _: released.wait(30) and None, timeout=0.5).text == "fine"
    released.set()
    assert len(call.waits) >= 1


def test_waits_double_up_to_a_minute(call):
    with pytest.warns(UserWarning, match=r"busy; trying again in 6\d s"):
        call(*[failure(503, "busy")] * 9)
    assert call.waits == pytest.approx([0.75, 1.25, 2.25, 4.25, 8.25, 16.25, 32.25, 60.25, 60.25], abs=0.25)


@pytest.mark.parametrize(
    ("header", "value", "seconds"),
    [
        ("Retry-After", "300", 300),
        ("retry-after-ms", "20000", 20),
        ("Retry-After", lambda: formatdate(time.time() + 600, usegmt=True), 600),
        ("Retry-After", "soon", 0),
        ("Retry-After", "nan", 0),
    ],
)
def test_retry_after_is_obeyed_beyond_two_minutes_too(call, header, value, seconds):
    call(lambda _: failure(429, "wait", {header: value() if callable(value) else value}))
    assert call.waits == pytest.approx([seconds], abs=9)


def test_a_wait_of_more_than_an_hour_costs_the_game_at_once(call):
    with pytest.raises(CallError, match="come back later"):
        call(failure(429, "come back later", {"Retry-After": "86400"}))
    assert call.waits == []


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        (failure(401, "who?"), FatalCallError, "key was refused"),
        (failure(200, "no auth", code=401), FatalCallError, "key was refused"),
        (Response([{"error": {"message": "API key not valid."}}], 400), FatalCallError, "key was refused"),
        (failure(403, "not for you"), FatalCallError, "access was refused"),
        (failure(429, "You exceeded your quota", code="insufficient_quota"), FatalCallError, "out of credit"),
        (failure(402, "pay"), FatalCallError, "out of credit"),
        (Response({"error": "model 'm' not found"}, 404), FatalCallError, "model 'm' not found"),
        (failure(400, "too long", code="context_length_exceeded"), ContextOverflowError, "too long"),
        (Response({"message": "This model's maximum context length is 9"}, 400), ContextOverflowError, "is 9"),
        (failure(400, "sorry", type="exceed_context_size_error"), ContextOverflowError, "sorry"),
        (failure(200, "prompt is too long", code=400), ContextOverflowError, "too long"),
        (lambda request: completion(request, "", "model_context_window_exceeded"), ContextOverflowError, "window"),
        (lambda request: completion(request, "", "content_filter: SAFETY"), RefusalError, "content filter"),
        (failure(400, "'temperature' does not support 0"), BadRequestError, "temperature"),
        (failure(403, "Your input was flagged"), RefusalError, "flagged"),
        (Response({"detail": [{"msg": "bad field"}]}, 422), BadRequestError, "bad field"),
        (lambda request: completion(request, None, "content_filter"), RefusalError, "content filter"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_lasting_fault_is_not_tried_again_and_has_its_own_kind(call, fault, kind, words):
    with pytest.raises(kind, match=words) as raised:
        call(fault)
    assert (raised.type, len(call.requests)) == (kind, 1)


def test_a_server_that_was_never_there_stops_the_run_but_one_that_goes_away_is_an_outage(call, dead_url):
    with pytest.raises(FatalCallError, match="cannot be reached"):
        call(base_url=dead_url)
    assert len(call.waits) == 2
    call()
    call.model._endpoint._address = replace(call.model._endpoint._address, url=dead_url)
    with pytest.raises(CallError, match="no reply in 10 attempt"):
        call.model.complete(CHAT, pause=lambda *_: None)


def test_max_tokens_is_renamed_once_for_a_model_that_refuses_it(call):
    call(failure(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."), max_tokens=9)
    call.model.complete(CHAT)
    limits = [{name: value for name, value in request.body.items() if "tokens" in name} for request in call.requests]
    assert limits == [{"max_tokens": 9}, {"max_completion_tokens": 9}, {"max_completion_tokens": 9}]
    with pytest.raises(CallError, match="too large"):
        call(*[failure(400, "max_completion_tokens is too large")] * 2, max_tokens=9)


@pytest.mark.parametrize(
    "echo",
    [
        failure(401, f"Incorrect API key provided: {KEY}"),
        failure(400, "x" * 290 + KEY),
        Response(json.dumps({"detail": {"auth": KEY}}).replace("/", "\\/").encode(), 400),
        Response(f"<pre>Bearer {KEY}</pre>".encode(), 500),
        Response({"debug": KEY}),
    ],
    ids=range(5),
)
def test_a_key_that_the_server_echoes_is_in_no_error(call, echo):
    with pytest.raises((CallError, FatalCallError)) as raised:
        call(echo, attempts=1)
    text = "".join(traceback.format_exception(raised.value))
    assert ("[key]" in text, KEY[:7] in text) == (True, False)


def test_a_key_is_struck_from_a_reply_but_a_placeholder_is_not(call, monkeypatch):
    answer = call(lambda request: completion(request, f"a {KEY}", reasoning_content=f"b {KEY}"))
    assert (answer.text, answer.reasoning) == ("a [key]", "b [key]")
    monkeypatch.setenv("OPENAI_API_KEY", "anything")
    assert call("anything but slot 3").text == "anything but slot 3"


def test_the_key_comes_from_the_named_variable_and_a_local_server_needs_none(call, monkeypatch):
    monkeypatch.setenv("OTHER_KEY", " other-key-1234\r\n")
    call(api_key_env="OTHER_KEY"), call(api_key_env="")
    monkeypatch.delenv("OPENAI_API_KEY")
    call()
    assert [request.key for request in call.requests] == ["other-key-1234", "none", "none"]
    with pytest.raises(FatalCallError, match="UNSET_KEY is not set"):
        call(api_key_env="UNSET_KEY")
    monkeypatch.setenv("OTHER_KEY", "two\nlines")
    with pytest.raises(FatalCallError, match=r"^m: OTHER_KEY holds a line break or a non-ASCII character$"):
        call(api_key_env="OTHER_KEY")


def test_with_neither_a_key_nor_a_server_there_is_nothing_to_call():
    with pytest.raises(FatalCallError, match="set OPENAI_API_KEY"):
        address_of(ModelSettings(model="m"))


def test_odd_but_honest_replies_are_read(call):
    parts = [{"type": "thinking", "text": "hm"}, {"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    assert call(lambda request: completion(request, parts)).text == "ab"
    assert call(lambda request: completion(request, None)).text is None
    answer = call(lambda request: completion(request, None, "length", reasoning="so"))
    assert (answer.text, answer.finish_reason, answer.reasoning) == (None, "length", "so")
    for usage in (None, {"prompt_tokens": 0, "completion_tokens": 0}, {"prompt_tokens": "9"}):
        answer = call(Response({"choices": [{"message": {"content": "x"}}], "usage": usage, "error": None}))
        assert (answer.text, answer.prompt_tokens, answer.completion_tokens) == ("x", None, None)
