"""A harness that asks the model for one reply, and offers it a seat's tools. The environment answers the calls.

verifiers' own harnesses download `uv` and packages, and most of them give the model a shell.
"""

from typing import Any

import verifiers.v1 as vf
from openai import APIStatusError, AsyncOpenAI, DefaultAsyncHttpxClient
from verifiers.v1.dialects.chat import message_to_wire

from calbench_agents.llm.errors import ContextOverflowError, classify_error
from calbench_env.text.tools import describe_tools

OVERFLOW = "context_overflow"
_RETRIES = 9  # As in `calbench eval`.
_FUNCTIONS = describe_tools()


class ToolsHarness(vf.Harness[vf.HarnessConfig]):
    APPENDS_SYSTEM_PROMPT = SUPPORTS_RESUME = True
    EXECUTES_CODE = NEEDS_CONTAINER = False

    async def launch(
        self, ctx: Any, trace: Any, runtime: Any, endpoint: str, secret: str, mcp_urls: Any, data: vf.TaskData
    ) -> vf.ProgramResult:
        system, prompt = self.resolve_prompt(data)
        chat = [vf.SystemMessage(content=system)] if system else []
        chat += [vf.UserMessage(content=prompt)] if isinstance(prompt, str) else prompt
        tools = [{"type": "function", "function": function} for function in _FUNCTIONS]
        body = {"model": ctx.model, "messages": [message_to_wire(message) for message in chat], "tools": tools}
        # `endpoint` is verifiers' recorder, over plain HTTP on loopback, so it needs no certificates and no proxy.
        http = DefaultAsyncHttpxClient(verify=False, trust_env=False)
        client = AsyncOpenAI(base_url=endpoint, api_key=secret, timeout=None, max_retries=_RETRIES, http_client=http)
        async with client:
            try:
                await client.post("/chat/completions", body=body, cast_to=object)
            except APIStatusError as error:
                cause = classify_error(error.status_code, error.body, {}, ())
                if not (trace.num_turns and isinstance(cause, ContextOverflowError)):
                    raise
                trace.info[OVERFLOW] = True  # The seat forfeits. As an error, it would let a model escape a bad score.
        return vf.ProgramResult(0, "", "")
