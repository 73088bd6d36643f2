"""The head of SimpleShot."""

from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from fewsight.core.features import FeatureShape
from fewsight.methods.base import State, Traits, register_head
from fewsight.methods.ops.vectors import class_means, squared_distances, unit
from fewsight.methods.shared import VectorHead, VectorSettings


class SimpleShotSettings(VectorSettings):
    transform: Literal["centred_unit", "unit", "none"] = "centred_unit"


@register_head("simpleshot")
class SimpleShot(VectorHead):
    """The nearest class mean, after centring on the base classes and scaling to unit length.

    Wang et al., "SimpleShot: Revisiting Nearest-Neighbor Classification for Few-Shot Learning" (2019).
    https://arxiv.org/abs/1911.04623

    Args:
        features: The vector of an image: the `pooled` one, the `flat` map, or each channel's `max`.
        transform: `centred_unit` subtracts the base classes' mean and scales to unit length; `unit` only scales; `none`
            does neither.
    """

    Settings: ClassVar[Any] = SimpleShotSettings
    traits = Traits(observes_base="after_training")
    centre: Tensor

    def __init__(self, shape: FeatureShape, settings: SimpleShotSettings) -> None:
        super().__init__(shape, settings)
        self.register_buffer("centre", torch.zeros(self.width))

    def observe_base(self, means: Tensor) -> None:
        self.centre.copy_(means.mean(0))

    def transformed(self, vectors: Tensor) -> Tensor:
        if self.settings.transform == "none":
            return vectors
        return unit(vectors - self.centre if self.settings.transform == "centred_unit" else vectors)

    def fit(self, support: Tensor, mask: Tensor) -> State:
        return {"prototypes": class_means(self.transformed(support), mask)}

    def score(self, state: State, queries: Tensor) -> Tensor:
        return -squared_distances(self.transformed(queries), state["prototypes"])
