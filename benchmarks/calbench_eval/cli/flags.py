"""Flags that several commands share."""

from collections.abc import Callable, Sequence
from functools import reduce

import click

from calbench_env import InputError
from calbench_env.errors import FieldError
from calbench_env.io.validation import parse_pairs
from calbench_env.metrics.score import Weights

_Command = Callable[..., None]

TEAM_HELP = (
    "A policy name, learned:PATH, package.module:Class or file.py:Class; or one for each seat, joined by commas."
)

weight_option = click.option(
    "--weight",
    "weights",
    metavar="NAME=X",
    multiple=True,
    help=f"A weight of the score: {', '.join(Weights.model_fields)}. Repeatable.",
)


def together(*options: Callable[[_Command], _Command]) -> Callable[[_Command], _Command]:
    """Several options as one decorator."""
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


def parse_weights(flags: Sequence[str]) -> Weights:
    try:
        return Weights(**parse_pairs(flags, example="vps=0.6"))
    except InputError as error:
        raise FieldError("weights", str(error)) from None
