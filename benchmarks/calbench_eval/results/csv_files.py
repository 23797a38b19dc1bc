"""Shim."""

from calbench_eval.results.rows import CsvFiles, csv_lines  # noqa: F401
