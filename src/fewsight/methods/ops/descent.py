"""Gradient descent on many episodes at once. Weights have the episode axis first, and losses are summed over it."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from fewsight.methods.ops.vectors import fixed_uniform


def mini_batches(real: Tensor, size: int, passes: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Shuffled batches of the rows that are ``real`` [E, n]: their positions [E, size], and weights that average them.

    The shuffles are fixed, and masked rows play no part in them. An episode that has run out gets weights of zero.
    """
    ranks, rows = (real.long().cumsum(1) - 1).clamp_min(0), real.shape[1]
    for keys in fixed_uniform(real, rows, passes).T:
        order = keys[ranks].masked_fill(real == 0, 2).argsort(dim=1, stable=True)
        for batch in order.split(size or rows, dim=1):
            present = real.gather(1, batch)
            yield batch, present / present.sum(1, keepdim=True).clamp_min(1)


def take_rows(values: Tensor, batch: Tensor) -> Tensor:
    """The rows of [E, n, ...] at positions [E, b] -> [E, b, ...]."""
    return values[torch.arange(len(values), device=values.device)[:, None], batch]


def damped_descent(
    weights: list[Tensor],
    losses: Callable[[list[Tensor], Tensor], Tensor],
    batches: Iterator[tuple[Tensor, Tensor]],
    rate: float,
    decay: float = 0.0,
) -> list[Tensor]:
    """SGD with momentum and dampening of 0.9. ``losses`` maps weights and a batch's positions to losses [E, b]."""
    weights = [weight.detach().clone().requires_grad_() for weight in weights]
    velocities: list[Tensor] = []
    for batch, shares in batches:
        with torch.enable_grad():
            gradients = torch.autograd.grad((losses(weights, batch) * shares).sum(), weights)
        with torch.no_grad():
            gradients = tuple(g.add(w, alpha=decay) for g, w in zip(gradients, weights, strict=True))
            velocities = velocities or [gradient.clone() for gradient in gradients]
            for weight, velocity, gradient in zip(weights, velocities, gradients, strict=True):
                active = (shares.sum(1) > 0).to(weight.dtype).view(-1, *[1] * (weight.dim() - 1))
                weight.addcmul_(velocity.lerp_(gradient, 0.1 * active), active, value=-rate)
    return [weight.detach() for weight in weights]


def adam(start: Tensor, loss: Callable[[Tensor], Tensor], steps: int, rate: float) -> Tensor:
    """Adam with torch's default betas. It is written out because ``torch.optim`` takes seconds to import."""
    weight = start.detach().clone().requires_grad_()
    mean, square = torch.zeros_like(weight), torch.zeros_like(weight)
    for step in range(1, steps + 1):
        with torch.enable_grad():
            (gradient,) = torch.autograd.grad(loss(weight), weight)
        with torch.no_grad():
            spread = square.lerp_(gradient.square(), 0.001).div(1 - 0.999**step).sqrt_().add_(1e-8)
            weight.addcdiv_(mean.lerp_(gradient, 0.1), spread, value=-rate / (1 - 0.9**step))
    return weight.detach()
