"""`calbench benchmark` and `calbench verify`."""

from functools import partial
from typing import Any

import click

from calbench_env.io.cores import usable_cores
from calbench_env.render import printable
from calbench_eval.benchmarking.compare import compare, gaps_table
from calbench_eval.benchmarking.design import PRESETS
from calbench_eval.benchmarking.run import plan_benchmark, play_benchmark
from calbench_eval.benchmarking.scorecard import FILE, scorecard_tables
from calbench_eval.benchmarking.verify import verify
from calbench_eval.cli.console import counting, errors_name_flags, print_json, print_tables, say
from calbench_eval.cli.evaluate import print_run, run_from_flags
from calbench_eval.cli.flags import json_option, option, playing_options, run_settings

_PRESET_HELP = f"How many games: {', '.join(f'{sum(counts)} for {name}' for name, counts in PRESETS.items())}."
_MOST_PROBLEMS = 20
_MOST_WORKERS = 4  # By default. Each holds its own copy of the agent.


def _seed(text: str) -> int:
    return int(text, 0)


@click.command("benchmark")
@click.argument("spec")
@option("--out DIR", "The run's folder, which is the submission.", required=True)
@click.option("--preset", type=click.Choice(list(PRESETS)), default="standard", help=_PRESET_HELP)
@option("--seed SEED", "Repeat a scorecard's draw, to pair agents.", "a new one, or the folder's", type=_seed)
@click.option("--replay-anyway", is_flag=True, help="Measure exposure even if the agent is slow or calls a server.")
@playing_options(f"all cores, up to {_MOST_WORKERS}")
def benchmark_command(spec: str, preset: str, replay_anyway: bool, **flags: Any) -> None:
    """Score one agent with itself and among others, beside the built-in policies.

    SPEC is a policy name, learned:PATH, package.module:Class, file.py:Class, llm:MODEL or llm:FILE.toml. Run the same
    command again to resume. The exit status is 3 if games were lost to a provider or a budget.
    """
    if flags["workers"] is None and flags["ray"] is None:
        flags["workers"] = min(usable_cores(), _MOST_WORKERS)
    with errors_name_flags({"team": "spec"}):
        options = run_settings(flags)[0]
        planner = partial(plan_benchmark, spec, flags["out"], preset, flags["seed"], options, replay_anyway)
        plan, run = run_from_flags(flags, options, lambda _: planner(), play_benchmark)
    print_run(flags, plan, run, lambda: print_tables(scorecard_tables(run.scorecard).values()))


@click.command("verify")
@click.argument("folder", metavar="DIR")
@json_option
def verify_command(folder: str, as_json: bool) -> None:
    """Check a benchmark's scorecard against its games, with no policy and no key.

    The exit status is 1 if anything does not match.
    """
    with counting("Checking") as on_task:
        verdict = verify(folder, on_task)
    if as_json:
        print_json(verdict)
    elif verdict.problems:
        click.echo("\n".join(map(printable, verdict.problems[:_MOST_PROBLEMS])))
    else:
        print_tables([scorecard_tables(verdict.scorecard)["scorecard"]])
        click.echo(f"{FILE} is confirmed. The other CSV files are not checked, and these are taken on trust:")
        click.echo("\n".join(f"- {each}" for each in verdict.on_trust))
    if verdict.problems:
        say(f"error: {FILE} is not confirmed: {len(verdict.problems):,} problem(s)")
        click.get_current_context().exit(1)


@click.command("compare")
@click.argument("first", metavar="DIR")
@click.argument("second", metavar="OTHER_DIR")
@json_option
def compare_command(first: str, second: str, as_json: bool) -> None:
    """Pair two benchmarks task by task, and show how far the first is above the second.

    Both must have the same --seed and --preset.
    """
    gaps = compare(first, second)
    if as_json:
        print_json(gaps)
    else:
        print_tables([gaps_table(f"{first} minus {second}", gaps)])
