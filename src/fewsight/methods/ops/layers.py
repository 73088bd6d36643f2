"""Small trainable layers."""

import math
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fewsight.core.errors import FewsightError
from fewsight.methods.ops.vectors import fixed_uniform, unit

_MAX_IN_FEATURES = 2**18


def mlp(*widths: int, activation: Callable[[], nn.Module] = nn.ReLU, bias: bool = True) -> nn.Sequential:
    """Linear layers from the first width to the last, with the activation between them."""
    if widths[0] > _MAX_IN_FEATURES:
        raise FewsightError(f"This head would need a layer of {widths[0]:,} inputs. Give it a smaller map.")
    layers = [layer for sizes in pairwise(widths) for layer in (nn.Linear(*sizes, bias=bias), activation())]
    return nn.Sequential(*layers[:-1])


def relation_mlp(inputs: int, hidden: int) -> nn.Sequential:
    """For a sigmoid that is fitted to one-hot labels by squared error.

    It starts at one in five. From a half, the first steps would all push one way, and can switch off every ReLU.
    """
    layers = mlp(inputs, hidden, 1)
    nn.init.constant_(layers[-1].get_parameter("bias"), -math.log(4))
    return layers


def along_last_axis(norm: nn.Module, values: Tensor) -> Tensor:
    """``BatchNorm1d`` over all but the last axis."""
    return norm(values.flatten(0, -2)).view(values.shape)


def starting_weights(labels: Tensor, width: int) -> Tensor:
    """[E, N, width] for ``labels`` [E, n, N], spread as torch starts a linear layer, and the same for every episode."""
    return ((2 * fixed_uniform(labels, labels.shape[2], width) - 1) / width**0.5).expand(len(labels), -1, -1)


def soft_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """[..., N] against one-hot labels -> [...]. A row of zeros gives zero."""
    return -(logits.log_softmax(-1) * labels).sum(-1)


class CosineLayer(nn.Module):
    """``scale`` × a learned length × the cosine to each class's direction. The classes may share one length."""

    def __init__(self, width: int, classes: int, scale: float, shared_length: bool = False) -> None:
        super().__init__()
        self.scale, self.directions = scale, nn.Linear(width, classes, bias=False).weight
        self.lengths = nn.Parameter(torch.ones(1) if shared_length else self.directions.detach().norm(dim=-1))

    def forward(self, vectors: Tensor) -> Tensor:
        return self.scale * self.lengths * F.linear(unit(vectors), unit(self.directions))


class PositionWeights(nn.Module):
    """Dropout, then a learned weight for each of a query's M positions: [..., M] -> [...]. It starts as a mean."""

    def __init__(self, positions: int, dropout: float, scale: float) -> None:
        super().__init__()
        self.dropout, self.scale = nn.Dropout(dropout), scale
        self.weight = nn.Parameter(torch.ones(positions))

    def forward(self, values: Tensor) -> Tensor:
        return self.scale * (self.dropout(values) * self.weight).mean(-1)
