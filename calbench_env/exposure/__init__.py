"""Exposure: what others could work out about a calendar. Change one cell, play again, and see who could notice."""
