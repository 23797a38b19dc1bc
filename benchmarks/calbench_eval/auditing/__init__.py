"""Estimates from below what exposure bounds from above, by training an eavesdropper. See docs/reference/leakage.md."""
