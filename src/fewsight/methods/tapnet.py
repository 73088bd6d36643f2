"""The head of TapNet."""

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn
from torch.nn import functional as F

from fewsight.core.features import FeatureShape
from fewsight.methods.base import State, Traits, register_head
from fewsight.methods.ops.vectors import class_means, identity_like, solve, squared_distances, unit
from fewsight.methods.shared import VectorHead, VectorSettings, Ways


class TapNetSettings(VectorSettings):
    ways: Ways = 5
    temperature: PositiveFloat = 1.0


@register_head("tapnet")
class TapNet(VectorHead):
    """Task-adaptive projection: distances to learned references, in the space where they match the prototypes.

    Yoon et al., "TapNet: Neural Network Augmented with Task-Adaptive Projection for Few-Shot Learning" (2019).
    https://arxiv.org/abs/1905.06549

    Args:
        features: The vector of an image: the `pooled` one, the `flat` map, or each channel's `max`.
        ways: The number of reference vectors. Training fills this in.
        temperature: Divides the logits.
    """

    Settings = TapNetSettings

    def __init__(self, shape: FeatureShape, settings: TapNetSettings) -> None:
        super().__init__(shape, settings)
        self.references = nn.Parameter(torch.randn(settings.ways, self.width) / self.width**0.5)

    @property
    def traits(self) -> Traits:
        return self.traits_with(classwise=False, ordered=True, most_ways=min(self.settings.ways, self.width - 1))

    def fit(self, support: Tensor, mask: Tensor) -> State:
        means, ways = class_means(support, mask), mask.shape[1]
        references = self.references[:ways].expand_as(means) if self.training else self._nearest_unused(means)
        with torch.no_grad():
            others = (references.sum(1, keepdim=True) - references) / (ways - 1)
            errors = unit(references - others) - unit(means)
            gram = errors @ errors.mT
            dual = solve(gram + 1e-7 * identity_like(gram), errors)
        return {"references": references, "errors": errors, "dual": dual}

    def score(self, state: State, queries: Tensor) -> Tensor:
        def project(vectors: Tensor) -> Tensor:  # onto the errors' null space
            return vectors - vectors @ state["errors"].mT @ state["dual"]

        return -squared_distances(project(queries), project(state["references"])) / self.settings.temperature

    def _nearest_unused(self, means: Tensor) -> Tensor:
        """Assign each class mean [E, N, D] in turn the nearest reference that is still free."""
        distances, chosen = squared_distances(means, self.references[None]), []
        for way in range(means.shape[1]):
            chosen.append(distances[:, way].argmin(-1))
            distances = distances.masked_fill(F.one_hot(chosen[-1], len(self.references))[:, None].bool(), torch.inf)
        return self.references[torch.stack(chosen, 1)]
