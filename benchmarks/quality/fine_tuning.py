"""The measuring steps of fine_tuning.sh."""

import csv
import json
import subprocess
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import click

from calbench_env import Scenario, load_scenarios, load_trace, save_scenarios
from calbench_eval.cli.errors import run_command

_GAME = "--rotate --no-labels --max-sweeps 4 --max-retries 1"
_MODEL = "--prompt-version compact --max-tokens 80 --temperature 0 --concurrency 1 --api-key-env="


@click.group()
def main() -> None:
    """Measure a small language model in each seat among IMAP."""


@main.command()
@click.argument("candidates", type=Path)
@click.option("--seen", required=True, type=Path, help="The training tasks.")
@click.option("--count", default=50)
@click.option("--out", required=True, type=Path)
def unseen(candidates: Path, seen: Path, count: int, out: Path) -> None:
    """Keep COUNT tasks that differ from all training tasks and from each other. A small game repeats itself."""
    known = set(map(_content, load_scenarios(seen)))
    tasks = load_scenarios(candidates)
    fresh = list({_content(task): task for task in tasks if _content(task) not in known}.values())
    if len(fresh) < count:
        raise click.ClickException(f"only {len(fresh)} of the tasks in {candidates} are new")
    save_scenarios(out, fresh[:count])
    click.echo(f"{len(fresh)} of {len(tasks)} tasks are new. Wrote {count} to {out}")


def _content(task: Scenario) -> str:
    calendars = [[item and item.cost for item in calendar] for calendar in task.calendars]
    return repr((calendars, [meeting.participants for meeting in task.meetings]))


@main.command(context_settings={"ignore_unknown_options": True})
@click.option("--model", help="A chat model's folder or name.  [default: play imap and silent]")
@click.argument("flags", nargs=-1, type=click.UNPROCESSED)
def play(model: str | None, flags: Sequence[str]) -> None:
    """Serve the model, and run `calbench eval` with FLAGS, such as --tasks and --out."""
    command = [sys.executable, "-m", "calbench_eval", "eval", *_GAME.split()]
    if model is None:
        sys.exit(subprocess.call([*command, "--team", "imap", "--team", "silent,imap,imap", *flags]))
    from greedy_server import serving

    with serving(model) as url:
        team = ["--team", "llm:model,imap,imap", "--base-url", url]
        sys.exit(subprocess.call([*command, *team, *_MODEL.split(), *flags]))


@main.command()
@click.argument("runs", nargs=-1, type=Path)
def table(runs: Sequence[Path]) -> None:
    """Print a Markdown row for each team of each run."""
    click.echo(
        "| run | team | games | replies | readable | success | excess cost | strict score |\n" + "|---" * 8 + "|"
    )
    for run in runs:
        teams = defaultdict(list)
        with (run / "games.csv").open(encoding="utf-8", newline="") as file:
            for game in csv.DictReader(file):
                teams[game["team"]].append(game)
        for team, games in teams.items():
            if any(game["status"] != "ok" for game in games):
                raise click.ClickException(f"{run} has games that did not finish")
            calls, bad = (sum(int(game[name] or 0) for game in games) for name in ("calls", "bad_replies"))
            success, excess, score = (
                fmean(float(game[name]) for game in games) for name in ("success_rate", "excess_cost", "score_strict")
            )
            replies = f"{calls} | {1 - bad / calls:.1%}" if calls else " | "
            figures = f"{success:.0%} | {excess:.1f} | {score:.3f}"
            click.echo(f"| {run.name} | `{team}` | {len(games)} | {replies} | {figures} |")


@main.command()
@click.argument("out", type=Path)
def replay(out: Path) -> None:
    """Compare the rewards that trl_grpo.py logged in OUT with a replay of its games."""
    games = [json.loads(line) for line in (out / "rewards.jsonl").read_text("utf-8").splitlines()]
    gaps = [abs(load_trace(out / "traces" / game["trace"]).rescore().score_strict - game["reward"]) for game in games]
    click.echo(f"{len(games)} games. The largest gap between a reward and its replay is {max(gaps):g}.")
    sys.exit(max(gaps) > 1e-9)


if __name__ == "__main__":
    run_command(main)
