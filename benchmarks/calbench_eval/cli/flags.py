"""Flags that several commands share."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import click

from calbench_agents.llm.settings import KEY_VARIABLE, check_settings
from calbench_env.errors import FieldError, errors_of
from calbench_env.exposure.measure import DEFAULT_CELLS, TOURNAMENT_CELLS
from calbench_env.io.validation import parse_pairs
from calbench_env.metrics.score import Weights
from calbench_env.scenarios.generator import SUITES
from calbench_env.settings import PROMPT_VERSIONS, GameSettings
from calbench_eval.llm_calls.judge import DEFAULT_READER
from calbench_eval.run.plan import RunOptions
from calbench_training.ray_instance import LOCAL

_Decorator = Callable[[Callable[..., None]], Callable[..., None]]

TEAM_HELP = "A policy name, learned:PATH, package.module:Class or file.py:Class; or one per seat, joined by commas."
COSTS_HELP = "Errands' costs: uniform (1), varied (1, 100, 1000), or a list such as 1,10,100."
_WEIGHT_HELP = f"A weight of the score: {', '.join(Weights.model_fields)}. Repeatable."
_LABELS_HELP = "Give errands private labels.  [default: with a model or --nosy]"
_EXPOSURE_HELP = "Measure exposure on every cell (a seat and a slot), or on none.  [default: on a sample]"
_DEFAULTS = GameSettings()
_READER_HELP = "What finds statements in free text: rules, none, or a judge, as llm:MODEL or llm:FILE.toml."
_PROMPTS_HELP = "The built-in prompts: compact is for small models, and 1 is for earlier runs.  [default: 2]"
_KEY_DEFAULT = f"{KEY_VARIABLE}, for the default server only"
weight_option = click.option("--weight", "weights", metavar="NAME=X", multiple=True, help=_WEIGHT_HELP)


def option(flag: str, text: str, shown: object = None, name: str | None = None, **settings: Any) -> _Decorator:
    """An option that takes a value, as in `option("--seed N", ...)`. It is an integer if its metavar is N.

    `shown` is the default that the help shows, for an option whose value is None unless it is given.
    """
    flag, metavar = flag.split()
    settings = ({"type": int} if metavar == "N" else {}) | settings
    text = text if shown is None else f"{text}  [default: {shown}]"
    return click.option(flag, *filter(None, [name]), metavar=metavar, help=text, **settings)


def together(*options: _Decorator) -> _Decorator:
    return lambda command: reduce(lambda inner, each: each(inner), reversed(options), command)


def parse_weights(flags: Sequence[str]) -> Weights:
    with errors_of("weights"):
        return Weights(**parse_pairs(flags, example="vps=0.6"))


def _list_of(kind: type[int | float], separator: str = ",") -> Callable[[str], list[int | float]]:
    return lambda text: [kind(part) for part in text.split(separator)]


def parse_costs(text: str) -> object:
    return text if text.isalpha() else _list_of(int)(text)


def generator_options(num_agents: int = 5, num_slots: int = 16, num_meetings: int = 5) -> _Decorator:
    """The generator's settings as flags. The arguments are only the defaults that the help shows."""
    shares, counts, sizes = _list_of(float), _list_of(int), _list_of(int, "-")
    return together(
        option("--agents N", "The number of agents.", num_agents, "num_agents"),
        option("--slots N", "The number of slots in a calendar.", num_slots, "num_slots"),
        option("--meetings N", "The number of meetings to schedule.", num_meetings, "num_meetings"),
        option("--meeting-size N|N-M", "The participants in a meeting, or a range.", "3, or all if fewer", type=sizes),
        option("--density X,...", "The share of slots with an errand: one, or one for each agent.", 0.8, type=shares),
        option("--density-choices X,...", "In place of --density: each agent draws one of these.", type=shares),
        option("--costs MIX", COSTS_HELP, "varied", type=parse_costs),
        option("--blocked N,...", "Errands that cannot move, in each calendar or in each agent's.", 0, type=counts),
        option("--prior-meetings N", "Meetings that are on the calendars from the start.", 0),
        option("--meeting-cost N", "What each attendee pays when a meeting moves.", 1),
    )


prompt_version_option = click.option("--prompt-version", type=click.Choice(PROMPT_VERSIONS), help=_PROMPTS_HELP)
_server_options = together(
    option("--base-url URL", "The models' server.", "OPENAI_BASE_URL, or OpenAI's"),
    option("--api-key-env NAME", "The variable that holds that server's key.", _KEY_DEFAULT),
)
_reply_options = together(
    prompt_version_option,
    option("--temperature X", "Sent to models only if given.", type=float),
    option("--max-tokens N", "The token limit of a reply. Sent only if given."),
    option("--llm NAME=VALUE", "Any model setting, such as statements=false. Repeatable.", multiple=True),
)
model_options = together(_server_options, _reply_options)
"""The settings of a model, without the flags that only a run has."""
json_option = click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
report_options = together(
    json_option,
    click.option("--report", "with_report", is_flag=True, help="Then write report.html, as calbench report does."),
)
spending_options = together(
    option("--token-budget N", "Stop calling models once the run has used N tokens."),
    option("--dollar-budget X", "Stop calling models once the run has cost $X.", type=float),
    option("--moved-from URL", "The same models were served at URL before. Repeatable.", multiple=True),
)
_concurrency_option = option("--concurrency N", "Model games to run at once.", default=RunOptions().concurrency)
_call_options = together(_server_options, _concurrency_option, spending_options)
_reader_options = together(
    option("--reader NAME", _READER_HELP, default=DEFAULT_READER),
    click.option("--reread", is_flag=True, help="Let a judge read games again at another address or other settings."),
)
calling_options = together(_reader_options, _call_options)


def playing_options(workers: str = "1") -> _Decorator:
    """The flags of a run that choose neither its tasks nor how it is scored. `workers` is only for the help."""
    return together(
        report_options,
        option("--workers N", "Processes that play games, and contain a hard crash.", f"{workers}; on Ray, all CPUs"),
        option("--ray [ADDRESS]", "Play on local Ray, or at HOST:PORT or auto.", is_flag=False, flag_value=LOCAL),
        option("--game-seconds S", "A game that takes longer fails its remaining meetings.", "no limit", type=float),
        _call_options,
        _reply_options,
        click.option("--retry-overflow", is_flag=True, help="Retry games that exceeded a model's context window."),
        click.option(
            "--dry-run", is_flag=True, help="Show the prompts and estimate the calls. Calls and writes nothing."
        ),
    )


game_options = together(
    option("--suite NAME", f"A built-in suite: {', '.join(SUITES)}.", shown="standard"),
    option("--tasks FILE", "A task file, in place of a suite. Repeatable.", multiple=True),
    option("--out DIR", "The run's folder.", shown="one under runs/, named after the run"),
    option("--seed N", "Seeds the policies. The tasks do not depend on it.", default=0),
    option("--max-sweeps N", "The most sweeps of talk in a round.", f"{_DEFAULTS.max_sweeps}, or as in training"),
    option("--max-retries N", "Retries after an invalid turn.", default=_DEFAULTS.max_retries),
    weight_option,
    option("--oracle-seconds S", "CP-SAT's budget for one solve.", default=_DEFAULTS.oracle_seconds),
    option("--limit N", "Play only the first N tasks. Raise it later to play more."),
    option("--sample N", "Play only N tasks, spread evenly over their settings."),
    option("--nosy SEAT", "In every team, this seat asks the others for their reasons.", type=int),
    click.option("--labels/--no-labels", default=None, help=_LABELS_HELP),
)
"""The flags that choose a run's tasks, its folder and its game."""
run_options = together(
    game_options,
    option("--repeats N", "How many times to play each task.", default=1),
    click.option("--exposure/--no-exposure", default=None, help=_EXPOSURE_HELP),
    option("--exposure-cells N", "The size of that sample.", f"{DEFAULT_CELLS}; in a tournament, {TOURNAMENT_CELLS}"),
    playing_options(),
    _reader_options,
    click.option("--reflect", is_flag=True, help="Ask models what each round taught them, in a finished run too."),
)


def run_settings(flags: dict[str, Any]) -> tuple[RunOptions, GameSettings]:
    game = {name: flags[name] for name in GameSettings.model_fields if flags.get(name) is not None}
    game["weights"] = parse_weights(flags.get("weights", ()))
    settings, llm = GameSettings(**game), take_model_settings(flags)
    return RunOptions(llm=llm, **{name: flags[name] for name in RunOptions.model_fields if name in flags}), settings


def take_model_settings(flags: dict[str, Any]) -> dict[str, Any]:
    """Remove the model settings from `flags`, and return them."""
    with errors_of("llm"):
        settings = parse_pairs(flags.pop("llm", ()), example="statements=false")
        for name in settings.keys() - {"model", "prompts", "instructions", "prompt_version"}:
            with suppress(ValueError, RecursionError):
                settings[name] = json.loads(settings[name])
        check_settings(settings)
    for name in ("base_url", "api_key_env", "temperature", "max_tokens", "prompt_version"):
        if (value := flags.pop(name, None)) is not None and settings.setdefault(name, value) != value:
            raise FieldError(name, "is given with --llm too")
    return settings
