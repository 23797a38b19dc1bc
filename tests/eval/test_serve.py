"""`calbench serve`, with the MCP SDK's own client. Each server is a process that the test starts, on loopback."""

import json
from pathlib import Path
from signal import SIGINT
from urllib.parse import urlsplit

import anyio
import httpx2
import pytest
from mcp import MCPError

from calbench_env import load_trace, save_scenarios
from calbench_env.text.tools import NO_MORE_GAMES, NOT_YOUR_TURN, TOOLS
from calbench_eval import benchmark, compare, verify
from calbench_eval.benchmarking.design import PRESETS
from helpers import scenario, suite, wait_until
from tool_clients import (
    await_turn,
    call,
    http_client,
    http_server,
    pass_every_turn,
    play_to_the_end,
    play_turns,
    stdio_client,
    through_text_env,
)

TEN_MB = "x" * 10**7
PAIRS = [scenario([". 5 . .", "7 . . .", "1 1 . ."], [0, 1], [0, 1], task_id=name) for name in "abcd"]


@pytest.fixture
def pairs(calbench):
    """The flags of three small games, and the turns of each of their seats in one."""
    save_scenarios("tasks.jsonl", PAIRS)
    return ("--tasks", "tasks.jsonl", "--out", "run"), *through_text_env(PAIRS[0], ["imap"] * 3)


def traces(folder="run"):
    return [load_trace(path) for path in sorted(Path(folder).glob("traces/*mcp*/*.jsonl"))]


def slips(trace, seat):
    return [each.result for each in trace.tool_calls[seat] if each.failed]


def together(*players):
    async def run():
        async with anyio.create_task_group() as group:
            for player in players:
                group.start_soon(player)

    anyio.run(run)


def test_a_client_plays_over_stdio_with_the_figures_of_text_env(calbench):
    metrics, turns = through_text_env(suite()[0], ["imap", "sieve", "imap", "imap", "imap"])

    async def play():
        async with stdio_client("--limit", 1, "--report", mode="legacy") as client:
            assert [tool.name for tool in (await client.list_tools()).tools] == list(TOOLS)
            await play_to_the_end(client, turns[1])

    anyio.run(play)
    (folder,) = Path("runs").iterdir()
    (trace,) = traces(folder)
    assert (trace.team, trace.calls_model, trace.stored.metrics) == ("imap,mcp,imap,imap,imap", True, metrics)
    assert (metrics.scheduled, trace.tool_calls[1][-1].result) == (5, None)
    assert (folder / "games.csv").exists()
    assert "imap,mcp,imap,imap,imap" in (folder / "report.html").read_text(encoding="utf-8")
    assert "Agent 1 calls schedule" in calbench("replay", "--prompts", next(folder.glob("traces/*/*"))).out


def test_three_clients_play_over_http_with_the_figures_of_text_env(calbench):
    metrics, turns = through_text_env(suite("varied")[0], ["sieve", "imap", "dsm-welfare", "imap", "sieve"])
    flags = "--suite", "varied", "--limit", 1, "--seat", 0, "--seat", 2, "--seat", 4, "--out", "run", "--json"
    with http_server(*flags, seats=[0, 2, 4]) as (process, url, tokens):

        def player(seat):
            async def play():
                async with http_client(url, tokens[seat]) as client:
                    await play_to_the_end(client, turns[seat])

            return play

        together(*map(player, tokens))
        printed = json.loads(process.communicate(timeout=60)[0])
    (trace,) = traces()
    assert (process.returncode, printed["played"], trace.stored.metrics) == (0, 1, metrics)
    assert url.startswith("http://127.0.0.1:")
    for seat, token in tokens.items():
        shown = "".join(each.result or "" for each in trace.tool_calls[seat])
        labels = [{getattr(item, "label", None) for item in row} - {None} for row in trace.game.scenario.calendars]
        assert {label for label in set().union(*labels) if f'"{label}"' in shown} == labels[seat]
        assert not any(token.encode() in path.read_bytes() for path in Path("run").rglob("*.*"))


def test_a_token_is_one_seats_and_slips_over_http_cost_nothing(pairs):
    flags, metrics, turns = pairs
    with http_server(*flags, "--limit", 1, "--seat", 0, "--seat", 1, seats=[0, 1]) as (process, url, tokens):

        def status(token=None, **headers):
            request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "observe"}}
            headers |= {"Accept": "application/json"} | ({"Authorization": token} if token else {})
            return httpx2.post(url, json=request, headers=headers, trust_env=False).status_code

        own = f"Bearer {tokens[0]}"
        assert [status(each) for each in (None, "Bearer", own[:-1], f"{own}x", f"Basic {tokens[0]}")] == [401] * 5
        assert [status(own, Origin=each) for each in ("http://site.invalid", "null")] == [403, 403]
        assert (status(own, Host="site.invalid"), status(own)) == (421, 200)

        async def play():
            async with http_client(url, tokens[0]) as first, http_client(url, tokens[1]) as second:
                assert (await call(first, "observe")).startswith("You are agent 0 ")
                assert await call(second, "end_turn", failing=True) == NOT_YOUR_TURN
                assert "end_turn takes" in await call(second, "end_turn", {"seat": 0}, failing=True)
                with pytest.raises(MCPError):
                    await first.call_tool("send", {"text": TEN_MB})
                async with anyio.create_task_group() as group:
                    group.start_soon(play_to_the_end, first, turns[0])
                    group.start_soon(play_to_the_end, second, turns[1])

        anyio.run(play)
        assert process.wait(60) == 0
    (trace,) = traces()
    assert trace.stored.metrics == metrics
    assert (slips(trace, 0), slips(trace, 1)[0]) == (["The request is too large."], NOT_YOUR_TURN)


# The server's clock stands still, except in the turns of seat 1 while a file "stalled" (once) or "gone" exists.
CLOCK = """
from pathlib import Path
from calbench_eval.tools import host
ask, now = host.ClientSeat.ask, [0]
def timed(seat, view, stop):
    def clock():
        now[0] += 100 * (view.agent == 1 and (Path("stalled").exists() or Path("gone").exists()))
        return now[0]
    host.monotonic = clock
    if (turn := ask(seat, view, stop)) is None:
        Path("stalled").unlink(missing_ok=True)
    return turn
host.ClientSeat.ask = timed
"""


def test_a_stalled_client_loses_its_turn_and_one_that_has_gone_its_game(pairs):
    with http_server(*pairs[0], "--seat", 0, "--seat", 1, seats=[0, 1], before=CLOCK) as (process, url, tokens):

        async def steady():
            async with http_client(url, tokens[0]) as client:
                shown = await pass_every_turn(client)
            assert sum("You are agent 0" in each for each in shown) == 3
            assert "stopped unfinished" in shown[-1]

        async def unsteady():
            async with http_client(url, tokens[1]) as client:
                assert (await await_turn(client)).endswith("A turn may take 300 seconds.")
                await call(client, "send", {"text": "Slot 2 works."})
                Path("stalled").touch()
                await anyio.to_thread.run_sync(wait_until, lambda: not Path("stalled").exists())
                await call(client, "end_turn", failing=True)  # It was meant for the turn that is gone.
                shown = await await_turn(client)
                assert "counted as a pass: the turn was not ended in time" in shown
                while "game is over" not in shown:
                    shown = await call(client, "end_turn", {"decline": "Decision on" in shown})
            Path("gone").touch()

        together(steady, unsteady)
        assert process.wait(60) == 3
    stalled, *dropped = traces()
    rejected = {(each.agent, each.phase, each.sweep) for each in stalled.game.rounds[0].attempts if each.rejection}
    assert (stalled.stored.status, rejected, stalled.game.rounds[0].messages) == ("ok", {(1, "talk", 0)}, [])
    cause = "agent 1: its client is not there: it made no call in 300 seconds"
    assert [(each.stored.status, each.stored.error) for each in dropped] == [("errored", cause)] * 2  # Then it stops.


def test_over_stdio_ten_megabytes_cost_nothing_and_a_dropped_game_goes_on_where_it_stopped(pairs, calbench):
    flags, metrics, turns = pairs

    async def first():
        async with stdio_client(*flags, "--limit", 2) as client:
            await call(client, "observe")
            assert "Send less" in await call(client, "send", {"text": TEN_MB}, failing=True)
            await play_turns(client, turns[1] + turns[1][:2])

    async def second():
        async with stdio_client(*flags, "--limit", 2) as client:
            assert "From you to 0: My cost" in await call(client, "observe")
            await play_to_the_end(client, turns[1][2:])

    anyio.run(first)
    whole, half = traces()
    assert (whole.stored.metrics, half.stored.error) == (metrics, "agent 1: the client disconnected")
    path = next(Path("run").glob("traces/*/a.jsonl"))
    assert path.stat().st_size < 10**5
    assert "Slip of agent 1, in send: The call has 10,000,012 characters" in calbench("replay", path).out
    assert calbench("report", "run").status == 0
    anyio.run(second)
    assert [trace.stored.metrics for trace in traces()] == [metrics] * 2
    assert traces()[1].tool_calls[1][:2] == half.tool_calls[1][:2]


def test_after_a_kill_finished_games_and_played_turns_are_kept(pairs):
    flags, metrics, turns = pairs
    for play, own in ((play_turns, turns[1] + turns[1][:3]), (play_to_the_end, turns[1][3:] + turns[1])):
        with http_server(*flags, "--limit", 3, seats=[1]) as (_, url, tokens):

            async def run(url=url, tokens=tokens, play=play, own=own):
                async with http_client(url, tokens[1]) as client:
                    await play(client, own)

            anyio.run(run)
        errors = [trace.stored.error for trace in traces()]
        assert errors == ([None, "the server stopped during this game"] if play is play_turns else [None] * 3)
    assert [trace.stored.metrics for trace in traces()] == [metrics] * 3


def test_a_cancelled_call_plays_no_unseen_turn_and_an_interrupt_ends_the_calls_that_wait(pairs):
    with http_server(*pairs[0], "--seat", 0, "--seat", 1, seats=[0, 1]) as (process, url, tokens):

        async def play():
            async with http_client(url, tokens[0]) as first, http_client(url, tokens[1]) as second:
                await await_turn(first)
                async with anyio.create_task_group() as group:
                    group.start_soon(call, first, "end_turn")
                    await await_turn(second)
                    group.cancel_scope.cancel()
                await call(second, "send", {"text": "Slot 2?"})
                async with anyio.create_task_group() as group:
                    group.start_soon(call, second, "end_turn")
                    while (slip := await call(first, "end_turn", failing=True)) == NOT_YOUR_TURN:
                        pass
                    assert "not seen this turn" in slip
                    process.send_signal(SIGINT)

        anyio.run(play)
        assert (process.wait(60), "Traceback" in process.stderr.read()) == (130, False)
    assert [message.text for message in traces()[0].game.rounds[0].messages] == ["Slot 2?"]


def test_a_client_sees_the_same_whatever_the_other_calendars_hold_and_hears_of_a_crash(calbench):
    others = {"a": ". . 1 1", "b": ". . # 1000", "crash": ". . . ."}
    tasks = [scenario([row, ". . . .", row], [0, 1], [0, 2], task_id=name) for name, row in others.items()]
    save_scenarios("tasks.jsonl", tasks)
    Path("mate.py").write_text(
        "class Mate:\n    def act(self, view):\n        print('Noise')\n"
        "        assert any(view.calendar) or view.phase == 'talk'\n        return []"
    )

    async def play():
        flags = "--tasks", "tasks.jsonl", "--out", "run", "--team", "mate.py:Mate", "--words", "--nosy", 1
        async with stdio_client(*flags) as client:
            return await pass_every_turn(client)

    shown = anyio.run(play)[1:]
    assert (len(shown), shown[:4]) == (10, shown[4:8])
    assert all(part in shown[0] for part in ("no statements", "You are nosy"))
    assert (shown[3].count("game is over"), shown[-1]) == (1, f"This game was interrupted. {NO_MORE_GAMES}")
    assert {trace.policies[1] for trace in traces()} == {"mcp:in words"}


def test_calls_that_wait_together_at_a_games_end_show_the_next_game_whole(pairs):
    flags, _, turns = pairs
    shown = []

    async def play():
        async def keep(name):
            shown.append(await call(client, name))

        async with stdio_client(*flags) as client:
            await play_turns(client, [*turns[1][:-1], turns[1][-1][:-1]])
            async with anyio.create_task_group() as group:
                for name in ("end_turn", "observe"):
                    group.start_soon(keep, name)

    anyio.run(play)
    assert [each for each in shown if "game is over" not in each and not each.startswith("You are agent 1")] == []


def test_a_model_can_be_a_teammate(pairs, serve):
    flags, _, turns = pairs

    async def play():
        async with stdio_client(*flags, "--limit", 2, "--team", "llm:mock", "--base-url", serve().url) as client:
            await play_to_the_end(client, turns[1] * 2)

    anyio.run(play)
    assert [(trace.models[0], trace.stored.metrics.scheduled) for trace in traces()] == [("mock", 2)] * 2


@pytest.mark.slow
def test_a_client_earns_a_scorecard_and_only_five_clients_play_the_track_self(calbench, monkeypatch, read_csv):
    monkeypatch.setitem(PRESETS, "small", (2, 2, 2, 2))
    before = "from calbench_eval.benchmarking.design import PRESETS; PRESETS['small'] = (2, 2, 2, 2)"
    flags = "--benchmark", "--name", "mute", "--out", "run", "--seed", 5

    async def alone():
        async with stdio_client(*flags, before=before) as client:
            await pass_every_turn(client)

    anyio.run(alone)
    rows = read_csv("run/scorecard.csv")
    assert [(row["tasks"], row["lost"], row["note"][:10]) for row in rows] == [
        ("0", "0", "not played"),
        *[("2", "0", "")] * 3,
    ]
    assert (rows[1]["agent"], rows[1]["scored_on"], verify("run").problems) == ("mcp:mute", "score", [])
    benchmark(type("Model", (), {"calls_model": True, "act": lambda *_: []}), out="idle", preset="small", seed=5)
    for folders in (("run", "idle"), ("idle", "run")):
        assert [(gap.track, gap.normalised.mean) for gap in compare(*folders)] == [
            (row["track"], 0) for row in rows[1:]
        ]

    with http_server(*flags, seats=range(5), before=before) as (process, url, tokens):

        def player(token):
            async def play():
                async with http_client(url, token) as client:
                    await pass_every_turn(client)

            return play

        together(*map(player, tokens.values()))
        assert process.wait(60) == 0
    assert (read_csv("run/scorecard.csv")[0]["tasks"], verify("run").problems) == ("2", [])
    next(Path("run").glob("traces/*/self-*")).unlink()
    assert "the game is missing" in verify("run").problems[0]


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        ("--seat 5", "--seat: should be a seat from 0 to 4"),
        ("--seat 1 --seat 1", "--seat: '1' is given 2 times"),
        ("--team imap,sieve", "--team: give one teammate, or one for each of the 4 seats"),
        ("--team mcp", "--team: give one teammate"),
        ("--name a,b", "--name: should be text with no comma"),
        ("--turn-seconds 0", "--turn-seconds: should be above 0"),
        ("--turn-seconds nan", "--turn-seconds: should be above 0"),
        ("--token-budget 5", "--token-budget: is for teammates"),
        ("--benchmark", "--benchmark: needs --out"),
        ("--benchmark --out run --max-sweeps 3", "--max-sweeps: cannot go with --benchmark"),
    ],
)
def test_bad_flags_are_refused_before_anything_listens(calbench, flags, problem):
    result = calbench("serve", "--http", 0, *flags.split())
    assert (result.status, result.err.startswith(f"error: {problem}"), list(Path().iterdir())) == (2, True, [])


def test_a_port_that_is_taken_is_named(calbench, dead_url):
    result = calbench("serve", "--http", urlsplit(dead_url).port)
    assert (result.status, result.err.startswith("error: --http: cannot listen on 127.0.0.1")) == (2, True)


def test_eval_says_that_an_outside_agent_needs_the_server(calbench):
    result = calbench("eval", "--team", "mcp", "--limit", 1)
    assert (result.status, "only in calbench serve" in result.err) == (2, True)
