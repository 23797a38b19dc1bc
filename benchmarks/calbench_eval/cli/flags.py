"""Flags that several commands share."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import click

from calbench_env import InputError
from calbench_env.errors import FieldError
from calbench_env.io.validation import parse_pairs
from calbench_env.metrics.score import Weights

_Decorator = Callable[[Callable[..., None]], Callable[..., None]]

TEAM_HELP = (
    "A policy name, learned:PATH, package.module:Class or file.py:Class; or one for each seat, joined by commas."
)

_WEIGHT_HELP = f"A weight of the score: {', '.join(Weights.model_fields)}. Repeatable."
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
    """Several options as one decorator."""
    return lambda command: reduce(lambda inner, each: each(inner), reversed(options), command)


def parse_weights(flags: Sequence[str]) -> Weights:
    try:
        return Weights(**parse_pairs(flags, example="vps=0.6"))
    except InputError as error:
        raise FieldError("weights", str(error)) from None
