"""Tournaments: who sits with whom, and what each policy adds to its team."""
