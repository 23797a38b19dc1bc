"""Exposure: how much a policy's messages depend on its calendar, measured by counterfactual replay.

Start with `measure.py`. docs/reference/leakage.md has the definition and its limits.
"""
