"""Fine-tunes a chat model on the output of `calbench export`. See docs/guides/fine-tuning.md."""

from pathlib import Path
from typing import Any

import click
import torch
from datasets import Dataset
from trl import SFTConfig, SFTTrainer
from trl_shared import SMALL_MODEL, common_settings, freeze_lower_layers, plain_errors, require_unused

from calbench_env import InputError
from calbench_env.io.files import read_records


def make_trainer(
    chats: Path, model: str, out: Path, tiny: bool, steps: int | None = None, tokenizer: Any = None
) -> SFTTrainer:
    require_unused(out)
    if {type(record.get("messages")) for _, record in read_records(chats)} != {list}:
        raise InputError(f'{chats}: should hold chats, each with "messages", as `calbench export` writes them')
    config = SFTConfig(
        output_dir=str(out),
        assistant_only_loss=True,
        max_length=None,  # The default would cut off a game's later rounds.
        num_train_epochs=1,
        max_steps=steps or (600 if tiny else -1),
        per_device_train_batch_size=1 if tiny else 8,
        learning_rate=4e-4 if tiny else 1e-4,
        warmup_steps=10,
        logging_steps=10,
        save_steps=50 if tiny else 500,
        **common_settings(),
    )
    trainer = SFTTrainer(model, config, train_dataset=Dataset.from_json(str(chats)), processing_class=tokenizer)
    if tiny:
        freeze_lower_layers(trainer.model)
    return trainer


@click.command(context_settings={"show_default": True})
@click.argument("chats", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--model", default=SMALL_MODEL, help="A chat model's folder, or its name on the Hugging Face Hub.")
@click.option("--out", required=True, type=Path, help="A new folder for the tuned model.")
@click.option("--tiny", is_flag=True, help="For the CPU: 600 updates of one chat each, to the upper layers.")
@click.option("--steps", type=click.IntRange(1), help="How many updates.  [default: one pass over CHATS]")
@plain_errors()
def main(chats: Path, model: str, out: Path, tiny: bool, steps: int | None) -> None:
    """Train on the replies in CHATS."""
    torch.set_float32_matmul_precision("medium")  # A CPU with bfloat16 instructions then uses them.
    trainer = make_trainer(chats, model, out, tiny, steps)
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main()
