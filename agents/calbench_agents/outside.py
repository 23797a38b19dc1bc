"""The policy `mcp`, which stands for an agent that connects to `calbench serve`."""

from typing import Self

from calbench_agents.llm.errors import FatalCallError
from calbench_agents.policy import Policy
from calbench_env import Turn, View

NAME = "mcp"


class Outside(Policy):
    """Holds a seat in a run's plan, until the server puts a client there. `mcp:NAME` tells agents apart in reports."""

    calls_model = True

    @classmethod
    def from_spec(cls, argument: str) -> Self:
        return cls()

    def act(self, view: View) -> Turn:
        raise FatalCallError(f"{NAME} is an agent that connects from outside, so it plays only in calbench serve")


def is_outside(spec: str) -> bool:
    return spec.partition(":")[0] == NAME
