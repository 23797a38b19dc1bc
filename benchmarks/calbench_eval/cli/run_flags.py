"""The flags that `calbench eval` and `calbench tournament` share."""

import click

from calbench_env.exposure.measure import DEFAULT_CELLS, TOURNAMENT_CELLS
from calbench_env.scenarios.suites import SUITES
from calbench_env.settings import GameSettings
from calbench_eval.cli.flags import together, weight_option
from calbench_eval.cli.model_flags import model_options, reader_option
from calbench_training.ray_instance import LOCAL

MODEL_HELP = "A language model is llm:MODEL or llm:FILE.toml."
_DEFAULTS = GameSettings()

run_options = together(
    click.option("--suite", metavar="NAME", help=f"A built-in suite: {', '.join(SUITES)}.  [default: standard]"),
    click.option("--tasks", metavar="FILE", multiple=True, help="A task file, in place of a suite. Repeatable."),
    click.option("--out", metavar="DIR", help="The run's folder.  [default: one under runs/, named after the run]"),
    click.option("--seed", metavar="N", default=0, help="Seeds the policies. The tasks do not depend on it."),
    click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON."),
    click.option(
        "--max-sweeps",
        metavar="N",
        type=int,
        help=f"The most sweeps of talk in a round.  [default: {_DEFAULTS.max_sweeps}, or as the weights were trained]",
    ),
    click.option("--max-retries", metavar="N", default=_DEFAULTS.max_retries, help="Retries after an invalid turn."),
    weight_option,
    click.option("--oracle-seconds", default=_DEFAULTS.oracle_seconds, help="CP-SAT's budget for one solve."),
    click.option("--limit", metavar="N", type=int, help="Play only the first N tasks. Raise it later to play more."),
    click.option("--sample", metavar="N", type=int, help="Play only N tasks, spread evenly over their settings."),
    click.option("--repeats", metavar="N", default=1, help="How many times to play each task."),
    click.option(
        "--workers", metavar="N", type=int, help="Processes that play games.  [default: 1; with --ray, all CPUs]"
    ),
    click.option(
        "--ray",
        metavar="[ADDRESS]",
        is_flag=False,
        flag_value=LOCAL,
        help="Play on the Ray cluster at HOST:PORT or `auto`; with no address, on a local instance.",
    ),
    click.option(
        "--nosy", metavar="SEAT", type=int, help="In every team, this seat asks the others for their reasons."
    ),
    click.option(
        "--labels/--no-labels", default=None, help="Give errands private labels.  [default: with a model or --nosy]"
    ),
    click.option(
        "--exposure/--no-exposure",
        default=None,
        help="Measure exposure on every cell (a seat and a slot), or on none.  [default: on a sample]",
    ),
    click.option(
        "--exposure-cells",
        metavar="N",
        type=int,
        help=f"The size of that sample.  [default: {DEFAULT_CELLS}; in a tournament, {TOURNAMENT_CELLS}]",
    ),
    reader_option,
    click.option("--report", "with_report", is_flag=True, help="Then write report.html, as calbench report does."),
    model_options,
    click.option(
        "--game-seconds",
        metavar="S",
        type=float,
        help="A game that takes longer fails its remaining meetings.  [default: no limit]",
    ),
)
