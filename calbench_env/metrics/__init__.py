"""What is measured: leakage, the score, and the figures of a game."""
