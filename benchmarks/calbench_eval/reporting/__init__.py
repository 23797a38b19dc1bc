"""Builds `calbench report`: a self-contained HTML page, with its plots and tables also saved as files."""
