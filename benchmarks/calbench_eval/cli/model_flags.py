"""The command line's flags for language models, and what it prints about them."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import click

from calbench_agents.llm.settings import KEY_VARIABLE, check_settings
from calbench_env import InputError
from calbench_env.errors import FieldError
from calbench_env.io.validation import parse_pairs
from calbench_env.render.text import block, printable
from calbench_env.text.exchanges import float_total
from calbench_env.text.settings import PROMPT_VERSIONS
from calbench_eval.cli.console import say
from calbench_eval.cli.flags import together
from calbench_eval.llm_calls.journal import CHARACTERS_PER_TOKEN, Spending
from calbench_eval.llm_calls.judge import DEFAULT_READER
from calbench_eval.results.summary import Summary, teams_with
from calbench_eval.results.tables import money
from calbench_eval.run.dry_run import REPLY_CHARACTERS, Forecast, Preview
from calbench_eval.run.plan import RunOptions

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
        settings = parse_pairs(flags.pop("llm", ()), example="statements=false")
        for name in settings.keys() - {"model", "prompts", "instructions", "prompt_version"}:
            with suppress(ValueError, RecursionError):
                settings[name] = json.loads(settings[name])
        check_settings(settings)
    except InputError as error:
        raise FieldError("llm", str(error)) from None
    for name in ("base_url", "api_key_env", "temperature", "max_tokens", "prompt_version"):
        if (value := flags.pop(name, None)) is not None and settings.setdefault(name, value) != value:
            raise FieldError(name, "is given with --llm too")
    return settings


def print_previews(previews: Sequence[Preview], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps([asdict(preview) for preview in previews], indent=2))
        return
    for preview in previews:
        for sample in preview.samples:
            seats = ", ".join(map(str, sample.seats))
            click.echo(printable(f"{preview.team}, seat(s) {seats}: {json.dumps(sample.settings, ensure_ascii=False)}"))
            prompts = {"system": sample.system, "first turn": sample.talk, "decision": sample.decision}
            for heading, text in prompts.items():
                click.echo("\n".join(block(heading, text or "(none in the first task)")))
            click.echo()
    for preview in previews:
        click.echo(printable(f"{preview.team}: {preview.games:,} game(s){'' if preview.forecasts else ', no calls'}"))
        for forecast in preview.forecasts:
            _print_forecast(forecast)
    if len(previews) > 1:
        click.echo(f"In all: {sum(preview.games for preview in previews):,} game(s)")
        for own in zip(*(preview.forecasts for preview in previews if preview.forecasts), strict=True):
            calls, dollars = sum(each.calls for each in own), float_total([each.dollars for each in own])
            click.echo(
                f"  with {own[0].sweeps} sweeps of talk a round, the games take {calls:,} calls, {_cost(dollars)}"
            )
    click.echo(
        f"Nothing was called or written. Estimates are for teams with a model, at {CHARACTERS_PER_TOKEN} characters a "
        f"token and {REPLY_CHARACTERS} a reply. Retries and bystanders add calls, and reasoning can cost far more."
    )


def _print_forecast(each: Forecast) -> None:
    click.echo(
        f"  with {each.sweeps} sweeps of talk a round: {each.calls:,} calls and about "
        f"{each.prompt_tokens:,} prompt tokens, up to {each.longest_prompt:,} in one, {_cost(each.dollars)}"
    )
    if each.dollars_with_cache is not None:
        click.echo(f"    or {money(each.dollars_with_cache)} if a cache serves the {each.cached_tokens:,} that repeat")
    for purpose, calls, tokens, dollars in (
        ("reflection", each.reflection_calls, each.reflection_prompt_tokens, each.reflection_dollars),
        ("the judge", each.judge_calls, each.judge_prompt_tokens, each.judge_dollars),
    ):
        if calls:
            click.echo(f"    and for {purpose}: {calls:,} more calls and {tokens:,} prompt tokens, {_cost(dollars)}")


def _cost(dollars: float | None) -> str:
    return "cost unknown (give input_price and output_price)" if dollars is None else f"for about {money(dollars)}"


def print_spending(spent: Spending) -> None:
    for line in spent.totals():
        click.echo(printable(line))


def warn_of_limits(summaries: Sequence[Summary]) -> None:
    if overflowed := sum(summary.overflowed for summary in summaries):
        say(
            f"warning: {overflowed} game(s) outgrew a model's context, so their tasks are left out of the means; "
            "give the server a longer context, then add --retry-overflow"
        )
    for team in teams_with("shrunk_prompts", summaries):
        say(f"warning: {team}: the server's token counts show that it cut prompts short; give it a longer context")
    for team in teams_with("replies_cut_off", summaries):
        say(f"warning: {team} had replies cut off, which count against it; a higher --max-tokens may help")
