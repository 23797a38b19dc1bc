"""The part of `calbench eval` that is about language models: their flags, the dry run and the accounts."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import click

from calbench_agents.llm.settings import KEY_VARIABLE
from calbench_env.errors import FieldError, InputError
from calbench_env.render.text import block, printable
from calbench_env.validation import parse_pairs
from calbench_eval.cli.support import say
from calbench_eval.models.ledger import CHARACTERS_PER_TOKEN, Spending
from calbench_eval.models.preview import Preview
from calbench_eval.plan import RunOptions
from calbench_eval.summary import Summary

_WITH_A_FLAG = ("base_url", "api_key_env", "temperature", "max_tokens")
_ALWAYS_TEXT = ("model", "prompts", "instructions")

_OPTIONS = (
    click.option("--base-url", metavar="URL", help="The models' server.  [default: OPENAI_BASE_URL, or OpenAI's]"),
    click.option("--api-key-env", metavar="NAME", help=f"The variable with the key.  [default: {KEY_VARIABLE}]"),
    click.option("--temperature", metavar="X", type=float, help="Sent to models only if given."),
    click.option("--max-tokens", metavar="N", type=int, help="The longest reply. Sent only if given."),
    click.option(
        "--llm", metavar="NAME=VALUE", multiple=True, help="Any setting of models, as in statements=false. Repeatable."
    ),
    click.option("--concurrency", metavar="N", default=RunOptions().concurrency, help="Games with models at a time."),
    click.option("--token-budget", metavar="N", type=int, help="Make no call once the folder has used so many tokens."),
    click.option("--retry-overflow", is_flag=True, help="Go on with games that outgrew a model's context."),
    click.option("--dry-run", is_flag=True, help="Show the prompts and estimate the calls. Calls and writes nothing."),
)


def model_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def take_model_settings(flags: dict[str, Any]) -> dict[str, Any]:
    """Removes them from the command's other arguments."""
    try:
        pairs = parse_pairs(flags.pop("llm"), example="statements=false")
    except InputError as error:
        raise FieldError("llm", str(error)) from None
    settings = {name: text if name in _ALWAYS_TEXT else _value(text) for name, text in pairs.items()}
    for name in _WITH_A_FLAG:
        if (value := flags.pop(name)) is not None and settings.setdefault(name, value) != value:
            raise FieldError(name, "is given with --llm too")
    return settings


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def print_previews(previews: Sequence[Preview], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps([asdict(preview) for preview in previews], indent=2))
        return
    for preview in previews:
        for sample in preview.samples:
            seats = ", ".join(map(str, sample.seats))
            click.echo(printable(f"{preview.team}, seat(s) {seats}: {json.dumps(sample.settings, ensure_ascii=False)}"))
            for heading, text in (
                ("system", sample.system),
                ("first turn", sample.talk),
                ("decision", sample.decision),
            ):
                click.echo("\n".join(block(heading, text or "(none in the first task)")))
            click.echo()
    for preview in previews:
        click.echo(printable(f"{preview.team}: {preview.games:,} game(s){'' if preview.forecasts else ', no calls'}"))
        for forecast in preview.forecasts:
            click.echo(
                f"  with {forecast.sweeps} sweeps of talk a round: {forecast.calls:,} calls and about "
                f"{forecast.prompt_tokens:,} prompt tokens, up to {forecast.longest_prompt:,} in one"
            )
    if any(preview.forecasts for preview in previews):
        click.echo(
            f"These are estimates, at {CHARACTERS_PER_TOKEN} characters a token and 400 a reply. "
            "Retries and messages to bystanders add calls."
        )
    click.echo("Nothing was called or written.")


def spent_in_brief(spent: Spending) -> str:
    return f"{spent.calls:,} calls, {spent.failed_calls:,} failed, {spent.tokens:,} tokens"


def spent_in_full(spent: Spending) -> str:
    unreported = f", and about {spent.estimated_tokens:,} that no server reported" if spent.estimated_tokens else ""
    return (
        f"In all: {spent.calls:,} answered calls and {spent.failed_calls:,} failed ones; "
        f"{spent.prompt_tokens:,} prompt tokens and {spent.completion_tokens:,} reply tokens{unreported}."
    )


def warn_of_context(summaries: Sequence[Summary]) -> None:
    if overflowed := sum(summary.overflowed for summary in summaries):
        say(
            f"warning: {overflowed} game(s) outgrew a model's context and are left out of the means; "
            "give the server more, then add --retry-overflow"
        )
    shrunk = (summary for summary in summaries if (prompts := summary.figures["shrunk_prompts"]) and prompts.mean)
    for team in dict.fromkeys(summary.team for summary in shrunk):
        say(f"warning: {team}: the server's counts of tokens show that it cut prompts short; give it a longer context")
