"""Measures what talk really gives away, by training an eavesdropper on it. See docs/audit.md."""
