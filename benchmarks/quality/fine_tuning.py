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
from calbench_eval.cli.console import run_command

_GAME = "--rotate --no-labels --no-exposure --max-sweeps 4 --max-retries 1"
_MODEL = "--prompt-version compact --max-tokens 80 --temperature 0 --concurrency 1 --api-key-env="
_WHOLE = ("policy", "games", "replies", "readable", "accepted", "success", "excess cost", "VPS", "score")
_OWN = ("policy", "seat 0", "seat 1", "seat 2", "leading", "following")

Row = dict[str, str]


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
@click.option("--dtype", default="float32", help="bfloat16 is quicker, if the CPU has instructions for it.")
@click.argument("flags", nargs=-1, type=click.UNPROCESSED)
def play(model: str | None, dtype: str, flags: Sequence[str]) -> None:
    """Serve the model, and run `calbench eval` with FLAGS, such as --tasks and --out."""
    command = [sys.executable, "-m", "calbench_eval", "eval", *_GAME.split()]
    if model is None:
        sys.exit(subprocess.call([*command, "--team", "imap", "--team", "silent,imap,imap", *flags]))
    from greedy_server import serving

    with serving(model, dtype) as url:
        team = ["--team", "llm:model,imap,imap", "--base-url", url]
        sys.exit(subprocess.call([*command, *team, *_MODEL.split(), *flags]))


@main.command()
@click.argument("runs", nargs=-1, type=Path)
def table(runs: Sequence[Path]) -> None:
    """Print Markdown tables, with a row for each policy that took the seat."""
    whole, own = [_header(_WHOLE)], [_header(_OWN)]
    for run in runs:
        rounds = _by_policy(run / "rounds.csv")
        for policy, games in _by_policy(run / "games.csv").items():
            if any(not game["score"] for game in games):
                raise click.ClickException(f"{run} has games that did not finish")
            name = run.name if policy.startswith("llm:") else policy
            whole.append(_row([name, *_whole_games(games)]))
            own.append(_row([name, *_own_meetings(rounds[policy])]))
    click.echo("\n".join([*whole, "", *own]))


def _by_policy(path: Path) -> dict[str, list[Row]]:
    """Group a CSV file's rows by the policy that plays among IMAP."""
    groups = defaultdict(list)
    with path.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            groups[next((spec for spec in row["team"].split(",") if spec != "imap"), "imap")].append(row)
    return groups


def _whole_games(games: Sequence[Row]) -> list[str]:
    calls, bad = (sum(int(game[name] or 0) for game in games) for name in ("calls", "bad_replies"))
    rejected = sum(int(game["invalid_turns"]) for game in games)
    success, excess, leaked, score = (
        fmean(float(game[name]) for game in games) for name in ("success_rate", "excess_cost", "vps", "score")
    )
    replies = [f"{calls:,}", f"{1 - bad / calls:.1%}", f"{1 - rejected / calls:.1%}"] if calls else [""] * 3
    return [str(len(games)), *replies, f"{success:.1%}", f"{excess:.1f}", f"{leaked:.2f}", f"{score:.3f}"]


def _own_meetings(rounds: Sequence[Row]) -> list[str]:
    """How many of the meetings that the policy attends were scheduled, by its seat and by its role."""
    scheduled = defaultdict(list)
    for row in rounds:
        team, participants = row["team"].split(","), [int(agent) for agent in row["participants"].split()]
        for seat in participants:
            if team == ["imap"] or team[seat] != "imap":
                for column in (f"seat {seat}", "leading" if seat == min(participants) else "following"):
                    scheduled[column].append(not row["failure"])
    return [f"{sum(scheduled[column])} of {len(scheduled[column])}" for column in _OWN[1:]]


def _header(names: Sequence[str]) -> str:
    return _row(names) + "\n" + "|---" * len(names) + "|"


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


@main.command()
@click.argument("out", type=Path)
def replay(out: Path) -> None:
    """Compare the rewards that trl_grpo.py logged in OUT with a replay of its games."""
    games = [json.loads(line) for line in (out / "rewards.jsonl").read_text("utf-8").splitlines()]
    gaps = [abs(load_trace(out / "traces" / game["trace"]).rescore().score - game["reward"]) for game in games]
    click.echo(f"{len(games)} games. The largest gap between a reward and its replay is {max(gaps):g}.")
    sys.exit(max(gaps) > 1e-9)


if __name__ == "__main__":
    run_command(main)
