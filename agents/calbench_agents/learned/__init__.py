"""Trained networks as policies, needing only NumPy. See docs/reference/learned.md."""

from calbench_agents.learned.policy import Emergent, Learned

__all__ = ["Emergent", "Learned"]
