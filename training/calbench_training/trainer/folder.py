"""A training run's folder: its checkpoint, and the demonstrations that are kept until imitation ends."""

import io
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from calbench_agents.learned.weights_cache import POLICY_FILE, SEAT_FILE
from calbench_env.encoding import Layout
from calbench_env.errors import InputError
from calbench_env.io.files import write_atomically
from calbench_env.io.folders import FolderFormat
from calbench_training.imitation.demonstrations import Examples

_FORMAT = FolderFormat("calbench-training", version=1, manifest="training.json", noun="training run")
_CHECKPOINT, _LESSONS = "checkpoint.pt", "lessons"
LOGS = "tensorboard"


@dataclass
class Checkpoint:
    """The progress of a run, and the state needed to resume it."""

    lessons: int = 0
    steps: int = 0
    seconds: float = 0.0
    ppo_seconds: float = 0.0  # The part of `seconds` spent in PPO's rollouts and updates.
    env_seconds: float = 0.0  # The part of `ppo_seconds` spent stepping environments.
    curve: list[dict[str, Any]] = field(default_factory=list)
    references: dict[str, dict[str, float]] = field(default_factory=dict)
    policy: dict[str, Any] | None = None
    optimizer: dict[str, Any] | None = None


@contextmanager
def open_folder(folder: Path, identity: dict[str, Any]) -> Iterator[Checkpoint]:
    with _FORMAT.claim(folder, identity):
        for unfinished in [*folder.glob("*.partial"), *folder.glob(f"{_LESSONS}/*.partial")]:
            unfinished.unlink()
        try:
            yield _load_checkpoint(folder / _CHECKPOINT)
        except Exception:
            if not (folder / _CHECKPOINT).exists() and not (folder / _LESSONS).exists():
                # Nothing was saved, so free the folder for a corrected recipe.
                shutil.rmtree(folder / LOGS, ignore_errors=True)
                (folder / _FORMAT.manifest).unlink()
            raise


def weights_files(networks: int) -> list[str]:
    return [POLICY_FILE] if networks == 1 else [SEAT_FILE.format(seat) for seat in range(networks)]


def save_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    content = io.BytesIO()
    torch.save(asdict(checkpoint), content)
    write_atomically(folder / _CHECKPOINT, [content.getvalue()], durable=True)


@contextmanager
def reporting_misfit(folder: Path) -> Iterator[None]:
    """Name the checkpoint if what it holds cannot be loaded into this run's networks and optimiser."""
    try:
        yield
    except torch.cuda.OutOfMemoryError:
        raise
    except (RuntimeError, ValueError, LookupError, TypeError):
        advice = "put this run's own back, or delete it to start again"
        raise InputError(f"{folder / _CHECKPOINT} is from another network than this recipe's; {advice}") from None


def save_lesson(folder: Path, lesson: int, examples: Examples) -> None:
    (folder / _LESSONS).mkdir(exist_ok=True)
    content = io.BytesIO()
    np.savez_compressed(content, **examples._asdict())
    write_atomically(folder / _LESSONS / f"{lesson}.npz", [content.getvalue()], durable=True)


def load_lesson(folder: Path, lesson: int, layout: Layout) -> Examples | None:
    path = folder / _LESSONS / f"{lesson}.npz"
    if not path.exists():
        return None
    advice = "delete it, and that lesson is played again"
    with _reporting_damage(path, advice), path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
        examples = Examples(**stored)
    if (examples.observations.shape[1:], examples.masks.shape[1:]) != ((layout.num_features,), (layout.num_actions,)):
        raise InputError(f"{path} is from a game of another size; {advice}")
    return examples


def drop_lessons(folder: Path) -> None:
    shutil.rmtree(folder / _LESSONS, ignore_errors=True)


def _load_checkpoint(path: Path) -> Checkpoint:
    if not path.exists():
        return Checkpoint()
    with _reporting_damage(path, "continue from policy.npz in another folder, with --start-from"):
        return Checkpoint(**torch.load(path, map_location="cpu", weights_only=True))


@contextmanager
def _reporting_damage(path: Path, advice: str) -> Iterator[None]:
    try:
        yield
    except (PermissionError, MemoryError):
        raise
    except Exception:  # Zip, NumPy and PyTorch each raise their own exception types.
        raise InputError(f"{path} is damaged; {advice}") from None
