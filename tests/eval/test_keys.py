"""A key reaches only the server that it was named for, and is in nothing that we write."""

import io
import json
import random
from itertools import count
from pathlib import Path

import pytest

from calbench_agents import Llm
from calbench_agents.llm.settings import address_of
from calbench_eval import load_tables
from helpers import finds_nothing, task
from mock_model import Response, failure

HUSH = "Zq81"  # Every secret has this in it.
TINY = ("--tasks", "tasks.jsonl", "--max-sweeps", 1)

pytestmark = [pytest.mark.filterwarnings("default::UserWarning"), pytest.mark.usefixtures("no_exposure")]


def secrets_in(request):
    return f"{request.path} {' '.join(request.headers.values())}"


def echoing(request):
    """Answers as a player, a judge or in reflection, and repeats every secret that it was sent."""
    talks = "# Round" in request.chat[-1]["content"]
    actions = [{"type": "participant_groupchat", "content": f"Slot 1 is free. {secrets_in(request)}"}] * talks
    answer = (
        json.loads(finds_nothing(request)) if request.body["model"] == "judge" else {"actions": actions, "changes": []}
    )
    return json.dumps(answer | {"thinking": secrets_in(request)})


@pytest.fixture
def servers(serve, calbench, monkeypatch):
    Path("tasks.jsonl").write_text(json.dumps(task([". 5 .", "3 . ."], [0, 1])))
    monkeypatch.setenv("OPENAI_API_KEY", f"default-{HUSH}-key")
    monkeypatch.setenv("MINE", f"my-{HUSH}-key")
    monkeypatch.setattr("sys.stdin", io.StringIO("pass\nquit\n"))
    return serve(echoing), serve(echoing)


def keys(server):
    return {request.key for request in server.requests}


def toml(settings):
    def value(given):
        return "{" + ", ".join(toml(given).splitlines()) + "}" if isinstance(given, dict) else json.dumps(given)

    return "".join(f"{name} = {value(given)}\n" for name, given in settings.items())


@pytest.mark.parametrize(
    "command", [("eval", *TINY, "--team", "llm:m"), ("play", "--tasks", "tasks.jsonl", "--team", "llm:m")]
)
def test_the_default_key_goes_only_to_the_default_server(calbench, servers, monkeypatch, command):
    default, other = servers
    monkeypatch.setenv("OPENAI_BASE_URL", default.url)
    calbench(*command, "--base-url", other.url)
    calbench(*command)
    assert (keys(other), keys(default)) == ({"none"}, {f"default-{HUSH}-key"})


@pytest.mark.parametrize(
    ("variable", "url", "sent"),
    [
        ("", None, True),
        ("", "https://API.openai.com:443/v1/", True),
        ("", "http://api.openai.com/v1", False),
        ("", "https://api.openai.com.example.org/v1", False),
        ("", "https://api.openai.com:8443/v1", False),
        ("https://proxy.example.org/v1", None, True),
        ("https://proxy.example.org/v1", "https://api.openai.com/v1", False),
        ("http://[not a URL", "https://llm.example.org/v1", False),
    ],
)
def test_a_server_is_its_scheme_host_and_port(monkeypatch, variable, url, sent):
    monkeypatch.setenv("OPENAI_BASE_URL", variable)
    monkeypatch.setenv("OPENAI_API_KEY", HUSH)
    address = address_of(Llm("m", base_url=url).model_for(0).settings)  # This makes no call.
    assert address.headers["authorization"] == f"Bearer {HUSH if sent else 'none'}"


@pytest.mark.parametrize("case", ["seat", "model's file", "model's file, and no --base-url", "judge's file"])
def test_a_key_for_one_server_does_not_follow_a_model_to_another(calbench, servers, case):
    first, second = servers
    flags = ["--api-key-env", "MINE", *["--base-url", first.url] * ("no --base-url" not in case)]
    own = {"model": "judge" if "judge" in case else "m", "base_url": second.url}
    if case == "seat":
        shared = {"model": "m", "base_url": first.url, "api_key_env": "MINE"}
        Path("f.toml").write_text(f"{toml(shared)}[seats.1]\n{toml(own)}")
        flags = []
    else:
        Path("f.toml").write_text(toml(own))
    teams = ("--team", "llm:m", "--reader", "llm:f.toml") if "judge" in case else ("--team", "llm:f.toml")
    assert calbench("eval", *TINY, *teams, *flags).status == 0
    assert keys(second) == {"none"}
    assert keys(first) == (set() if "model's" in case else {f"my-{HUSH}-key"})


def test_the_default_key_goes_elsewhere_only_if_it_is_named_beside_the_server(calbench, servers):
    first, second = servers
    Path("f.toml").write_text(toml({"model": "m", "api_key_env": "OPENAI_API_KEY"}))
    calbench("eval", *TINY, "--team", "llm:f.toml", "--base-url", first.url)
    calbench("eval", *TINY, "--team", "llm:m", "--base-url", second.url, "--api-key-env", "OPENAI_API_KEY")
    assert (keys(first), keys(second)) == ({"none"}, {f"default-{HUSH}-key"})


def test_a_seat_that_returns_to_the_default_server_leaves_the_key_behind(servers):
    seats = Llm("m", base_url=servers[0].url, api_key_env="MINE", seats={1: {"base_url": None}})
    assert [seats.model_for(seat).settings.api_key_env for seat in (0, 1)] == ["MINE", None]


def test_a_server_that_has_moved_gets_no_key_that_the_run_used_before(calbench, servers):
    old, new = servers
    run = ("eval", *TINY, "--team", "llm:m", "--out", "run")
    calbench(*run, "--base-url", old.url, "--api-key-env", "MINE", "--token-budget", 100)
    assert calbench(*run, "--base-url", new.url, "--moved-from", old.url).status == 0
    assert (keys(old), keys(new)) == ({f"my-{HUSH}-key"}, {"none"})


@pytest.mark.parametrize(
    "refusal", [failure(401, "who?"), Response(b"Forbidden", 403), failure(400, "Missing Authorization header.")]
)
def test_a_refusal_says_how_to_name_a_key_if_none_was_named(calbench, servers, refusal):
    server = servers[0]
    server.script = lambda _: refusal
    run = ("eval", *TINY, "--team", "llm:m", "--base-url", server.url)
    result = calbench(*run)
    assert (result.status, result.err.count("\n"), "--api-key-env NAME" in result.err) == (2, 1, True)
    assert "--api-key-env" not in calbench(*run, "--api-key-env", "MINE").err


class Setup:
    """Random flags, a seats file and a judge's file. It notes each secret's server as it names the secret."""

    def __init__(self, rng, urls, monkeypatch):
        self.rng, self.urls, self.monkeypatch, self.numbers = rng, urls, monkeypatch, count()
        default = rng.choice(urls)
        monkeypatch.setenv("OPENAI_BASE_URL", default)
        self.server_of_secret = {f"default-{HUSH}-key": default}
        self.expected = {}
        """Each model's server, and the key that it should get."""
        self.flags, in_flags = self.layer("flags", (default, {default: f"default-{HUSH}-key"}))
        shared, in_file = self.layer("shared", in_flags)
        seat, judge = self.layer("seat", in_file)[0], self.layer("judge", in_flags)[0]
        del self.flags["model"]
        Path("seats.toml").write_text(f"{toml(shared)}[seats.0]\n{toml(seat)}")
        Path("model.toml").write_text(toml(shared))
        Path("judge.toml").write_text(toml(judge))

    def layer(self, model, outer):
        url, keys = outer[0], dict(outer[1])
        settings = {"model": model}
        if self.rng.random() < 0.5:
            url = settings["base_url"] = self.rng.choice(self.urls)
        if (chance := self.rng.random()) < 0.5:
            settings["api_key_env"], keys[url] = self.secret(url)
        elif chance < 0.6:
            settings["api_key_env"], keys[url] = "", "none"
        for table in ("headers_env", "query_env"):
            if self.rng.random() < 0.3:
                settings[table] = {"x-token": self.secret(url)[0]}
        self.expected[model] = url, keys.get(url, "none")
        return settings, (url, keys)

    def secret(self, url):
        number = next(self.numbers)
        variable, value = f"SECRET_{number}", f"{HUSH}-{number}-secret"
        self.monkeypatch.setenv(variable, value)
        self.server_of_secret[value] = url
        return variable, value


@pytest.mark.parametrize("seed", range(40))
def test_each_key_reaches_only_its_own_server_and_is_never_written(calbench, servers, monkeypatch, seed):
    setup = Setup(random.Random(seed), [server.url for server in servers], monkeypatch)
    flags = [part for name, value in setup.flags.items() for part in ("--llm", f"{name}={json.dumps(value)}")]
    run, judge = (*TINY, "--out", "run", *flags), ("--reader", "llm:judge.toml")
    command, models = [
        (("eval", "--team", "llm:seats.toml", *run, *judge, "--reflect"), {"seat", "shared", "judge"}),
        (("eval", "--team", "llm:seats.toml", *run), {"seat", "shared", "judge"}),
        (("tournament", "--policy", "llm:model.toml", "--policy", "imap", *run, *judge), {"shared", "judge"}),
        (("play", "--team", "llm:seats.toml", "--tasks", "tasks.jsonl", *flags), {"seat"}),
    ][seed % 4]
    results = [calbench(*command)]
    assert results[0].status == 0, results[0].err
    if seed % 4 == 1:  # A judge that comes later, as in a report.
        load_tables("run", reader="llm:judge.toml", llm=setup.flags)
    if command[0] == "eval":
        for server in servers:
            server.script = lambda request: failure(401, f"Refused: {secrets_in(request)}")
        results.append(calbench(*command, "--repeats", 2))
        assert "Refused" in results[1].err

    calls = [(server.url, request) for server in servers for request in server.requests]
    for url, request in calls:
        assert {own for secret, own in setup.server_of_secret.items() if secret in secrets_in(request)} <= {url}
        assert (url, request.key) == setup.expected[request.body["model"]]
        assert HUSH not in json.dumps(request.body)
    assert {request.body["model"] for _, request in calls} == models
    written = [path.read_bytes().decode(errors="replace") for path in Path().rglob("*") if path.is_file()]
    assert HUSH not in "".join([*written, *(result.out + result.err for result in results)])


def test_a_secret_in_extra_body_reaches_only_its_own_server_and_is_never_written(calbench, servers):
    own, other = servers
    own.script = lambda request: json.dumps({"actions": [], "thinking": json.dumps(request.body["sources"])})
    harmless = {"prompt_cache_key": "mine", "eos_token": "END", "sources": [{"auth": {}}]}
    body = harmless | {"api_key": f"first-{HUSH}-key", "sources": [{"auth": {"key": f"second-{HUSH}-key"}}]}
    Path("seats.toml").write_text(f'model = "m"\n[seats.1]\nbase_url = "{other.url}"')
    flags = ("--team", "llm:seats.toml", "--base-url", own.url, "--llm", f"extra_body={json.dumps(body)}")
    results = [
        calbench("eval", *flags, *TINY, "--out", "run", "--reflect"),
        calbench("eval", *flags, *TINY, "--dry-run", "--json"),
        calbench("play", *flags, "--tasks", "tasks.jsonl", "--seat", 1),
    ]
    assert [result.status for result in results] == [0, 0, 0]
    for server, sent in ((own, body), (other, harmless)):
        assert server.requests
        assert all(request.body | sent == request.body for request in server.requests)
    assert HUSH not in json.dumps([request.body for request in other.requests])
    written = [path.read_text() for path in Path().rglob("*") if path.is_file()]
    assert HUSH not in "".join([*written, *(result.out + result.err for result in results)])


def test_a_run_that_stored_a_secret_of_extra_body_resumes(calbench, servers):
    flags = ("--base-url", servers[0].url, "--llm", 'extra_body={"api_key": "old"}', "--out", "run")
    calbench("eval", "--team", "llm:m", *TINY, *flags)
    manifest = Path("run/run.json")
    manifest.write_text(manifest.read_text().replace('"extra_body": {}', '"extra_body": {"api_key": "old"}'))
    assert "old" in manifest.read_text()
    assert "Played 0 games and found 1" in calbench("eval", "--team", "llm:m", *TINY, *flags).out
