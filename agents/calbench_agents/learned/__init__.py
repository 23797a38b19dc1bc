"""Trained networks as policies, needing only NumPy. See docs/reference/learned.md."""
