"""Muon (Jordan et al., 2024): momentum whose singular values are all brought near 1, for hidden convolutions."""

from typing import Any

import torch
from torch import Tensor

from fewsight.runtime.device import Runtime

_POLYNOMIAL = (3.4445, -4.7750, 2.0315)  # of the singular values: steep at 0, and stays near 1
_ROUNDS = 5
_ADAMS_SIZE = 0.2  # the root mean square of a usual Adam update (Liu et al., 2025), so that the two share a rate


def orthogonalised(matrix: Tensor) -> Tensor:
    """[R, C] with the same singular vectors, and singular values between about 0.7 and 1.2."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = _POLYNOMIAL
    matrix = matrix / matrix.norm().clamp_min(1e-12)
    for _ in range(_ROUNDS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


class Muon(torch.optim.AdamW):
    """AdamW for the other weights. torch's own Muon takes no convolutions, and always uses bfloat16."""

    def __init__(self, groups: list[dict[str, Any]], runtime: Runtime, **adams_settings: Any) -> None:
        super().__init__(groups, **adams_settings)
        self.runtime = runtime

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None and weight.dim() == 4 and weight.shape[1] > 3:
                    self._move(weight, weight.grad, group)
                    weight.grad = None  # AdamW then passes it over
        super().step()

    def _move(self, weight: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        state, momentum, rate = self.state[weight], group["betas"][0], group["lr"]
        if not state:  # AdamW expects a step in every state that it loads
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        ahead = gradient.lerp(state["momentum"].lerp_(gradient, 1 - momentum), momentum).permute(0, 2, 3, 1)
        with self.runtime.autocast():
            update = orthogonalised(ahead.flatten(1))
        weight.mul_(1 - rate * group["weight_decay"])
        weight.permute(0, 2, 3, 1).sub_(
            update.reshape(ahead.shape), alpha=rate * _ADAMS_SIZE * max(update.shape) ** 0.5
        )
