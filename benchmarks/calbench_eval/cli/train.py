"""`calbench train`."""

import shlex
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click
from rich.progress import Progress

import calbench_training
from calbench_agents.loading.teams import Team
from calbench_env.errors import FieldError, InputError
from calbench_env.io.validation import parse_pairs
from calbench_env.render.text import printable
from calbench_eval.cli.errors import errors_name_flags
from calbench_eval.cli.evaluate import eval_command
from calbench_eval.cli.flags import parse_weights, weight_option
from calbench_eval.cli.generate import generate_command, parse_costs
from calbench_eval.cli.progress import progress_bar, running_policies
from calbench_training.ray_instance import require_rllib
from calbench_training.recipe import Recipe, built_in_recipes, load_recipe, merged

# The recipe setting that each flag overrides.
_SETTINGS = {
    "teacher": "imitation.teacher",
    "teammates": "teammates",
    "start_from": "start_from",
    "steps": "ppo.steps",
    "seed": "seed",
    "agents": "env.num_agents",
    "slots": "env.num_slots",
    "meetings": "env.num_meetings",
    "costs": "env.costs",
}
_HEADING = f"{'':<10}{'steps':>12}{'minutes':>9}{'success':>9}{'excess cost':>13}{'VPS':>7}{'messages':>10}  "


@click.command("train")
@click.argument("recipe", default="quick")
@click.option("--out", metavar="DIR", help="The run's folder.  [default: runs/train-DIGEST, a digest of the recipe]")
@click.option("--teacher", metavar="SPEC", help="Imitate this team first; `none` starts from scratch.")
@click.option("--teammates", metavar="SPEC", help="Train one seat, with these in the others; `none` is self-play.")
@click.option("--start-from", metavar="PATH", help="Start from these weights. Skips imitation without --teacher.")
@click.option("--steps", metavar="N", type=int, help="How many steps of PPO.")
@click.option("--seed", metavar="N", type=int, help="Seeds the network and the training games.")
@click.option("--agents", metavar="N", type=int, help="The number of agents.")
@click.option("--slots", metavar="N", type=int, help="The number of slots.")
@click.option("--meetings", metavar="N", type=int, help="The number of meetings.")
@click.option("--costs", metavar="MIX", type=parse_costs, help="uniform, varied, or as in 1,10,100.")
@weight_option
@click.option("--set", "others", metavar="KEY=VALUE", multiple=True, help="Any setting, as ppo.envs=64. Repeatable.")
@click.option("--device", metavar="NAME", default="cpu", help="cpu, cuda or cuda:N.")
@click.option("--threads", metavar="N", type=int, help="PyTorch's threads.  [default: one for each core]")
@click.option("--ray", metavar="ADDRESS", help="A cluster for RLlib's runners.  [default: a local instance]")
def train_command(
    recipe: str,
    out: str | None,
    weights: tuple[str, ...],
    others: tuple[str, ...],
    device: str,
    threads: int | None,
    ray: str | None,
    **flags: Any,
) -> None:
    """Train a negotiator with PPO.

    RECIPE is a TOML file or one of {recipes}; flags override its settings. Run the same command again to resume.
    """
    if out is not None and "," in out:
        raise InputError("--out: cannot hold a comma, since no SPEC could then name the weights")
    # An error names a flag only if that flag was given. Otherwise it names the recipe's setting.
    with errors_name_flags({_SETTINGS[name]: "" if value is None else name for name, value in flags.items()}):
        chosen = _recipe(recipe, flags, weights, others)
        if chosen.rllib is not None:
            require_rllib()  # Checked first, since installing RLlib's extra also installs the training extra.
        try:
            train = calbench_training.train
        except calbench_training.MissingExtraError as error:
            raise InputError(str(error)) from None
        with running_policies(), progress_bar() as progress:
            log = _TrainingLog(progress)
            hooks: dict[str, Any] = {"on_start": log.begin, "on_progress": log.advance, "on_evaluation": log.add}
            run = train(chosen, out, device=device, threads=threads, ray=ray, **hooks)
    click.echo(f"On {chosen.evaluation.games} held-out games:\n{_heading(run.curve[-1])}")
    for name, figures in ({"learned": run.curve[-1]} | run.references).items():
        click.echo(_line(name, figures))
    if "team_score" in run.curve[-1]:
        whose = "that of the learner's seat alone" if chosen.teammates else "the mean of the seats' own scores"
        click.echo(f"The score is {whose}. The other figures are the team's.")
    share = "" if run.env_share is None else f"; the environments took {run.env_share:.1%} of PPO's time"
    ended = "Trained in" if run.shortfall is None else "The real game was never reached in"
    click.echo(printable(f"{ended} {run.seconds / 60:.1f} minutes{share}. Weights, curve and logs: {run.folder}"))
    seated = "" if chosen.teammates is None else ", in each seat among its teammates (agents.csv has each seat's score)"
    click.echo(f"To evaluate it on new tasks with the same settings{seated}:")
    for command in _commands_to_play(chosen, run.folder / "tasks.jsonl", run.team):
        click.echo(printable(f"  calbench {shlex.join(command)}"))


train_command.help = str(train_command.help).format(recipes=", ".join(built_in_recipes()))


def _commands_to_play(recipe: Recipe, tasks: Path, team: str) -> list[list[str]]:
    def typed(name: str, value: object) -> str:
        separator = "-" if name == "meeting_size" else ","
        return separator.join(map(str, value)) if isinstance(value, list | tuple) else str(value)

    def flags(command: click.Command) -> list[str]:
        given = [param for param in command.params if param.name in recipe.env and param.name != "weights"]
        return [f"{param.opts[0]}={typed(str(param.name), recipe.env[str(param.name)])}" for param in given]

    weights = [f"--weight={name}={weight}" for name, weight in recipe.env.get("weights", {}).items()]
    teams = [word for spec in [*_teams(recipe, team), "imap"] for word in ("--team", spec)]
    return [
        ["generate", *flags(generate_command), "--out", str(tasks)],
        ["eval", "--tasks", str(tasks), *teams, *flags(eval_command), *weights],
    ]


def _teams(recipe: Recipe, learner: str) -> list[str]:
    """The teams that the learner trained in. Among teammates its seat was drawn anew for each game."""
    if recipe.teammates is None:
        return [learner]
    agents, others = recipe.shape[0], list(Team(recipe.teammates).names)
    if len(others) == 1:
        others *= agents - 1
    return [",".join([*others[:seat], learner, *others[seat:]]) for seat in range(agents)]


def _recipe(source: str, flags: dict[str, Any], weights: tuple[str, ...], others: tuple[str, ...]) -> Recipe:
    settings = {_SETTINGS[name]: value for name, value in flags.items() if value is not None}
    given = parse_weights(weights).model_dump(exclude_unset=True)
    settings |= {f"env.weights.{name}": weight for name, weight in given.items()}
    try:
        typed = parse_pairs(others, example="ppo.envs=64")
    except InputError as error:
        raise FieldError("others", str(error)) from None
    if twice := typed.keys() & settings.keys():
        raise FieldError("others", f"{min(twice)} is also set by its own flag")
    # Skip imitation by default, since it would overwrite what the starting weights have learned.
    changes: dict[str, Any] = {"imitation": {"teacher": None}} if flags["start_from"] else {}
    for key, value in (settings | {key: _value(text) for key, text in typed.items()}).items():
        change: Any = value
        for part in reversed(key.split(".")):
            change = {part: change}
        changes = merged(changes, change)
    return load_recipe(source, changes)


def _value(text: str) -> Any:
    """Parse a TOML value, or else keep the text as it is, so that strings need no quotes."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        return text


class _TrainingLog:
    """Shows training progress: a progress bar, with a line above it for each evaluation."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._bar = progress, progress.add_task("Starting", total=None)
        self._what, self._begun = "", False

    def begin(self, folder: Path, resumed: bool) -> None:
        fresh = f"Training in {folder}. If it is stopped, the same command resumes."
        self._progress.console.out(printable(f"Resuming in {folder}." if resumed else fresh), highlight=False)

    def advance(self, what: str, done: int, total: int) -> None:
        if what != self._what:
            self._what = what
            self._progress.reset(self._bar, description=what, total=total, completed=done)
        self._progress.update(self._bar, completed=done)

    def add(self, row: Mapping[str, Any]) -> None:
        lines = [] if self._begun else [_heading(row)]
        self._begun = True
        self._progress.console.out(*lines, _line(row["stage"], row), sep="\n", highlight=False)


def _heading(row: Mapping[str, Any]) -> str:
    return (
        _HEADING
        + ("own score" if "team_score" in row else "score")
        + (" " * 13 + "exposure  strict score") * ("exposure" in row or "exposure_v1" in row)
    )


def _line(name: str, row: Mapping[str, Any]) -> str:
    effort = f"{row['steps']:>12,}{row['seconds'] / 60:>9.1f}" if "steps" in row else ""
    figures = f"{row['success_rate']:>9.1%}{row['excess_cost']:>13.1f}{row['vps']:>7.1f}{row['messages']:>10.1f}"
    score = "unknown" if row["score"] is None else f"{row['score']:.3f} +/- {row['score_margin']:.3f}"
    strict = f"{row['exposure']:>10.0f}{row['score_strict']:>14.3f}" if "exposure" in row else ""
    return f"{name:<10}{effort:<21}{figures}  {score}{strict}"
