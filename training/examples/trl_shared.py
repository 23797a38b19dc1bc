"""What trl_sft.py and trl_grpo.py share. Copy it along with them."""

from pathlib import Path
from typing import Any

import click
import torch

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def require_unused(out: Path) -> None:
    """These scripts cannot resume, and TRL would write over a model and delete checkpoints that it finds in `out`."""
    if out.is_file() or any(path.is_file() for path in out.rglob("*")):
        raise click.UsageError(f"{out} holds an earlier run or other files; choose another --out")


def common_settings() -> dict[str, Any]:
    """Trainer settings that use the GPU if there is one, and send nothing to a logging service."""
    gpu = torch.cuda.is_available()
    return {
        "use_cpu": not gpu,
        "bf16": gpu and torch.cuda.is_bf16_supported(),
        # The weights stay in float32, since bfloat16 would round small updates away.
        "model_init_kwargs": {"dtype": torch.float32},
        "activation_checkpointing": gpu,
        "dataloader_pin_memory": gpu,
        "save_only_model": True,
        "save_total_limit": 2,
        "report_to": "none",
    }


def freeze_lower_layers(model: Any) -> None:
    """Leave the embeddings and the lowest third of the layers as they are, which shortens the backward pass."""
    layers = model.get_decoder().layers
    for module in (model.get_input_embeddings(), *layers[: len(layers) // 3]):
        module.requires_grad_(False)
