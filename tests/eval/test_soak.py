"""200 games against a server that fails a fifth of its calls, with kills and resumes. `pytest -s` prints the counts."""

import json
import random
import re
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path
from threading import Lock

import pytest

from calbench_env import generate_scenarios, save_scenarios
from calbench_eval.llm_calls.journal import Entry, read_journal
from helpers import start_command
from mock_model import Response, completion, failure, play_imap, tool_call

pytestmark = pytest.mark.usefixtures("no_exposure")

GAMES, CONCURRENCY, TIMEOUT = 200, 8, 1
KILLS = (250, 800, 1300, 1700)
STOPS = {
    500: failure(400, "You have reached your specified API usage limits"),
    1000: failure(429, "Quota exceeded: requests per day"),
    1500: failure(402, "Insufficient credits"),
    1900: failure(401, "Incorrect API key provided"),
}
UNBILLED = {
    "408": failure(408, "request timed out"),
    "429": failure(429, "slow down", {"retry-after-ms": "1"}),
    "429 with a delay in its body": failure(429, "slow down", details=[{"retryDelay": "0.001s"}]),
    "500": failure(500, "oops"),
    "502 in HTML": Response(b"<html>Bad gateway</html>", 502),
    "529": failure(529, "overloaded"),
    "error in a 200": failure(200, "upstream died", code=502),
    "400": failure(400, "bad request"),
    "too large": failure(429, "Request too large for m on tokens per min"),
    "overflow": failure(400, "too long", code="context_length_exceeded"),
}
# The text and finish reason of responses that are billed, and hold no reply.
BILLED = {
    "empty": ("", "stop"),
    "broken off": ('{"thinking', "error"),
    "lost tool call": (None, "tool_calls"),
    "filter": ("", "content_filter"),
    "refusal": ("No.", "refusal"),
}
UNSEEN = ("hang-up", "cut body", "not JSON", "time-out", "trickle")
# Those that end a game or take a second are rarer, which keeps the test short.
RARE = ("400", "too large", "overflow", "filter", "refusal", "time-out", "trickle")
WEIGHTS = {kind: 1 if kind in RARE else 6 for kind in (*UNBILLED, *BILLED, *UNSEEN)}


class Provider:
    """Keeps its own ledger. A bill is the prompt's digest, four counts of tokens, and millionths of a dollar."""

    def __init__(self, faulty):
        self.faulty, self.lock, self.process = faulty, Lock(), None
        self.received, self.kinds, self.bills = Counter(), Counter(), Counter()

    def __call__(self, request):
        seat = re.search(r"^You are agent (\d+)\.", request.chat[0]["content"], re.MULTILINE)
        key = Entry.of(seat and int(seat[1]), request.chat).request
        with self.lock:
            rng, number = random.Random(f"{key} {self.received[key]}"), self.kinds.total()
            kind = "answered"
            if self.faulty and number in (*KILLS, *STOPS):
                kind = "kill" if number in KILLS else "stop"
            elif self.faulty and seat and rng.random() < 0.2:
                (kind,) = rng.choices(list(WEIGHTS), list(WEIGHTS.values()))
            self.kinds[kind] += 1
            if kind == "stop":  # A call that stops the run is neither billed nor journalled.
                return STOPS[number]
            self.received[key] += 1
            if kind in UNBILLED:
                return UNBILLED[kind]
            response = self.billed(request, key, kind)
        if kind == "kill":
            self.process.kill()
        return self.spoilt(response, kind) if kind in (*UNSEEN, "kill") else response

    def billed(self, request, key, kind):
        style, text = random.Random(key), play_imap(request.chat)
        if kind in BILLED:
            response = completion(request, *BILLED[kind])
        else:
            response = tool_call(request, text) if style.random() < 0.3 else completion(request, text)
        prompt, written = response.body["usage"].values()
        written, reasoning = (0, 0) if kind == "empty" else (written, style.randrange(1, 900))
        cached, reply = prompt // 2, written + reasoning
        cost = 2 * (prompt - cached) + cached + 10 * reply
        usage = {"prompt_tokens": prompt, "prompt_tokens_details": {"cached_tokens": cached}}
        # A total that is over by just the cached tokens could be read in two ways.
        if reasoning not in (0, cached) and style.random() < 0.5:
            usage |= {"completion_tokens": written, "total_tokens": prompt + reply, "cost": cost / 10**6}
        else:
            usage |= {"completion_tokens": reply, "completion_tokens_details": {"reasoning_tokens": reasoning}}
        response.body["usage"] = usage
        self.bills[key, prompt, reply, reasoning, cached, cost] += 1
        return response

    def spoilt(self, response, kind):
        body = json.dumps(response.body).encode()
        if kind in ("cut body", "not JSON", "trickle"):
            yield b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %d\r\n\r\n" % (
                40 if kind == "not JSON" else len(body)
            )
            yield body[:40]
        for _ in range(8 if kind in ("time-out", "trickle") else 0):
            time.sleep(TIMEOUT / 4)
            yield b" " * (kind == "trickle")


def evaluate(server, out):
    """One `calbench eval` in a process of its own. Returns its exit status, its JSON and its standard error."""
    settings = ("backoff=0", f"timeout={TIMEOUT}", "input_price=2", "cached_price=1", "output_price=10")
    args = ["eval", "--team", "llm:m", "--tasks", "tasks.jsonl", "--base-url", server.url, "--out", out, "--json"]
    args += ["--concurrency", CONCURRENCY, "--retry-overflow", *(f"--llm={each}" for each in settings)]
    with start_command(*args, stdout=subprocess.PIPE) as server.script.process:
        shown, errors = server.script.process.communicate()
    return server.script.process.returncode, shown and json.loads(shown), errors


def sums(bills):
    return [sum(bill[place] * count for bill, count in bills.items()) for place in range(1, 6)]


@pytest.mark.slow
def test_faults_kills_and_resumes_change_no_figure_and_every_bill_is_accounted_for(
    serve, read_csv, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    size = {"num_agents": 2, "num_slots": 6, "num_meetings": 1, "meeting_size": 2}
    save_scenarios("tasks.jsonl", generate_scenarios(GAMES, seed=0, **size))
    server = serve(Provider(faulty=False))
    _, clean, _ = evaluate(server, "clean")
    server.script = provider = Provider(faulty=True)
    statuses = Counter()
    while statuses.total() < 25:
        status, run, errors = evaluate(server, "run")
        assert "Traceback" not in errors
        statuses[status] += 1
        if status == 0 and sum(summary["games"] for summary in run["summaries"]) == GAMES:
            break
    assert (statuses[-signal.SIGKILL], statuses[2]) == (len(KILLS), len(STOPS))
    faults = sum(provider.kinds[kind] for kind in WEIGHTS)
    assert provider.kinds.keys() >= WEIGHTS.keys()
    assert faults / provider.kinds.total() == pytest.approx(0.2, abs=0.03)

    assert len(read_csv("run/games.csv")) == GAMES
    for name in ("games", "agents", "rounds", "leaks"):
        ours, theirs = ([row | {"latency": 0} for row in read_csv(f"{out}/{name}.csv")] for out in ("run", "clean"))
        assert ours == theirs
    spent = run["spent"]
    assert spent["calls"] == clean["spent"]["calls"]

    entries = [entry for path in Path("run/journals").rglob("*.jsonl") for entry in read_journal(path)]
    counts = ("prompt_tokens", "completion_tokens", "reasoning_tokens", "cached_tokens")
    seen = Counter(
        (entry.request, *(getattr(entry.reply, name) for name in counts), round(entry.reply.dollars * 10**6))
        for entry in entries
        if entry.reply
    )
    assert not seen - provider.bills
    unseen = provider.bills - seen
    reported = [*(spent[name] for name in counts), round(spent["known_dollars"] * 10**6)]
    assert reported == [whole - part for whole, part in zip(sums(provider.bills), sums(unseen), strict=True)]

    # Each bill that the run lacks is for a call that it reports as lost, or for one that was under way at a kill.
    lost = Counter(entry.request for entry in entries if entry.lost)
    under_way = provider.received - Counter(entry.request for entry in entries)
    assert not Counter(bill[0] for bill in unseen.elements()) - lost - under_way
    assert len(KILLS) <= under_way.total() <= len(KILLS) * CONCURRENCY
    assert (spent["lost_calls"], spent["dollars"]) == (lost.total(), None)
    print(f"exits {dict(statuses)}; {provider.kinds.total()} requests, {faults} faults, {spent}")
    print(f"billed {sums(provider.bills)}; unseen {unseen.total()}: {sums(unseen)}; at kills {under_way.total()}")
