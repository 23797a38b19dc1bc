"""`calbench export`."""

from typing import Any

import click

from calbench_env.errors import FieldError
from calbench_env.text.settings import TextSettings
from calbench_eval.cli.errors import errors_name_flags, say
from calbench_eval.cli.model_flags import prompt_version_option, take_model_settings
from calbench_eval.exporting.run import export


@click.command("export")
@click.argument("folders", metavar="DIR...", nargs=-1, required=True)
@click.option("--out", metavar="FILE", required=True, help="The JSON Lines file to write.")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@click.option("--team", metavar="SPEC", multiple=True, help="Only this team's games; wildcards work. Repeatable.")
@click.option("--seat", metavar="N", type=int, multiple=True, help="Only this seat's chats. Repeatable.")
@click.option("--min-score", metavar="X", type=float, help="Only games whose score is at least X, such as -0.2.")
@click.option("--min-strict-score", metavar="X", type=float, help="The same for the strict score.")
@click.option("--words", is_flag=True, help="Write messages in plain words, not as statements.")
@prompt_version_option
@click.option("--llm", metavar="NAME=VALUE", multiple=True, help="Another setting of the prompts. Repeatable.")
@click.option("--labels/--no-labels", default=None, help="Add private labels.  [default: in games with no model]")
@click.option("--metadata", is_flag=True, help="Add each chat's team, task, seat and scores. Providers may refuse it.")
def export_command(folders: tuple[str, ...], words: bool, **flags: Any) -> None:
    """Write a run's games as chats for fine-tuning, one line for each seat that had a turn.

    A model's seat keeps the prompts that it played with, but for the settings that you give here.
    """
    with errors_name_flags():
        text = take_model_settings(flags)
        if other := [name for name in text if name not in TextSettings.model_fields]:
            raise FieldError("llm", f"{other[0]} does not change prompts, so it does not apply to an export")
        if words and text.setdefault("statements", False):
            raise FieldError("words", "cannot go with statements=true")
        written = export(*folders, **flags, **text)
    below = f", leaving out {written.below_score:,} game(s) for their score" if written.below_score else ""
    say(f"Wrote {written.chats:,} chats of {written.games:,} game(s) to {written.file}{below}")
