"""A training run's folder: its checkpoint, its plot, and the demonstrations that are kept until imitation ends."""

import io
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, StrMethodFormatter

from calbench_agents.learned.policy import unpack_weights
from calbench_env import InputError
from calbench_env.encoding.layout import Floats
from calbench_env.errors import FieldError
from calbench_env.io.files import write_atomically
from calbench_env.io.folders import FolderFormat
from calbench_training.imitation import Examples

_FORMAT = FolderFormat("calbench-training", version=2, manifest="training.json", noun="training run")
CHECKPOINT, LESSONS = "checkpoint.pt", "lessons"
LOGS, IMITATION_FILE, CURVE_FILE, PLOT_FILE = "tensorboard", "imitation.npz", "curve.csv", "curve.png"
_ADVICE = "put this run's own back, or train in another folder, where --start-from takes the weights"
_PANELS = {"score": "score", "success_rate": "success rate", "excess_cost": "excess cost", "vps": "VPS"}
_STRICT_PANELS = {"score_strict": "strict score"} | dict(list(_PANELS.items())[1:]) | {"exposure": "exposure (bits)"}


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
    imitation: dict[str, Any] | None = None  # The actor's weights after the latest lesson.
    version: int = 3


@contextmanager
def open_folder(folder: Path, identity: dict[str, Any]) -> Iterator[Checkpoint]:
    with suppress(FieldError):  # Claiming the folder reports a bad manifest.
        if (folder / _FORMAT.manifest).exists() and _FORMAT.read(folder)["version"] == 1:
            advice = f"its weights still play, and teach a new run with --teacher learned:{folder} and another --out"
            raise InputError(f"{folder} is from an earlier trainer, and cannot be resumed; {advice}")
    with _FORMAT.claim(folder, identity):
        checkpoint = _load_checkpoint(folder)
        for unfinished in [*folder.glob("*.partial"), *folder.glob(f"{LESSONS}/*.partial")]:
            unfinished.unlink()
        try:
            yield checkpoint
        except Exception:
            if not (folder / CHECKPOINT).exists() and not (folder / LESSONS).exists():
                # Nothing was saved, so free the folder for a corrected recipe.
                shutil.rmtree(folder / LOGS, ignore_errors=True)
                (folder / _FORMAT.manifest).unlink()
            raise


def save_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    content = io.BytesIO()
    torch.save(asdict(checkpoint), content)
    write_atomically(folder / CHECKPOINT, [content.getvalue()], durable=True)


def require_replaceable(path: Path, arrays: Mapping[str, Floats], steps: int) -> None:
    """Refuse to write over a weights file unless it has the checkpoint's `arrays`, or is from before its `steps`."""
    try:
        header, stored = unpack_weights(path.read_bytes())
    except (FileNotFoundError, InputError):
        return  # It is missing or damaged, and the checkpoint restores it.
    if stored.keys() == arrays.keys() and all(np.array_equal(stored[name], arrays[name]) for name in arrays):
        return
    # A run that is killed between the two writes leaves older weights. All lessons are at step 0.
    saved_at = header.get("origin", {}).get("steps")
    if saved_at is None or saved_at >= max(1, steps):
        advice = "move it away to go on from the checkpoint, or train in another folder"
        raise InputError(f"{path} has weights that {CHECKPOINT} does not have, and they would be lost; {advice}")


def save_lesson(folder: Path, lesson: int, examples: Examples) -> None:
    (folder / LESSONS).mkdir(exist_ok=True)
    content = io.BytesIO()
    np.savez_compressed(content, **examples._asdict())
    write_atomically(folder / LESSONS / f"{lesson}.npz", [content.getvalue()], durable=True)


def load_lesson(folder: Path, lesson: int) -> Examples | None:
    if not (path := folder / LESSONS / f"{lesson}.npz").exists():
        return None
    with reporting(path, "is damaged", "delete it, and that lesson is played again"), path.open("rb") as file:
        return Examples(**np.load(file, allow_pickle=False))


def draw(path: Path, curve: Sequence[Mapping[str, Any]], references: Mapping[str, Mapping[str, float]]) -> None:
    """Plot the curve against PPO steps, with a horizontal line for each reference team."""
    panels = _STRICT_PANELS if "exposure" in curve[-1] else _PANELS
    figure = Figure(figsize=(3 * len(panels), 3.3), layout="constrained")
    for panel, (name, title) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        latest = {row["steps"]: row[name] for row in curve}  # Of the lessons, all at step 0, keep the last.
        panel.plot(list(latest), list(latest.values()), marker=".", label="learned")
        for (label, figures), dashes in zip(references.items(), ("--", ":", "-."), strict=False):
            panel.axhline(figures[name], color="0.3", linestyle=dashes, linewidth=1, label=label)
        own = name == "score" and "team_score" in curve[0]
        panel.set(title="the learner's own score" if own else title, xlabel="PPO steps")
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        if panels is _STRICT_PANELS and name in ("score_strict", "excess_cost"):  # The start is far from the end.
            panel.set_yscale("symlog", linthresh=0.1 if name == "score_strict" else 10)
            panel.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        panel.grid(alpha=0.3)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center")
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=100)
    write_atomically(path, [picture.getvalue()])


def _load_checkpoint(folder: Path) -> Checkpoint:
    if not (path := folder / CHECKPOINT).exists():
        results = {file.name for pattern in ("*.npz", CURVE_FILE, PLOT_FILE) for file in folder.glob(pattern)}
        if (folder / LESSONS).exists():
            results.discard(IMITATION_FILE)  # The stored lessons will give it again.
        if results:
            problem = f"is missing, and starting again would replace {', '.join(sorted(results))}"
            raise InputError(f"{path} {problem}; {_ADVICE}")
        return Checkpoint()
    with reporting(path, "is damaged"):
        return Checkpoint(**torch.load(path, map_location="cpu", weights_only=True))


@contextmanager
def reporting(path: Path, problem: str, advice: str = _ADVICE) -> Iterator[None]:
    """Blame a file for a failure to load it."""
    try:
        yield
    except (PermissionError, MemoryError, torch.cuda.OutOfMemoryError):
        raise
    except Exception:  # Zip, NumPy and PyTorch each raise their own exception types.
        raise InputError(f"{path} {problem}; {advice}") from None
