"""SOAP (Vyas et al., arXiv 2409.11321): Adam in the eigenvectors of each weight matrix's gradients."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM, _MEMORY, _STEPS_BETWEEN_BASES = 0.9, 0.99, 20


class Soap(torch.optim.Optimizer):
    def __init__(self, parameters: Iterable[Tensor], lr: float) -> None:
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for parameter in group["params"]:
            if parameter.grad is not None:
                parameter.sub_(self._direction(parameter.grad, self.state[parameter]), alpha=group["lr"])

    def _direction(self, gradient: Tensor, state: dict[str, Any]) -> Tensor:
        state["steps"] = steps = state.get("steps", 0) + 1
        if steps == 1:
            state |= {"mean": torch.zeros_like(gradient), "square": torch.zeros_like(gradient), "rows": 0, "columns": 0}
        mean, square = state["mean"].lerp_(gradient, 1 - _MOMENTUM), state["square"]
        unbias = (1 - _MEMORY**steps) ** 0.5 / (1 - _MOMENTUM**steps)
        if gradient.dim() != 2:
            return unbias * mean / (square.lerp_(gradient.square(), 1 - _MEMORY).sqrt() + 1e-8)  # type: ignore[no-any-return]
        for side, product in (("rows", gradient @ gradient.T), ("columns", gradient.T @ gradient)):
            state[side] = product.add_(state[side], alpha=_MEMORY)
            if steps % _STEPS_BETWEEN_BASES == 1 or steps < 10:
                state[f"{side}_basis"] = torch.linalg.eigh(state[side].double().nan_to_num())[1].float()
        left, right = state["rows_basis"], state["columns_basis"]
        spread = square.lerp_((left.T @ gradient @ right).square_(), 1 - _MEMORY).sqrt()
        return unbias * left @ (left.T @ mean @ right / (spread + 1e-3 * spread.mean() + 1e-8)) @ right.T  # type: ignore[no-any-return]
