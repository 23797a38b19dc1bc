"""Measures how much messages reveal, by training an eavesdropper on them. See docs/reference/audit.md."""
