"""Exposure: what others could work out about a calendar. Change one slot, play again, and see who could notice.

Start with `measure.py`. docs/reference/leakage.md has the definition and its limits.
"""
