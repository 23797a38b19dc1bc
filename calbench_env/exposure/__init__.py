"""Exposure: what others could work out about a calendar. Change one cell, play again, and see who could notice.

`measure` is that loop, `cells` makes the changes, and `replay` finds who notices. See docs/reference/leakage.md.
"""
