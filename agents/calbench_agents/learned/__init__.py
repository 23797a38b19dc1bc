"""Trained networks as policies, on NumPy alone. See docs/training.md."""

from calbench_agents.learned.policy import Learned

__all__ = ["Learned"]
