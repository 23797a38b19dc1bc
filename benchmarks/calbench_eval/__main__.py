"""`python -m calbench_eval` is the `calbench` command."""

from calbench_eval.cli import main

main()
