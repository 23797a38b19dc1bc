"""The environment: one game, with a conversation and a reward for each seat of the model."""

import json
import os
from asyncio import get_running_loop, to_thread
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import verifiers.v1 as vf
from pydantic import Field
from verifiers.v1.configs.client import DEFAULT_PRIME_INFERENCE_URL

from calbench_agents.llm.settings import server_of
from calbench_env import InputError, Scenario
from calbench_env.settings import GameSettings
from calbench_env.text.tools import SeatTools, ToolError, after_waiting, call_tool
from calbench_eval.results.folder import file_name
from calbench_eval.tools.game import ToolGame
from calbench_eval.verifiers_env.harness import OVERFLOW, ToolsHarness

_METRICS = ("success_rate", "excess_cost", "vps", "messages", "invalid_turns")


class SeatsConfig(vf.EnvConfig):
    agent: vf.AgentConfig = vf.AgentConfig(runtime=vf.SubprocessConfig())
    seats: list[int] = Field([1], min_length=1)
    """The model's seats. Each has its own conversation and reward."""
    teammates: str = "imap"
    """One policy for the other seats, or one for each, joined by commas."""
    reward_mode: Literal["team", "individual"] = "team"
    """Whether every seat is paid the team's score, or each its own."""
    words: bool = False
    """Allow the model no typed statements."""
    game: dict[str, Any] = Field(default_factory=dict)
    """The game's settings, such as `{"max_sweeps": 4, "weights": {"vps": 0.6}}`."""
    seed: int = Field(0, ge=0)
    """Seeds the teammates, as in `calbench eval`."""
    max_replies: int = Field(30, ge=1)
    """A seat forfeits if it has not ended a turn after this many replies."""
    out: Path | None = None
    """A folder for CalBench's own traces."""
    prime: bool = False
    """Let verifiers use Prime Intellect's services, as it does by default: its models, and the upload of results."""


class SeatsEnv(vf.Env[SeatsConfig]):
    def __init__(self, config: SeatsConfig) -> None:
        super().__init__(config)
        if not config.prime:
            os.environ["PRIME_RUNS_MODE"] = "disabled"  # The only way for an environment to turn off `--push`.
        try:
            self._check()
        except (InputError, OSError) as error:
            raise SystemExit(f"error: {error}") from None  # The runner prints any other error as a traceback.

    def _check(self) -> None:
        harness = vf.load_harness(self.config.agent_harnesses()["agent"])
        if not isinstance(harness, ToolsHarness) or self.config.agent.runtime.type != "subprocess":
            raise InputError("agent: keep CalBench's harness and the subprocess runtime; the model runs no code")
        for task in {(task.num_agents, task.num_slots): task for task in self.taskset.scenarios.values()}.values():
            self._table(task)
        if self.config.out:
            self.config.out.mkdir(parents=True, exist_ok=True)

    def _table(self, task: Scenario) -> ToolGame:
        own, settings = self.config, dict(GameSettings(**self.config.game))
        return ToolGame(task, own.seats, own.teammates, seed=own.seed, statements=not own.words, **settings)

    async def setup(self, agents: vf.Agents) -> None:
        ctx, default = agents.agent.ctx, vf.EvalClientConfig()
        at_prime = server_of(ctx.client.base_url) in map(server_of, (DEFAULT_PRIME_INFERENCE_URL, default.base_url))
        if not at_prime and ctx.client.api_key_var == default.api_key_var:  # Prime's key is only for Prime's server.
            agents.agent.ctx = replace(ctx, client=ctx.client.model_copy(update={"api_key_var": ""}))
        if at_prime and not self.config.prime:
            get_running_loop().set_exception_handler(lambda *_: None)  # Or the exit is logged with a traceback.
            raise SystemExit("error: give the model's address as --client.base-url, or --env.prime for Prime's models")

    async def run(self, task: vf.Task, agents: vf.Agents) -> None:
        # Teammates and the oracle can be slow, so they run in threads, beside the other games.
        table = await to_thread(self._table, self.taskset.scenarios[task.data.id])
        async with AsyncExitStack() as stack:  # An error fails every seat's trace, and none gets a reward.
            chats = {seat: await stack.enter_async_context(agents.agent.interaction(task)) for seat in table.tools}
            players = {seat: self._play(table, seat, chat) for seat, chat in chats.items()}
            while not table.game.over:
                if not await anext(players[seat := table.game.agent], False):
                    await to_thread(table.stop, seat)
                table.advance()  # Raises if a teammate has crashed.
            metrics = await to_thread(table.finish)
        overflowed = any(OVERFLOW in chat.trace.info for chat in chats.values())
        for seat, chat in chats.items():
            chat.trace.info["seat"] = seat
            if not chat.trace.num_turns:  # The seat had no turn. verifiers leaves such a trace out of its means.
                chat.trace.agent.trainable = False
                continue
            paid = metrics if self.config.reward_mode == "team" else metrics.agents[seat]
            chat.trace.record_reward("score", paid.score)
            chat.trace.record_metrics({name: getattr(metrics, name) for name in _METRICS} | {OVERFLOW: overflowed})
        if self.config.out:
            name = f"{file_name(task.data.id)}-{chats[min(chats)].trace.id}.jsonl"
            await to_thread(table.save_trace, self.config.out / name, agents.agent.ctx.model)

    async def _play(self, table: ToolGame, seat: int, chat: vf.Interaction) -> AsyncIterator[bool]:
        """Play a seat until its model stops. It yields whenever the game is over or another seat is to act."""
        game, results, replies = table.game, None, Counter[object]()
        while replies[turn := (len(game.rounds), game.phase, game.sweep)] < self.config.max_replies:
            replies[turn] += 1
            if not (calls := await _next_calls(chat, seat, results)):
                return
            results = []
            for call in calls:
                text = await to_thread(_answer, table.tools[seat], call)
                if game.over or game.agent != seat:
                    yield True
                    text = after_waiting(table.tools[seat])
                results.append(vf.ToolMessage(tool_call_id=call.id, content=text))


async def _next_calls(chat: vf.Interaction, seat: int, results: list[vf.ToolMessage] | None) -> list[vf.ToolCall]:
    """The tool calls of the model's next reply. There are none at a limit on its turns, tokens or context."""
    segment, trace = await chat.turn(results), chat.trace
    if trace.errors or trace.is_timeout:
        cause = trace.errors[-1].message if trace.errors else trace.stop_condition
        raise vf.EnvError(f"the game has no score, since the model of seat {seat} failed: {cause}")
    if segment.messages and trace.calls[-1].finish_reason == "length":  # Its calls may be drafts, or half written.
        return []
    return [call for message in segment.messages for call in message.tool_calls or ()]


def _answer(tools: SeatTools, call: vf.ToolCall) -> str:
    try:
        arguments = json.loads(call.arguments or "{}")
    except (ValueError, RecursionError):
        arguments = None
    try:
        if not isinstance(arguments, dict):
            raise ToolError("The arguments should be a JSON object. Make the call again.")
        return call_tool(tools, call.name, arguments)
    except ToolError as error:
        return f"Error: {error}"
