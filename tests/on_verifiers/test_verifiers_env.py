"""verifiers' own runner plays our environment. These need the `verifiers` extra: `make test-verifiers`.

By default verifiers uses remote services, so every run names a loopback server, the subprocess runtime and no push.
"""

import asyncio
import ipaddress
import json
import os
import re
import shutil
import subprocess
import sys
from inspect import getdoc
from pathlib import Path
from threading import Event
from types import SimpleNamespace

import pytest
import verifiers.v1 as vf
from verifiers.v1.cli.eval import main as runner
from verifiers.v1.configs.cli.eval import EvalConfig
from verifiers.v1.configs.client import DEFAULT_PRIME_INFERENCE_URL
from verifiers.v1.utils import platform

from calbench_env import load_trace
from calbench_env.text.tools import TOOLS, SeatTools
from calbench_eval import ToolGame
from helpers import suite, task
from mock_model import failure, play_imap_by_tools, tool_calls

NAME = "calbench-verifiers"
EVERY_SEAT = ("--env.seats", 0, 1, 2, 3, 4)


def imap(request):
    return tool_calls(request, play_imap_by_tools(request.chat))


def idle(request):
    deciding = results(request) and results(request)[-1].rpartition("\n")[2].startswith("Decision")
    return tool_calls(request, [("end_turn", {"decline": bool(deciding)}) if results(request) else ("observe", {})])


def results(request):
    return [message["content"] for message in request.chat if message["role"] == "tool"]


def seat_of(request):
    found = re.search(r"You are agent (\d+)", "".join(results(request)))
    return found and int(found[1])


def command(url, *flags):
    safe = ["--client.base-url", url, "--env.agent.runtime.type", "subprocess", "--no-push"]
    return [NAME, "--model", "mock", *safe, "--no-rich", "--run.dir", "run", "-n", "1", *map(str, flags)]


def episodes():
    return [json.loads(line) for line in Path("outputs/run/traces.jsonl").read_text().splitlines()]


def rewards(played):
    """By task and seat."""
    assert [episode["errors"] for episode in played if not episode["ok"]] == []
    traces = [trace for episode in played for trace in episode["traces"]]
    return {(each["task"]["data"]["id"], each["info"]["seat"]): each["rewards"]["score"]["score"] for each in traces}


def saved(folder="games"):
    return {trace.game.scenario.task_id: trace for trace in map(load_trace, Path(folder).rglob("*.jsonl"))}


@pytest.fixture(autouse=True)
def _at_home(monkeypatch, tmp_path, dead_url):
    monkeypatch.chdir(tmp_path)
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PRIME_")}
    # A copy, since runs set variables. Even verifiers' default address is then on loopback.
    monkeypatch.setattr(os, "environ", variables | {"HOME": str(tmp_path), "PRIME_INFERENCE_URL": dead_url})


@pytest.fixture
def vf_eval(monkeypatch):
    """Runs the command in this process, and returns the episodes that it saved."""
    monkeypatch.setattr(sys, "argv", ["vf-eval"])
    monkeypatch.setattr(runner, "install_interrupt", lambda: None)

    def run(server, *flags):
        runner.main(command(server.url, *flags))
        return episodes()

    return run


@pytest.mark.parametrize("mode", ["team", "individual"])
@pytest.mark.parametrize(
    ("script", "seats", "teammates", "team"),
    [
        (imap, [1], "imap", "imap"),
        (imap, [3, 0], "sd-map,imap,sd-map", "imap,sd-map,imap,imap,sd-map"),
        (imap, [0, 1, 2, 3, 4], "imap", "imap"),
        # These teammates depend on the seed. The mock is not IMAP among them, since it cannot read all that they say.
        (idle, [3, 0], "dsm-welfare,random,training", "idle,dsm-welfare,random,idle,training"),
    ],
    ids=["one", "two", "all", "seeded"],
)
def test_the_rewards_are_those_of_calbench_eval(vf_eval, serve, calbench, script, seats, teammates, team, mode):
    flags = ["--env.seats", *seats, "--env.teammates", teammates, "--env.reward-mode", mode, "--env.seed", 3]
    flags += ["--env.game", '{"max_sweeps": 4, "weights": {"vps": 0.6}}', "--env.out", "games", "-n", 2]
    played = vf_eval(serve(script), *flags)
    flags = ["--team", team, "--seed", 3, "--max-sweeps", 4, "--weight", "vps=0.6", "--no-exposure"]
    listed = [suite("standard")[index].task_id for index in range(2)]
    assert calbench("eval", *flags, "--limit", 2, "--out", "direct").status == 0
    direct = {key: trace.stored.metrics for key, trace in saved("direct").items()}
    assert sorted(direct) == sorted(listed)
    paid = {
        (key, seat): each if mode == "team" else each.agents[seat] for key, each in direct.items() for seat in seats
    }
    assert rewards(played) == {key: each.score for key, each in paid.items()}
    assert all(each.agents[seat].score != each.score for each in direct.values() for seat in seats)
    assert {key: trace.stored.metrics for key, trace in saved().items()} == direct
    assert {trace["metrics"]["vps"] for each in played for trace in each["traces"]} == {m.vps for m in direct.values()}


def test_each_seat_has_one_conversation_which_is_the_one_that_it_would_have_among_scripted_seats(vf_eval, serve):
    (episode,) = vf_eval(server := serve(imap), *EVERY_SEAT, "--env.out", "games")
    (trace,) = saved().values()
    last = {seat_of(request): request for request in server.requests}
    for own in episode["traces"]:
        seat = own["info"]["seat"]
        alone = ToolGame(suite("standard")[0], [seat]).tools[seat]
        expected = [getattr(alone, call.tool)(**json.loads(call.arguments)) for call in trace.tool_calls[seat]]
        told = results(last[seat])
        assert len(told) > 10
        assert told == expected[: len(told)] == [call.result for call in trace.tool_calls[seat]][: len(told)]
        # One branch, which a trainer takes as one sample, and in which only the model's replies are trained on.
        nodes = own["nodes"]
        assert [node.get("parent") for node in nodes] == [None, *range(len(nodes) - 1)]
        assert [node["sampled"] for node in nodes] == [node["message"]["role"] == "assistant" for node in nodes]


def test_the_model_is_sent_our_tools_and_nothing_that_its_seat_cannot_see(vf_eval, serve):
    tasks = [
        task(["5 . 7 .", ". 3 . .", hidden], [0, 1], task_id=key)
        for key, hidden in [("x", "9 9 . ."), ("y", ". # 4 .")]
    ]
    sent = []
    for each in tasks:
        Path("task.jsonl").write_text(json.dumps(each))
        played = vf_eval(server := serve(imap), "--env.taskset.tasks", "task.jsonl", "--clean")
        assert list(rewards(played)) == [(each["task_id"], 1)]
        sent.append([re.sub(r'private: \\".*?\\"', "", json.dumps(request.body)) for request in server.requests])
    assert sent[0] == sent[1]
    tools = {tool["function"]["name"]: tool["function"] for tool in server.requests[0].body["tools"]}
    assert {name: tool["description"] for name, tool in tools.items()} == {
        name: getdoc(getattr(SeatTools, name)) for name in TOOLS
    }
    assert tools["move"]["parameters"]["required"] == ["from_slot", "to_slot"]


def test_slips_come_back_as_errors_and_cost_nothing(vf_eval, serve):
    slips = [
        ("bash", {"command": "ls"}),
        ("send", "{"),
        ("send", "[]"),
        ("observe", {"self": 0}),
        ("schedule", {"slot": 99}),
    ]

    def clumsy(request):
        if len(request.chat) == 1:
            return tool_calls(request, slips)
        return tool_calls(request, play_imap_by_tools([request.chat[0], *request.chat[2 + len(slips) :]]))

    played = vf_eval(server := serve(clumsy))
    assert [text.startswith("Error: ") for text in results(server.requests[1])] == [True] * len(slips)
    assert rewards(played) == rewards(vf_eval(serve(imap), "--clean"))


def test_with_words_alone_a_statement_is_refused_and_text_is_sent(vf_eval, serve):
    calls = [("observe", {}), ("send", {"statements": [{"kind": "ask"}]}), ("send", {"text": "Hi."}), ("end_turn", {})]
    server = serve(lambda request: tool_calls(request, [] if results(request) else calls))
    Path("prompt.txt").write_text("Be brief.")
    vf_eval(server, "--env.words", "--env.out", "games", "--env.taskset.system-prompt", "prompt.txt")
    (trace,) = saved().values()
    assert [call.failed for call in trace.tool_calls[1]] == [False, True, False, False]
    assert [said.text for each in trace.game.rounds for said in each.messages if said.sender == 1] == ["Hi."]
    assert [message["content"] for message in server.requests[-1].chat if message["role"] == "system"] == ["Be brief."]


@pytest.mark.parametrize(
    ("calls", "flags", "requests"),
    [
        ([], [], 1),
        ([("observe", {})], ["--env.max-replies", 4], 4),
        ([("observe", {})], ["--env.agent.max-turns", 3], 3),
    ],
    ids=["stops", "loops", "limit"],
)
def test_a_model_that_does_not_play_forfeits(vf_eval, serve, calls, flags, requests):
    played = vf_eval(server := serve(lambda request: tool_calls(request, calls)), *flags)
    first = suite("standard")[0]
    forfeited = ToolGame(first, [1]).finish()
    assert (rewards(played), len(server.requests)) == ({(first.task_id, 1): forfeited.score}, requests)
    assert forfeited.score < -1


def test_the_other_seats_play_on_when_one_forfeits(vf_eval, serve):
    server = serve(lambda request: tool_calls(request, []) if seat_of(request) == 1 else imap(request))
    first = suite("standard")[0]
    forfeited = ToolGame(first, [1]).finish()
    assert rewards(vf_eval(server, *EVERY_SEAT)) == {(first.task_id, seat): forfeited.score for seat in range(5)}
    assert 0 < forfeited.scheduled < forfeited.meetings


def test_a_cut_off_reply_makes_no_call(vf_eval, serve):
    def cut_off(request):
        reply = tool_calls(request, [("observe", {}), ("send", {"text": "A draft."}), ("end_turn", "")])
        reply.body["choices"][0]["finish_reason"] = "length"
        return reply

    played = vf_eval(serve(cut_off), "--env.out", "games")
    (trace,) = saved().values()
    assert not trace.tool_calls.get(1)
    assert list(rewards(played).values()) == [ToolGame(suite("standard")[0], [1]).finish().score]


def test_a_full_context_forfeits_and_is_counted_unless_the_first_prompt_fills_it(vf_eval, serve):
    full, first = failure(400, "This model's maximum context length is 9 tokens"), suite("standard")[0]
    played = vf_eval(serve(lambda request: full if seat_of(request) == 1 else imap(request)), "--env.seats", 0, 1)
    assert rewards(played) == {(first.task_id, seat): ToolGame(first, [1]).finish().score for seat in (0, 1)}
    assert [trace["metrics"]["context_overflow"] for trace in played[0]["traces"]] == [1, 1]
    assert vf_eval(serve(imap), "--clean")[0]["traces"][0]["metrics"]["context_overflow"] == 0
    (episode,) = vf_eval(serve(lambda request: full), "--clean")
    assert [(trace["ok"], trace["rewards"]) for trace in episode["traces"]] == [(False, {})]


@pytest.mark.parametrize("seats", [[2], [1, 2]], ids=str)
def test_a_seat_with_no_turn_has_no_reward_and_is_not_trained(vf_eval, serve, seats):
    Path("task.jsonl").write_text(json.dumps(task(["5 . 7 .", ". 3 . .", ". . . ."], [0, 1])))
    (episode,) = vf_eval(serve(imap), "--env.taskset.tasks", "task.jsonl", "--env.seats", *seats)
    found = {each["info"]["seat"]: (each["agent"]["trainable"], bool(each["rewards"])) for each in episode["traces"]}
    assert (episode["ok"], found) == (True, {seat: (seat == 1, seat == 1) for seat in seats})


FRAGILE = """
from calbench_agents import Imap

class Fragile(Imap):
    def act(self, view):
        if view.phase == "decision":
            raise ValueError("a hidden calendar")
        return super().act(view)
"""


def test_a_teammates_crash_is_an_error_with_no_reward_and_the_model_sees_none_of_it(vf_eval, serve):
    Path("fragile.py").write_text(FRAGILE)
    Path("task.jsonl").write_text(json.dumps(task(["5 . 7 .", ". 3 . .", ". . . ."], [0, 1])))
    flags = ["--env.teammates", "fragile.py:Fragile", "--env.taskset.tasks", "task.jsonl", "--env.out", "games"]
    (episode,) = vf_eval(server := serve(imap), *flags)
    assert "a hidden calendar" in episode["errors"][0]["message"]
    assert ([(trace["ok"], trace["rewards"]) for trace in episode["traces"]], saved()) == ([(False, {})], {})
    assert len(server.requests) > 1
    assert "a hidden calendar" not in json.dumps([request.body for request in server.requests])


@pytest.mark.parametrize(
    ("flags", "at_prime", "key"),
    [
        ([], False, "EMPTY"),
        (["--env.prime"], False, "EMPTY"),
        (["--client.api-key-var", "OWN_KEY"], False, "own"),
        (["--env.prime"], True, "primes"),
    ],
)
def test_a_key_goes_only_to_its_own_server(vf_eval, serve, flags, at_prime, key):
    server = serve(lambda request: tool_calls(request, []))
    os.environ |= {"PRIME_API_KEY": "primes", "OWN_KEY": "own"}
    Path(".prime").mkdir()
    Path(".prime/config.json").write_text('{"api_key": "stored"}')
    if at_prime:
        os.environ["PRIME_INFERENCE_URL"] = server.url
    vf_eval(server, *flags)
    assert [request.key for request in server.requests] == [key]
    if not at_prime:
        del os.environ["PRIME_API_KEY"]
        vf_eval(server, *flags, "--clean")
        assert [request.key for request in server.requests] == [key] * 2


@pytest.mark.parametrize(("status", "message"), [(401, "bad key"), (400, "bad request")])
def test_a_providers_failure_is_an_error_for_every_seat_and_resuming_plays_the_game(vf_eval, serve, status, message):
    server = serve(lambda request: failure(status, message) if seat_of(request) == 1 else imap(request))
    flags = ["--env.seats", 0, 1, "--env.out", "games"]
    (episode,) = vf_eval(server, *flags)
    assert (episode["ok"], saved()) == (False, {})
    assert [(trace["ok"], trace["rewards"]) for trace in episode["traces"]] == [(False, {})] * 2
    assert re.search(f"seat 1 failed.*{message}", episode["errors"][0]["message"])
    server.script = imap
    runner.main(["@", "outputs/run/configs/resolved/eval.json", "--resume"])  # It holds the same safe settings.
    assert (len(rewards(episodes())), len(saved())) == (2, 1)


def test_a_passing_failure_is_retried(vf_eval, serve):
    server = serve(lambda request: failure(503, "busy") if len(server.requests) == 3 else imap(request))
    assert rewards(vf_eval(server)) == rewards(vf_eval(serve(imap), "--clean"))


def test_a_server_that_stalls_past_the_time_limit_gives_no_score(vf_eval, serve):
    released = Event()
    try:
        (episode,) = vf_eval(serve(lambda request: released.wait() and None), "--env.agent.timeout.rollout", 0.2)
    finally:
        released.set()
    assert [(trace["ok"], trace["rewards"]) for trace in episode["traces"]] == [(False, {})]
    assert "timeout" in episode["errors"][0]["message"]


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        (["--env.seats", 5], "should be a seat from 0 to 4"),
        (["--env.seats", 1, 1], "seats"),
        (["--env.teammates", "imap,imap"], "teammates: names 2 policies"),
        (["--env.game", '{"max_sweep": 4}'], "did you mean 'max_sweeps'"),
        (["--env.taskset.suite", "standrd"], "standrd"),
        (["--env.taskset.tasks", "absent.jsonl"], "absent.jsonl"),
    ],
)
def test_a_bad_option_is_one_line_before_any_call(vf_eval, serve, flags, error):
    with pytest.raises(SystemExit, match=f"^error: .*{error}.*$"):
        vf_eval(server := serve(imap), *flags)
    assert server.requests == []


def test_the_default_address_of_the_model_is_refused_unless_it_is_asked_for(vf_eval, serve):
    server = serve(imap)
    os.environ["PRIME_INFERENCE_URL"] = server.url  # Now our server is at verifiers' default address.
    with pytest.raises(SystemExit, match=r"^error: give the model's address"):
        vf_eval(server)
    assert server.requests == []
    assert len(rewards(vf_eval(server, "--env.prime"))) == 1


# The next three tests run nothing, since they are about settings that would reach other machines.


def test_primes_own_address_is_refused():
    env = vf.load_environment(vf.resolve_env_config({"taskset": {"id": NAME}}))
    agent = SimpleNamespace(ctx=vf.ModelContext("any", vf.EvalClientConfig(base_url=DEFAULT_PRIME_INFERENCE_URL)))
    with pytest.raises(SystemExit, match="give the model's address"):
        asyncio.run(env.setup(SimpleNamespace(agent=agent)))


@pytest.mark.parametrize(("prime", "mode"), [(False, "disabled"), (True, "online")])
def test_by_default_the_runtime_is_local_and_nothing_is_uploaded(monkeypatch, prime, mode):
    modes = []
    monkeypatch.setattr(platform.pr, "init", lambda mode, **_: modes.append(mode) or SimpleNamespace(id="run"))
    config = EvalConfig(env={"taskset": {"id": NAME}, "agent": {"max_turns": 9}, "prime": prime})
    vf.load_environment(config.env)
    platform.open_run(config, platform.PushState(), num_examples=1)
    assert (modes, config.env.agent.runtime.type) == ([mode], "subprocess")


@pytest.mark.parametrize("agent", [{"harness": {"id": "bash"}}, {"runtime": {"type": "prime"}}], ids=str)
def test_a_shell_or_a_sandbox_is_refused(agent):
    with pytest.raises(SystemExit, match="keep CalBench's harness"):
        vf.load_environment(vf.resolve_env_config({"taskset": {"id": NAME}, "agent": agent}))


@pytest.mark.skipif(not shutil.which("strace") and not os.environ.get("CALBENCH_REQUIRE_TOOLS"), reason="no strace")
def test_the_command_uses_no_address_but_the_loopback_and_starts_no_shell(serve):
    watched = "trace=connect,bind,sendto,sendmsg,sendmmsg,execve"
    watch = ["strace", "-f", "--seccomp-bpf", "-e", watched, "-o", "calls.txt", Path(sys.executable).parent / "vf-eval"]
    flags = [flag for flag in command(serve(imap).url, "--env.seats", 0, 1) if flag != "--no-rich"]
    subprocess.run([*watch, *flags], check=True, env=os.environ)
    assert len(rewards(episodes())) == 2
    calls = Path("calls.txt").read_text()
    found = re.findall(r'(?:inet_addr\(|AF_INET6, )"(?:::ffff:)?(.*?)"', calls)
    assert "127.0.0.1" in found
    assert [address for address in set(found) if not ipaddress.ip_address(address).is_loopback] == []
    assert "htons(53)" not in calls  # No name was looked up.
    started = {Path(program).name for program in re.findall(r'execve\("(.*?)"', calls)}
    assert started <= {"vf-eval", "git", "uname"}  # verifiers asks git for its own commit.
