"""The head of Meta DeepBDC."""

import math
from typing import Literal

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn

from fewsight.core.features import Features, FeatureShape
from fewsight.core.settings import Settings
from fewsight.methods.base import Head, State, Traits, register_head
from fewsight.methods.ops.vectors import class_means, squared_distances


class DeepBDCSettings(Settings):
    reduced_width: int = Field(0, ge=0, le=2048)
    similarity: Literal["auto", "product", "distance"] = "auto"
    temperature: PositiveFloat = 1.0
    dropout: float = Field(0.5, ge=0, lt=1)


@register_head("deepbdc")
class DeepBDC(Head):
    """Prototypes of Brownian distance covariance matrices, which say how a map's channels depend on each other.

    Xie et al., "Joint Distribution Matters: Deep Brownian Distance Covariance for Few-Shot Classification" (2022).
    https://arxiv.org/abs/2204.04567

    Args:
        reduced_width: The channels that a learned layer first reduces the map to. With 0 there is no such layer.
        similarity: The inner `product`, or minus the squared `distance`. With `auto` it is the product if every class
            has one shot.
        temperature: Divides the logits.
        dropout: The dropout rate before the base classifier.
    """

    Settings = DeepBDCSettings
    upper: Tensor

    def __init__(self, shape: FeatureShape, settings: DeepBDCSettings) -> None:
        super().__init__(shape, settings)
        width, self.reduce = settings.reduced_width or shape.channels, nn.Sequential()
        if settings.reduced_width:
            conv = nn.Conv2d(shape.channels, width, 1, bias=False)
            nn.init.kaiming_normal_(conv.weight, mode="fan_out")
            self.reduce.extend([conv, nn.BatchNorm2d(width), nn.ReLU()])
        self.log_scale = nn.Parameter(torch.tensor(-math.log(2 * shape.positions)))
        rows, columns = torch.triu_indices(width, width)
        self.register_buffer("upper", rows * width + columns, persistent=False)

    @property
    def traits(self) -> Traits:
        return Traits(needs_training=self.settings.reduced_width > 0, classwise=self.settings.similarity != "auto")

    def embed(self, features: Features) -> Tensor:
        """-> the upper triangle of the doubly centred distances between channels, [B, C·(C + 1) / 2]."""
        channels = self.reduce(features.grid).flatten(2)
        gram = channels @ channels.mT
        lengths = gram.diagonal(dim1=1, dim2=2)  # taken from the same product, so that the diagonal is exactly 0
        squares = (lengths[:, :, None] + lengths[:, None] - 2 * gram).clamp_min(0)
        distances = (self.log_scale.exp() * squares + 1e-5).sqrt()
        distances = distances - distances.mean(1, keepdim=True)
        return (distances - distances.mean(2, keepdim=True)).flatten(1).index_select(1, self.upper)

    def base_input(self, features: Features) -> Tensor:
        return self.embed(features)

    def base_classifier(self, classes: int) -> nn.Module:
        return nn.Sequential(nn.Dropout(self.settings.dropout), nn.Linear(len(self.upper), classes))

    def fit(self, support: Tensor, mask: Tensor) -> State:
        return {"prototypes": class_means(support, mask), "one_shot": mask.sum(2).amax(1) == 1}

    def score(self, state: State, queries: Tensor) -> Tensor:
        similarity, prototypes = self.settings.similarity, state["prototypes"]
        logits = queries @ prototypes.mT if similarity == "product" else -squared_distances(queries, prototypes)
        if similarity == "auto":
            logits = torch.where(state["one_shot"][:, None, None], queries @ prototypes.mT, logits)
        return logits / self.settings.temperature

    def working_floats(self, shots: int, embedding: tuple[int, ...]) -> int:
        return 1
