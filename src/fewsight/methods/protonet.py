"""The head of ProtoNet."""

from typing import Literal

from pydantic import PositiveFloat
from torch import Tensor

from fewsight.core.features import Features
from fewsight.core.settings import Settings
from fewsight.methods.base import Head, State, register_head
from fewsight.methods.ops.vectors import class_means, squared_distances


class ProtoNetSettings(Settings):
    features: Literal["pooled", "flat"] = "pooled"
    temperature: PositiveFloat = 1.0


@register_head("protonet")
class ProtoNet(Head):
    """Prototypical network: squared distance to each class's mean.

    Snell et al., "Prototypical Networks for Few-shot Learning" (2017).
    https://arxiv.org/abs/1703.05175

    Args:
        features: The vector of an image: the `pooled` one or the `flat` map.
        temperature: Divides the logits.
    """

    Settings = ProtoNetSettings

    def embed(self, features: Features) -> Tensor:
        """-> [B, C], or the whole grid as [B, H·W·C]."""
        return features.pooled if self.settings.features == "pooled" else features.descriptors.flatten(1)

    def fit(self, support: Tensor, mask: Tensor) -> State:
        return {"prototypes": class_means(support, mask)}

    def score(self, state: State, queries: Tensor) -> Tensor:
        return -squared_distances(queries, state["prototypes"]) / self.settings.temperature

    def working_floats(self, shots: int, embedding: tuple[int, ...]) -> int:
        return 1
