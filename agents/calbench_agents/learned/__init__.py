"""Trained networks as policies, needing only NumPy. See docs/reference/learned.md."""

from calbench_agents.learned.policy import Learned

__all__ = ["Learned"]
