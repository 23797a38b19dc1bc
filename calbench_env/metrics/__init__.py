"""The metrics of a game: cost, privacy leakage and the score."""
