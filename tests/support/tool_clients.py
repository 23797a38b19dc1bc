"""Plays typed turns through a seat's tools, in this process or as the MCP SDK's own client."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager

from mcp import Client, StdioServerParameters
from mcp.client.oauth import BearerAuth

import calbench_env
from calbench_agents import make_policy
from calbench_env import Phase, Reschedule, Send
from calbench_env.io.validation import statement_to_json
from calbench_env.text.tools import NO_MORE_GAMES, NOT_YOUR_TURN
from helpers import start_command


def calls_of(turn, phase):
    """The name and arguments of each call that plays a turn."""
    for action in turn:
        if isinstance(action, Send):
            statements = list(map(statement_to_json, action.statements))
            yield "send", {"to": list(action.to), "text": action.text, "statements": statements}
        elif isinstance(action, Reschedule):
            yield "move", {"from_slot": action.from_slot, "to_slot": action.to_slot}
        else:
            yield "schedule", {"slot": action.slot}
    yield "end_turn", {"decline": True} if phase is Phase.DECISION and not turn else {}


def through_text_env(task, specs):
    """The metrics of a game in `text_env`, and for each seat the calls of each of its turns."""
    env, policies = calbench_env.text_env(scenarios=[task]), list(map(make_policy, specs))
    env.reset()
    turns = [[] for _ in specs]
    while not env.game.over:
        view = env.view()
        env.step(turn := policies[view.agent].act(view))
        turns[view.agent].append(list(calls_of(turn, view.phase)))
    return env.metrics(), turns


def stdio_client(*flags, before="", **options):
    code = f"import calbench_eval.cli as cli\n{before}\ncli.main()"
    args = ["-c", code, "serve", *map(str, flags)]
    return Client(StdioServerParameters(command=sys.executable, args=args, env=dict(os.environ)), **options)


@contextmanager
def http_server(*flags, seats, before=""):
    """Yields the process, its URL and each seat's token."""
    with start_command("serve", "--http", 0, *flags, before=before, stdout=subprocess.PIPE) as process:
        try:
            lines = [re.fullmatch(r"Seat (\d): (\S+) .* Bearer (\S+)\n", process.stderr.readline()) for _ in seats]
            yield process, lines[0][2], {int(line[1]): line[3] for line in lines}
        finally:
            process.kill()


def http_client(url, token, **options):
    return Client(url, auth=BearerAuth(token), **options)


async def call(client, name, arguments=None, failing=False):
    result = await client.call_tool(name, arguments or {})
    assert result.is_error == failing, result
    return result.content[0].text


async def await_turn(client, shown=NOT_YOUR_TURN):
    while shown == NOT_YOUR_TURN or "next game" in shown:
        shown = await call(client, "observe")
    return shown


async def play_turns(client, turns):
    """Play each turn when it comes, and return the last result."""
    shown = NOT_YOUR_TURN
    for turn in turns:
        await await_turn(client, shown)
        for name, arguments in turn:
            shown = await call(client, name, arguments)
    return shown


async def play_to_the_end(client, turns):
    assert (await await_turn(client, await play_turns(client, turns))).endswith(NO_MORE_GAMES)


async def pass_every_turn(client):
    """Say nothing and decline each meeting, until no game is left. Returns all that was shown."""
    shown = [NOT_YOUR_TURN]
    while not (now := await await_turn(client, shown[-1])).endswith(NO_MORE_GAMES):
        shown += [now, await call(client, "end_turn", {"decline": "\nDecision on" in f"\n{now}"})]
    return shown
