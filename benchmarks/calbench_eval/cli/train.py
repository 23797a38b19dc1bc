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
from calbench_env import InputError
from calbench_env.errors import FieldError, errors_of
from calbench_env.io.validation import parse_pairs
from calbench_env.render import printable
from calbench_eval.cli.console import errors_name_flags, progress_bar, running_policies
from calbench_eval.cli.evaluate import eval_command
from calbench_eval.cli.flags import COSTS_HELP, option, parse_costs, parse_weights, weight_option
from calbench_eval.cli.games import generate_command
from calbench_training.loading import built_in_recipes, load_recipe
from calbench_training.ray_instance import require_rllib
from calbench_training.recipe import Recipe, merged

# The recipe setting that each flag overrides.
_SETTINGS = {name: name for name in ("teammates", "start_from", "seed")}
_SETTINGS |= {name: f"env.num_{name}" for name in ("agents", "slots", "meetings")}
_SETTINGS |= {"teacher": "imitation.teacher", "steps": "ppo.steps", "costs": "env.costs"}


@click.command("train", epilog=f"The built-in recipes are {', '.join(built_in_recipes())}.")
@click.argument("recipe", default="selfplay")
@option("--out DIR", "The folder for the weights, the curve and the logs.", "runs/train-DIGEST, a digest of the recipe")
@option("--teacher SPEC", "The team to imitate before PPO; `none` starts from scratch.")
@option("--teammates SPEC", "Train one seat beside this policy, or one for each other seat; `none` is self-play.")
@option("--start-from PATH", "Initial weights, or `learned` or `emergent`. Skips imitation, unless --teacher is given.")
@option("--steps N", "How many steps of PPO. A step is one whole turn.")
@option("--seed N", "Seeds the network and the training games.")
@option("--agents N", "The number of agents.")
@option("--slots N", "The number of slots in a calendar.")
@option("--meetings N", "The number of meetings to schedule.")
@option("--costs MIX", COSTS_HELP, type=parse_costs)
@weight_option
@option("--set KEY=VALUE", "Any setting of the recipe, such as ppo.envs=64. Repeatable.", name="others", multiple=True)
@option("--device NAME", "cpu, cuda or cuda:N. It may change when a run is resumed.", default="cpu")
@option("--threads N", "PyTorch's threads.", "one for each core")
@option("--ray ADDRESS", "A Ray cluster, for a recipe that trains in RLlib.", "a local instance")
def train_command(recipe: str, out: str | None, **flags: Any) -> None:
    """Train a negotiator with PPO.

    RECIPE is a TOML file or a built-in recipe (by default, selfplay), and flags override its settings. Run the same
    command again to resume. It needs the `train` extra.
    """
    if out is not None and "," in out:
        raise InputError("--out: cannot hold a comma, since no SPEC could then name the weights")
    # An error names a flag only if that flag was given. Otherwise it names the recipe's setting.
    with errors_name_flags({setting: "" if flags[name] is None else name for name, setting in _SETTINGS.items()}):
        chosen = _recipe(recipe, flags)
        if chosen.rllib is not None:
            require_rllib()  # Checked first, since installing RLlib's extra also installs the training extra.
        try:
            train = calbench_training.train
        except calbench_training.MissingExtraError as error:
            raise InputError(str(error)) from None
        with running_policies(), progress_bar() as progress:
            log = _TrainingLog(progress)
            hooks: dict[str, Any] = {"on_start": log.begin, "on_progress": log.advance, "on_evaluation": log.add}
            run = train(chosen, out, device=flags["device"], threads=flags["threads"], ray=flags["ray"], **hooks)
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


def _commands_to_play(recipe: Recipe, tasks: Path, team: str) -> list[list[str]]:
    def typed(name: str, value: object) -> str:
        separator = "-" if name == "meeting_size" else ","
        return separator.join(map(str, value)) if isinstance(value, list | tuple) else str(value)

    def flags(command: click.Command) -> list[str]:
        given = [param for param in command.params if param.name in recipe.env and param.name != "weights"]
        return [f"{param.opts[0]}={typed(str(param.name), recipe.env[str(param.name)])}" for param in given]

    weights = [f"--weight={name}={weight}" for name, weight in recipe.env.get("weights", {}).items()]
    teams = [team]
    if recipe.teammates is not None:  # Its seat was drawn anew for each training game, so it plays in every seat.
        agents, others = recipe.shape[0], list(Team(recipe.teammates).names)
        others = others * (agents - 1) if len(others) == 1 else others
        own = team.split(",")  # It is one network, or one for each seat.
        teams = [",".join([*others[:seat], own[seat % len(own)], *others[seat:]]) for seat in range(agents)]
    team_flags = [word for spec in [*teams, "imap"] for word in ("--team", spec)]
    return [
        ["generate", *flags(generate_command), "--out", str(tasks)],
        ["eval", "--tasks", str(tasks), *team_flags, *flags(eval_command), *weights],
    ]


def _recipe(source: str, flags: Mapping[str, Any]) -> Recipe:
    settings = {setting: flags[name] for name, setting in _SETTINGS.items() if flags[name] is not None}
    given = parse_weights(flags["weights"]).model_dump(exclude_unset=True)
    settings |= {f"env.weights.{name}": weight for name, weight in given.items()}
    with errors_of("others"):
        typed = parse_pairs(flags["others"], example="ppo.envs=64")
    if twice := typed.keys() & settings.keys():
        raise FieldError("others", f"{min(twice)} is also set by its own flag")
    # Skip imitation by default, since it would overwrite what the starting weights have learned.
    changes: dict[str, Any] = {"imitation": {"teacher": None}} if flags["start_from"] else {}
    for key, value in (settings | {key: _value(text) for key, text in typed.items()}).items():
        for part in reversed(key.split(".")):
            value = {part: value}
        changes = merged(changes, value)
    return load_recipe(source, changes)


def _value(text: str) -> Any:
    """Parse a TOML value, or else keep the text as it is, so that strings need no quotes."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        return text


class _TrainingLog:
    """A progress bar, with a line above it for each evaluation."""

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
    figures = f"{'steps':>22}{'minutes':>9}{'success':>9}{'excess cost':>13}{'VPS':>7}{'messages':>10}"
    score = "own score" if "team_score" in row else "score"
    return f"{figures}  {score}{'exposure':>21}  strict score" if "exposure" in row else f"{figures}  {score}"


def _line(name: str, row: Mapping[str, Any]) -> str:
    effort = f"{row['steps']:>12,}{row['seconds'] / 60:>9.1f}" if "steps" in row else ""
    figures = f"{row['success_rate']:>9.1%}{row['excess_cost']:>13.1f}{row['vps']:>7.1f}{row['messages']:>10.1f}"
    margin = "" if row.get("score_margin") is None else f" +/- {row['score_margin']:.3f}"
    strict = "" if row.get("exposure") is None else f"{row['exposure']:>10.0f}{row['score_strict']:>14.3f}"
    return f"{name:<10}{effort:<21}{figures}  {row['score']:.3f}{margin}{strict}"
