"""The head of Meta-Baseline."""

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from fewsight.core.features import FeatureShape
from fewsight.methods.base import State, Traits, register_head
from fewsight.methods.ops.vectors import class_means, unit
from fewsight.methods.shared import VectorHead, VectorSettings


class MetaBaselineSettings(VectorSettings):
    scale: PositiveFloat = 10.0


@register_head("metabaseline")
class MetaBaseline(VectorHead):
    """The cosine to each class's mean, on a network that was pretrained on the base classes and then on episodes.

    Chen et al., "Meta-Baseline: Exploring Simple Meta-Learning for Few-Shot Learning" (2021).
    https://arxiv.org/abs/2003.04390

    Args:
        features: The vector of an image: the `pooled` one, the `flat` map, or each channel's `max`.
        scale: The initial value of the learned factor of the cosines.
    """

    Settings = MetaBaselineSettings
    traits = Traits(trained_into_the_backbone=True)

    def __init__(self, shape: FeatureShape, settings: MetaBaselineSettings) -> None:
        super().__init__(shape, settings)
        self.scale = nn.Parameter(torch.tensor(settings.scale))

    def fit(self, support: Tensor, mask: Tensor) -> State:
        return {"prototypes": unit(class_means(support, mask))}

    def score(self, state: State, queries: Tensor) -> Tensor:
        return self.scale * unit(queries) @ state["prototypes"].mT
