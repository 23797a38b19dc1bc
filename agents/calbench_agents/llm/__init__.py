"""Language models as policies."""

from calbench_agents.llm.errors import ContextOverflowError
from calbench_agents.llm.policy import Llm

__all__ = ["ContextOverflowError", "Llm"]
