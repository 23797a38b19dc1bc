"""Worker processes that play a run's games, on this machine or on a Ray cluster."""
