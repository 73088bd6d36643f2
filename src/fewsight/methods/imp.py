"""The head of IMP."""

import math

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from fewsight.core.features import FeatureShape
from fewsight.methods.base import State, Traits, register_head
from fewsight.methods.ops.vectors import class_means, squared_distances, zero_masked
from fewsight.methods.shared import VectorHead, VectorSettings

_MIN_CLUSTER_WEIGHT = 1e-3


class IMPSettings(VectorSettings):
    variance: PositiveFloat = 15.0
    concentration: PositiveFloat = 1e-5


@register_head("imp")
class IMP(VectorHead):
    """Infinite mixture prototypes: as many clusters in each class as its shots call for.

    Allen et al., "Infinite Mixture Prototypes for Few-Shot Learning" (2019).
    https://arxiv.org/abs/1902.04552

    Args:
        features: The vector of an image: the `pooled` one, the `flat` map, or each channel's `max`.
        variance: The initial value of σ, the clusters' learned variance.
        concentration: α. A larger one opens more clusters.
    """

    Settings = IMPSettings
    traits = Traits(classwise=False, ordered=True)

    def __init__(self, shape: FeatureShape, settings: IMPSettings) -> None:
        super().__init__(shape, settings)
        self.log_variance = nn.Parameter(torch.tensor(math.log(settings.variance)))

    def fit(self, support: Tensor, mask: Tensor) -> State:
        support, means = zero_masked(support, mask), class_means(support, mask)
        with torch.no_grad():
            # A cluster starts at the class's mean, or at a shot that is far from all those before it.
            distances = squared_distances(support, torch.cat([means[:, :, None], support], 2))  # [E, N, K, 1 + K]
            opened = torch.cat([torch.ones_like(mask[..., :1]), torch.zeros_like(mask)], -1)
            threshold = self.threshold(means)[:, None]
            for shot in range(mask.shape[2]):
                nearest = distances[:, :, shot].masked_fill(~opened, torch.inf).amin(-1)
                opened[..., 1 + shot] = mask[..., shot] & (nearest > threshold)
            logits = (-distances / (2 * self.log_variance.exp())).masked_fill(~opened[:, :, None], -torch.inf)
            shares = (logits.softmax(-1) * mask[..., None]).mT
            totals = shares.sum(-1, keepdim=True)
        return {
            "clusters": shares @ support / totals.clamp_min(_MIN_CLUSTER_WEIGHT),
            "kept": totals[..., 0] >= _MIN_CLUSTER_WEIGHT,
        }

    def threshold(self, means: Tensor) -> Tensor:
        """λ [E], the squared distance past which a shot opens a cluster."""
        variance, spread = self.log_variance.exp(), means.var(1).mean(-1)
        return variance * (self.width * (spread / variance).log1p() - 2 * math.log(self.settings.concentration))

    def score(self, state: State, queries: Tensor) -> Tensor:
        kept = state["kept"]
        distances = squared_distances(queries, state["clusters"].flatten(1, 2)).unflatten(2, kept.shape[1:])
        return -distances.masked_fill(~kept[:, None], torch.inf).amin(-1) / (2 * self.log_variance.exp())
