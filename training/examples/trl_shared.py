"""What the trl_*.py scripts share. Copy it along with them."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import torch
from transformers import TrainerCallback
from trl import GRPOConfig

from calbench_env import InputError
from calbench_env.text.replies import without_reasoning

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# GRPO's game. Evaluate with the same settings.
GAME: dict[str, Any] = {"teammates": "imap", "labels": False, "max_sweeps": 4, "max_retries": 1}


@contextmanager
def plain_errors() -> Iterator[None]:
    """Report a bad file without a traceback."""
    try:
        yield
    except (InputError, OSError) as error:
        raise click.ClickException(str(error)) from None


def answer_in(reply: str, prompt: list[int], tokenizer: Any) -> str:
    """The reply without its reasoning, which the chat template may have opened with the prompt's last tag."""
    tag = re.search(r"(<[^<>]*>\w*|\[\w+\])\s*\Z", tokenizer.decode(prompt[-32:]))
    opening = tag[0] if tag and not without_reasoning(f"{tag[0]}An answer.") else ""
    return without_reasoning(opening + reply)


def require_unused(out: Path) -> None:
    """These scripts cannot resume, and TRL would write over a model and delete checkpoints that it finds in `out`."""
    if out.is_file() or any(path.is_file() for path in out.rglob("*")):
        raise click.UsageError(f"{out} holds an earlier run or other files; choose another --out")


def common_settings() -> dict[str, Any]:
    """Trainer settings that use the GPU if there is one, and send nothing to a logging service."""
    gpu = torch.cuda.is_available()
    return {
        "use_cpu": not gpu,
        "bf16": gpu and torch.cuda.is_bf16_supported(including_emulation=False),
        # The weights stay in float32, since bfloat16 would round small updates away.
        "model_init_kwargs": {"dtype": torch.float32},
        "activation_checkpointing": gpu,
        "dataloader_pin_memory": gpu,
        "save_only_model": True,
        "save_total_limit": 2,
        "report_to": "none",
    }


def grpo_config(out: Path, tiny: bool, steps: int | None, **settings: Any) -> GRPOConfig:
    return GRPOConfig(
        output_dir=str(out),
        max_steps=steps or (10 if tiny else 200),
        num_generations=4 if tiny else 8,
        per_device_train_batch_size=1,  # A game is long, and may take several sequences.
        gradient_accumulation_steps=4 if tiny else 32,
        learning_rate=1e-5 if tiny else 2e-6,
        mask_truncated_completions=False,  # Otherwise a model could escape a bad score by running out of tokens.
        pad_to_multiple_of=None if tiny else "auto",  # Only a GPU gains from it.
        logging_steps=1,
        save_steps=50,
        **common_settings(),
        **settings,
    )


class GameLog(TrainerCallback):
    """Saves each game as `traces/UPDATE-PROCESS-GAME.jsonl`, and its reward in `rewards.jsonl`."""

    def __init__(self, out: Path) -> None:
        (out / "traces").mkdir(parents=True, exist_ok=True)
        self.out, self.update, self.games = out, "", 0

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.update, self.games = f"{state.global_step + 1:05}-{args.process_index}", 0

    def save(self, save_trace: Callable[[Path, str], None], reward: float, **more: Any) -> None:
        name = f"{self.update}-{self.games}.jsonl"
        self.games += 1
        save_trace(self.out / "traces" / name, "learner")
        with (self.out / "rewards.jsonl").open("a", encoding="utf-8") as log:
            print(json.dumps({"trace": name, "reward": reward, **more}), file=log)


def freeze_lower_layers(model: Any) -> None:
    """Leave the embeddings and the lowest third of the layers as they are, which shortens the backward pass."""
    layers = model.get_decoder().layers
    for module in (model.get_input_embeddings(), *layers[: len(layers) // 3]):
        module.requires_grad_(False)
