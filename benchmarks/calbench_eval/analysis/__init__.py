"""Loads finished runs from their traces, and computes leaderboards and tables for the report and for pandas."""
