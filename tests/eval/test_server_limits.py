"""Servers that take only some requests: a strict schema with few unions, or a chat with no system message."""

import json
from pathlib import Path

import pytest

from calbench_agents.llm.errors import CallError
from calbench_agents.llm.policy import Model
from calbench_env.settings import PROMPT_VERSIONS
from helpers import task
from mock_model import failure, play_imap

pytestmark = pytest.mark.usefixtures("no_exposure")

CHAT = [{"role": "system", "content": "Rules."}, {"role": "user", "content": "Go."}]
JOINED = [{"role": "user", "content": "Rules.\n\nGo."}]


@pytest.fixture
def run(calbench):
    Path("tasks.jsonl").write_text(json.dumps(task([". 5 .", "3 . ."], [0, 1])))
    return lambda server, *more: calbench(
        "eval", "--team", "llm:m", "--tasks", "tasks.jsonl", "--out", "run", "--base-url", server.url, *more
    )


def parts(schema):
    yield schema
    for part in (
        *schema.get("properties", {}).values(),
        *schema.get("anyOf", ()),
        *filter(None, [schema.get("items")]),
    ):
        yield from parts(part)


def strict_mode(request):
    """Anthropic's limits: 16 parameters with `anyOf` or a list of types, 24 optional ones, and no open object."""
    body = request.body
    schema = body["tools"][0]["function"]["parameters"] if "tools" in body else None
    every = list(parts(schema or body["response_format"]["json_schema"]["schema"]))
    unions = sum("anyOf" in part or isinstance(part["type"], list) for part in every)
    objects = [part for part in every if part.get("type") == "object"]
    optional = sum(len(part["properties"].keys() - set(part["required"])) for part in objects)
    if unions > 16 or optional > 24 or any(part["additionalProperties"] is not False for part in objects):
        return failure(400, f"Schema is too complex: {unions} parameters with union types, {optional} optional.")
    return '{"thinking": "", "actions": []}'


@pytest.mark.parametrize("version", PROMPT_VERSIONS)
@pytest.mark.parametrize("setting", ["json_schema=true", "tools=true"])
def test_the_schema_is_within_the_limits_of_strict_mode(run, serve, read_csv, version, setting):
    assert run(serve(strict_mode), "--prompt-version", version, "--llm", setting).err == ""
    assert [(game["status"], game["bad_replies"]) for game in read_csv("run/games.csv")] == [("ok", "0")]


def without_system(words, answer=lambda request: play_imap(request.chat)):
    def script(request):
        return failure(400, words) if any(said["role"] == "system" for said in request.chat) else answer(request)

    return script


@pytest.mark.parametrize(("words", "refused"), [("System role not supported", 1), ("Bad request", 2)])
def test_a_refused_system_prompt_joins_the_first_user_message(serve, words, refused):
    server = serve(without_system(words))
    model, later = Model({"model": "m", "base_url": server.url}), [{"role": "assistant", "content": "OK"}, CHAT[1]]
    assert (model.complete(CHAT).text, model.complete([*CHAT, *later]).text) == ("OK", "OK")
    assert [request.chat for request in server.requests] == [*[CHAT] * refused, JOINED, [*JOINED, *later]]


def test_another_fault_changes_no_prompt(serve):
    server = serve(lambda _: failure(400, "No.") if len(server.requests) in (1, 3) else "OK")
    model = Model({"model": "m", "base_url": server.url})
    model.complete(CHAT)
    with pytest.raises(CallError, match="No"):
        model.complete(CHAT)
    model.complete(CHAT)
    assert [request.chat for request in server.requests] == [CHAT] * 4


def test_a_server_may_refuse_both_system_messages_and_max_tokens(serve):
    def answer(request):
        return failure(400, "Use max_completion_tokens.") if "max_tokens" in request.body else "OK"

    server = serve(without_system("No system role.", answer))
    assert Model({"model": "m", "base_url": server.url, "max_tokens": 9}).complete(CHAT).text == "OK"
    assert server.requests[-1].body == {"model": "m", "messages": JOINED, "max_completion_tokens": 9}


def test_a_run_with_no_system_messages_plays_and_resumes_from_its_journal(run, serve, read_csv):
    def answer(request):
        answered.append(json.dumps(request.chat))
        return play_imap(request.chat)

    answered, server = [], serve(without_system("Only user and assistant roles are supported", answer))
    run(server, "--token-budget", 2000)
    assert ([game["status"] for game in read_csv("run/games.csv")], len(answered) > 1) == (["errored"], True)
    assert run(server).err == ""
    (game,) = read_csv("run/games.csv")
    assert (game["status"], game["scheduled"]) == ("ok", "1")
    assert len(answered) == len(set(answered)) == 1 + int(game["calls"])
