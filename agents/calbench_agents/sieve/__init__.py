"""Sieve: asks about one slot at a time, for as long as an answer is worth its price. See docs/sieve.md."""

from calbench_agents.sieve.policy import Sieve

__all__ = ["Sieve"]
