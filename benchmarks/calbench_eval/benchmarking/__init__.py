"""The benchmark: its tasks and tracks, its run, its scorecard, and the check of a submitted folder."""
