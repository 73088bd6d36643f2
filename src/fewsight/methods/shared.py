"""Building blocks that several heads share: setting types, a base class for heads on vectors, and small layers."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from fewsight.core.errors import FewsightError
from fewsight.core.features import Features, FeatureShape
from fewsight.core.settings import Settings
from fewsight.methods.base import Head, Network
from fewsight.methods.ops.vectors import fixed_uniform, unit

# The upper limits refuse a mistyped setting before it takes all the memory.
Count = Annotated[int, Field(ge=1, le=1_000_000)]
CountOrZero = Annotated[int, Field(ge=0, le=1_000_000)]
Width = Annotated[int, Field(ge=1, le=16_384)]
Ways = Annotated[int, Field(ge=2, le=4096)]

ALL = slice(None)  # as ``statistics``: BatchNorm uses those of the whole batch
_MAX_IN_FEATURES = 2**18


class VectorSettings(Settings):
    features: Literal["pooled", "flat", "max"] = "pooled"


class VectorHead(Head):
    """Base class of heads that use one vector of length D = ``width`` for each image, as the base classifier does."""

    Settings: ClassVar[Any] = VectorSettings

    def __init__(self, shape: FeatureShape, settings: Any) -> None:
        super().__init__(shape, settings)
        self.width = shape.channels * (shape.positions if settings.features == "flat" else 1)

    def vectors(self, features: Features) -> Tensor:
        """Each image's vector [B, D]."""
        if self.settings.features == "pooled":
            return features.pooled
        return features.descriptors.flatten(1) if self.settings.features == "flat" else features.grid.amax((2, 3))

    def embed(self, features: Features) -> Tensor:
        return self.vectors(features)

    def base_input(self, features: Features) -> Tensor:
        return self.vectors(features)

    def base_classifier(self, classes: int) -> nn.Module:
        return nn.Linear(self.width, classes)

    def working_floats(self, shots: int, embedding: tuple[int, ...]) -> int:
        return shots


def embed_by_episode(
    network: Network, pixels: Tensor, mask: Tensor | None, embed: Callable[[Features], Tensor]
) -> Tensor:
    """Run the backbone on one episode's images at a time, with their own BatchNorm statistics.

    Queries [E, Q, 3, S, S], or shots [E, N, K, 3, S, S] with their mask -> the same leading axes and [*F].
    """
    if mask is None:
        return torch.stack([embed(network.run(images, statistics=ALL)) for images in pixels])
    real = torch.cat(
        [embed(network.run(images[kept], statistics=ALL)) for images, kept in zip(pixels, mask, strict=True)]
    )
    return real.new_zeros(*mask.shape, *real.shape[1:]).index_put((mask,), real)


def mlp(*widths: int, activation: Callable[[], nn.Module] = nn.ReLU, bias: bool = True) -> nn.Sequential:
    """Linear layers from the first width to the last, with the activation between them."""
    if widths[0] > _MAX_IN_FEATURES:
        raise FewsightError(f"This head would need a layer of {widths[0]:,} inputs. Give it a smaller map.")
    layers = [layer for sizes in pairwise(widths) for layer in (nn.Linear(*sizes, bias=bias), activation())]
    return nn.Sequential(*layers[:-1])


def relation_mlp(inputs: int, hidden: int) -> nn.Sequential:
    """An MLP with one output, whose sigmoid is fitted to one-hot labels by squared error.

    The sigmoid starts at 0.2. From 0.5, the first steps would all push one way, and could kill every ReLU.
    """
    layers = mlp(inputs, hidden, 1)
    nn.init.constant_(layers[-1].get_parameter("bias"), -math.log(4))
    return layers


def along_last_axis(norm: nn.Module, values: Tensor) -> Tensor:
    """``BatchNorm1d`` over all but the last axis."""
    return norm(values.flatten(0, -2)).view(values.shape)


def starting_weights(labels: Tensor, width: int) -> Tensor:
    """Initial weights [E, N, width] for ``labels`` [E, n, N], drawn as in ``nn.Linear``; the same in every episode."""
    return ((2 * fixed_uniform(labels, labels.shape[2], width) - 1) / width**0.5).expand(len(labels), -1, -1)


def soft_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy of logits [..., N] against one-hot labels -> [...]. A row of zeros gives zero."""
    return -(logits.log_softmax(-1) * labels).sum(-1)


class CosineLayer(nn.Module):
    """Cosine classifier: ``scale`` × a learned length × the cosine to each class. Classes may share one length."""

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
