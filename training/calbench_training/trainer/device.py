"""PyTorch's device and thread count. Neither is part of a run's identity, so a run can resume with others."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from calbench_env.errors import FieldError, brief, require_integer


@contextmanager
def torch_on(device: str, threads: int | None) -> Iterator[torch.device]:
    """Yield the validated device, with PyTorch's thread count set for the duration of the block."""
    where, before = _device(device), torch.get_num_threads()
    torch.set_num_threads(before if threads is None else require_integer("threads", threads, 1))
    try:
        yield where
    finally:
        torch.set_num_threads(before)


def _device(name: str) -> torch.device:
    # Stable-Baselines3 would silently fall back to the CPU if the GPU is missing.
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise FieldError("device", f"should be cpu, cuda or cuda:N, got {brief(name)}")
    if device.type == "cuda" and (device.index or 0) >= (found := torch.cuda.device_count()):
        raise FieldError("device", f"{name} is unavailable: PyTorch {torch.__version__} finds {found} CUDA device(s)")
    return device
