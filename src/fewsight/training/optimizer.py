"""Updating the weights: optimisers, learning-rate schedules, their stored state, and weight averaging."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from fewsight.core.device import Runtime
from fewsight.core.recipe import Optimizer
from fewsight.models.encoder import Encoder

_POLYNOMIAL = (3.4445, -4.7750, 2.0315)  # applied to the singular values: steep at 0, and stays near 1
_NEWTON_SCHULZ_STEPS = 5
_ADAM_UPDATE_RMS = 0.2  # the root mean square of a usual Adam update (Liu et al., 2025), so that the two share a rate


def orthogonalised(matrix: Tensor) -> Tensor:
    """A matrix [R, C] with the same singular vectors, and singular values between about 0.7 and 1.2."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = _POLYNOMIAL
    matrix = matrix / matrix.norm().clamp_min(1e-12)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


class Muon(torch.optim.AdamW):
    """Muon (Jordan et al., 2024) for hidden convolutions, and AdamW for the other weights.

    Muon orthogonalises the momentum. torch's own takes no convolutions, and always uses bfloat16.
    """

    def __init__(self, groups: list[dict[str, Any]], runtime: Runtime, **adam_settings: Any) -> None:
        super().__init__(groups, **adam_settings)
        self.runtime = runtime

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None and weight.dim() == 4 and weight.shape[1] > 3:
                    self._move(weight, weight.grad, group)
                    weight.grad = None  # so that AdamW skips it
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
            update.reshape(ahead.shape), alpha=rate * _ADAM_UPDATE_RMS * max(update.shape) ** 0.5
        )


def build_optimizer(backbone: Encoder, everything: nn.Module, settings: Optimizer) -> torch.optim.Optimizer:
    """The optimiser, with two parameter groups: the backbone's weights, and the others."""
    first = list(backbone.parameters())
    others = [p for p in everything.parameters() if p.requires_grad and all(p is not known for known in first)]
    groups = [{"params": first, "factor": settings.backbone_factor}, {"params": others, "factor": 1.0}]
    rate, momentum, decay = settings.learning_rate, settings.momentum, settings.weight_decay
    if settings.name == "sgd":
        return torch.optim.SGD(groups, rate, momentum, weight_decay=decay, nesterov=momentum > 0)
    if settings.name == "rmsprop":
        return torch.optim.RMSprop(groups, rate, alpha=settings.beta2, momentum=momentum, weight_decay=decay)
    if settings.name == "muon":
        return Muon(groups, backbone.runtime, lr=rate, betas=(momentum, settings.beta2), weight_decay=decay)
    return torch.optim.AdamW(groups, rate, betas=(momentum, settings.beta2), weight_decay=decay)


def learning_rate(settings: Optimizer, step: int, steps: int) -> float:
    """The rate for ``step`` (from 0) of ``steps``. Warm-up and milestones are shares of those steps."""
    if settings.schedule == "cosine":
        factor = (1 + math.cos(math.pi * step / steps)) / 2
    elif settings.schedule == "constant":
        factor = 1
    else:
        passed = sum(step >= round(share * steps) for share in settings.milestones)
        factor = (settings.first_decay or settings.decay) * settings.decay ** (passed - 1) if passed else 1
    return settings.learning_rate * factor * min(1, (step + 1) / max(1, settings.warmup * steps))


def optimizer_tensors(optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
    state = optimizer.state_dict()["state"]
    return {f"{number}.{name}": value for number, values in state.items() for name, value in values.items()}


def restore_optimizer(optimizer: torch.optim.Optimizer, tensors: dict[str, Tensor]) -> None:
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    state: dict[int, dict[str, Tensor]] = {}
    for key, value in tensors.items():
        number, name = key.split(".")
        parameter = parameters[int(number)]
        # Back to the parameter's memory layout, which the file does not keep.
        laid_out = torch.empty_like(parameter).copy_(value) if value.shape == parameter.shape else value
        state.setdefault(int(number), {})[name] = laid_out
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})


class WeightAverage:
    """Moving average of a model's weights and BatchNorm statistics, which is validated and kept in their place.

    With a ``decay`` of 0 it holds nothing and changes nothing.
    """

    def __init__(self, model: nn.Module, decay: float) -> None:
        self.model, self.decay = model, decay
        self.weights: dict[str, Tensor] = {}

    def update(self, steps: int) -> None:
        """Add the weights after ``steps`` steps of a stage. Until the decay takes over, the average is a plain mean."""
        if self.decay and steps == 1:
            self.weights = copied_weights(self.model)
        elif self.decay:
            for name, latest in self.model.state_dict().items():
                mean = self.weights[name] = self.weights[name].to(latest.device)
                if latest.is_floating_point():
                    mean.lerp_(latest, max(1 - self.decay, 1 / steps))

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Put the average into the model for a while. Base-class statistics that it gains meanwhile are kept."""
        if not self.weights:
            yield
            return
        latest = copied_weights(self.model)
        self.model.load_state_dict(self.weights)
        yield
        self.weights = copied_weights(self.model)
        self.model.load_state_dict(latest)


def copied_weights(model: nn.Module) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}
