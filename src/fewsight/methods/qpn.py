"""The head of QPN.

docs/qpn.md maps each equation to its function and gives the choices that the paper leaves open.
T is the number of regions of one image.
"""

from itertools import pairwise
from math import prod
from typing import Literal

from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn

from fewsight.core.features import Features, FeatureShape
from fewsight.core.settings import Settings
from fewsight.methods.base import Head, State, register_head
from fewsight.methods.ops.neighbours import mix_descriptors, nearest_descriptors
from fewsight.methods.ops.regions import ChannelSpatialAttention, Hierarchy, Inception, Region, grid_regions
from fewsight.methods.ops.vectors import class_means, inverse_length, pool_shots, unit
from fewsight.methods.shared import Count


class QPNSettings(Settings):
    attention: bool = True
    attention_reduction: Count = 16
    hierarchy: bool = True
    scales: Literal["pooling", "inception"] = "pooling"
    generator: bool = True
    neighbours: Count = 5
    similarity: Literal["cosine", "gaussian"] = "cosine"
    hidden_width: int = Field(50, ge=1, le=4096)
    initial_scale: NonNegativeFloat = 20.0


@register_head("qpn")
class QPN(Head):
    """Query-specific prototypical network: a prototype rebuilt, region by region, for every query.

    Li et al., "Hierarchical Representation based Query-Specific Prototypical Network for Few-Shot Image Classification"
    (2021).
    https://arxiv.org/abs/2103.11384

    Args:
        attention: Whether channel and spatial attention are on.
        attention_reduction: By how much the channel attention's hidden layer is narrower.
        hierarchy: Whether regions are taken at several scales.
        scales: How those are made: by `pooling` or by an `inception` module.
        generator: Whether each query gets prototypes of its own. Otherwise they are the classes' mean maps.
        neighbours: ξ, the number of regions that are mixed for each query region.
        similarity: `cosine` or `gaussian`.
        hidden_width: The width of the MLP that scores a relation map.
        initial_scale: The MLP starts near this multiple of its input's mean; 0 uses torch's initialisation.
    """

    Settings = QPNSettings
    settings: QPNSettings

    def __init__(self, shape: FeatureShape, settings: QPNSettings) -> None:
        super().__init__(shape, settings)
        self.attention: nn.Module = nn.Identity()
        self.hierarchy: nn.Module = nn.Identity()
        self.regions = grid_regions(shape.height)
        if settings.attention:
            self.attention = ChannelSpatialAttention(shape.channels, settings.attention_reduction)
        if settings.hierarchy:
            self.hierarchy = scales = Hierarchy(shape) if settings.scales == "pooling" else Inception(shape)
            self.regions = scales.regions
        self.classifier = _averaging_mlp(len(self.regions), settings.hidden_width, settings.initial_scale)

    def embed(self, features: Features) -> Tensor:
        """-> regions [B, T, C]."""
        return self.hierarchy(self.attention(features.descriptors))

    def fit(self, support: Tensor, mask: Tensor) -> State:
        if not self.settings.generator:
            return {"means": class_means(support, mask)}
        regions, real = pool_shots(support, mask)
        return {"regions": regions, "directions": unit(regions), "real": real}

    def score(self, state: State, queries: Tensor) -> Tensor:
        """Eq. 8."""
        return self.classifier(self.relation_map(state, queries)).squeeze(-1).mT

    def relation_map(self, state: State, queries: Tensor) -> Tensor:
        """Eq. 7: each query region against the prototype's. [E, Q, T, C] -> [E, N, Q, T]."""
        directions = unit(queries)
        prototypes = self.prototypes(state, directions) if self.settings.generator else state["means"][:, :, None]
        return self._similarity((prototypes * directions[:, None]).sum(-1) * inverse_length(prototypes))

    def prototypes(self, state: State, directions: Tensor) -> Tensor:
        """Eq. 4–6: each class's prototype for each query. Unit regions [E, Q, T, C] -> [E, N, Q, T, C]."""
        k = min(self.settings.neighbours, state["regions"].shape[2])
        cosines, index = nearest_descriptors(directions.flatten(1, 2), state["directions"], k, state["real"])
        # Cosines are bounded, so the softmax needs no shift; written out, it is faster on so short an axis.
        weights = self._similarity(cosines).exp().masked_fill(cosines.isneginf(), 0)
        weights = weights / weights.sum(-1, keepdim=True)
        return mix_descriptors(state["regions"], index, weights).unflatten(2, directions.shape[1:3])

    def explain_regions(self, embeddings: Tensor) -> Tensor | None:
        return embeddings if self.settings.generator else None

    def region_boxes(self) -> list[Region]:
        return self.regions

    def working_floats(self, shots: int, embedding: tuple[int, ...]) -> int:
        return prod(embedding)

    def _similarity(self, cosines: Tensor) -> Tensor:
        """Eq. 10, or eq. 9 on unit vectors: on raw ones, its exponential overflows inside eq. 6's."""
        return cosines if self.settings.similarity == "cosine" else cosines.exp()


def _averaging_mlp(inputs: int, width: int, scale: float) -> nn.Module:
    """Four layers that start near ``scale`` times their input's mean, or with torch's initialisation if it is 0."""
    linears = [nn.Linear(*sizes) for sizes in pairwise((inputs, width, width, width, 1))]
    if scale:
        for linear in linears:
            nn.init.uniform_(linear.weight, 0, 2 * scale ** (1 / len(linears)) / linear.in_features)
            nn.init.zeros_(linear.bias)
    layers = [layer for linear in linears for layer in (linear, nn.LeakyReLU(0.2))]
    return nn.Sequential(*layers[:-1])
