"""The command-line flags for language models."""

import json
from typing import Any

import click

from calbench_agents.llm.settings import KEY_VARIABLE, check_settings
from calbench_env.errors import FieldError, InputError
from calbench_env.io.validation import parse_pairs
from calbench_env.text.settings import PROMPT_VERSIONS
from calbench_eval.cli.flags import together
from calbench_eval.readers.choice import DEFAULT_READER
from calbench_eval.run.plan import RunOptions

_WITH_A_FLAG = ("base_url", "api_key_env", "temperature", "max_tokens", "prompt_version")
_ALWAYS_TEXT = ("model", "prompts", "instructions", "prompt_version")


reader_option = click.option(
    "--reader",
    metavar="NAME",
    default=DEFAULT_READER,
    help="What finds statements in free text: rules, none, or a judge, as llm:MODEL or llm:FILE.toml.",
)
prompt_version_option = click.option(
    "--prompt-version",
    type=click.Choice(PROMPT_VERSIONS),
    help="The built-in prompts: compact is for small models, and 1 is for earlier runs.  [default: 2]",
)
_server_options = together(
    click.option("--base-url", metavar="URL", help="The models' server.  [default: OPENAI_BASE_URL, or OpenAI's]"),
    click.option(
        "--api-key-env",
        metavar="NAME",
        help=f"The variable that holds that server's key.  [default: {KEY_VARIABLE}, for the default server only]",
    ),
)
_reply_options = together(
    prompt_version_option,
    click.option("--temperature", metavar="X", type=float, help="Sent to models only if given."),
    click.option("--max-tokens", metavar="N", type=int, help="The token limit of a reply. Sent only if given."),
    click.option(
        "--llm", metavar="NAME=VALUE", multiple=True, help="Any model setting, such as statements=false. Repeatable."
    ),
)
seat_model_options = together(_server_options, _reply_options)
"""The settings of a model, without the flags that only a run has."""
calling_options = together(
    _server_options,
    click.option("--concurrency", metavar="N", default=RunOptions().concurrency, help="Model games to run at once."),
    click.option("--token-budget", metavar="N", type=int, help="Stop calling models once the run has used N tokens."),
    click.option("--dollar-budget", metavar="X", type=float, help="Stop calling models once the run has cost $X."),
    click.option(
        "--moved-from", metavar="URL", multiple=True, help="The same models were served at URL before. Repeatable."
    ),
    click.option("--reread", is_flag=True, help="Let a judge read games again at another address or other settings."),
)
model_options = together(
    calling_options,
    _reply_options,
    click.option("--retry-overflow", is_flag=True, help="Retry games that exceeded a model's context window."),
    click.option("--reflect", is_flag=True, help="Ask models what each round taught them, in a finished run too."),
    click.option("--dry-run", is_flag=True, help="Show the prompts and estimate the calls. Calls and writes nothing."),
)


def take_model_settings(flags: dict[str, Any]) -> dict[str, Any]:
    """Remove the model settings from `flags`, and return them."""
    try:
        pairs = parse_pairs(flags.pop("llm", ()), example="statements=false")
        settings = {name: text if name in _ALWAYS_TEXT else _value(text) for name, text in pairs.items()}
        check_settings(settings)
    except InputError as error:
        raise FieldError("llm", str(error)) from None
    for name in _WITH_A_FLAG:
        if (value := flags.pop(name, None)) is not None and settings.setdefault(name, value) != value:
            raise FieldError(name, "is given with --llm too")
    return settings


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
