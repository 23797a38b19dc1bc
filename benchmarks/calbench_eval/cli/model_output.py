"""What `calbench eval` prints about language models: the dry run, token usage and warnings."""

import json
from collections.abc import Sequence
from dataclasses import asdict

import click

from calbench_env.render.text import block, printable
from calbench_env.text.exchanges import float_total
from calbench_eval.cli.errors import say
from calbench_eval.llm_calls.journal import CHARACTERS_PER_TOKEN
from calbench_eval.llm_calls.spending import Spending
from calbench_eval.results.formatting import money
from calbench_eval.results.summary import Summary, teams_with
from calbench_eval.run.dry_run import REPLY_CHARACTERS, Forecast, Preview


def print_previews(previews: Sequence[Preview], as_json: bool, has_judge: bool) -> None:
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
        _print_totals(previews)
    if any(preview.forecasts for preview in previews):
        click.echo(
            f"These are estimates, at {CHARACTERS_PER_TOKEN} characters a token and {REPLY_CHARACTERS} characters a "
            "reply. Retries and messages to bystanders add calls, and reasoning can cost many times as much."
        )
    if has_judge:
        calls = "one call for each round and each agent that receives text in it"
        click.echo(f"The judge takes {calls}. It is in the estimates only for teams with a model.")
    click.echo("Nothing was called or written.")


def _print_totals(previews: Sequence[Preview]) -> None:
    click.echo(f"In all: {sum(preview.games for preview in previews):,} game(s)")
    with_models = [preview.forecasts for preview in previews if preview.forecasts]
    for own in zip(*with_models, strict=True) if len(with_models) > 1 else ():
        dollars = float_total([each.dollars for each in own])
        click.echo(
            f"  with {own[0].sweeps} sweeps of talk a round, the games take {sum(each.calls for each in own):,} calls "
            f"and cost {'an unknown amount' if dollars is None else f'about {money(dollars)}'}"
        )


def _print_forecast(each: Forecast) -> None:
    click.echo(
        f"  with {each.sweeps} sweeps of talk a round: {each.calls:,} calls and about "
        f"{each.prompt_tokens:,} prompt tokens, up to {each.longest_prompt:,} in one"
    )
    if each.dollars is None or each.dollars_with_cache is None:
        click.echo("    cost unknown; give the settings input_price and output_price")
    else:
        cache = f"if a cache serves the {each.cached_tokens:,} tokens that repeat"
        click.echo(f"    about {money(each.dollars)}, or {money(each.dollars_with_cache)} {cache}")
    for purpose, calls, tokens, dollars in (
        ("reflection", each.reflection_calls, each.reflection_prompt_tokens, each.reflection_dollars),
        ("the judge", each.judge_calls, each.judge_prompt_tokens, each.judge_dollars),
    ):
        if calls:
            cost = "at an unknown price" if dollars is None else f"for about {money(dollars)}"
            click.echo(f"    and for {purpose}: {calls:,} more calls and about {tokens:,} prompt tokens, {cost}")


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
