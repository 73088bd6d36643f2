"""The head of Baseline++."""

from pydantic import PositiveFloat
from torch import Tensor, nn

from fewsight.methods.base import State, register_head
from fewsight.methods.baseline import Baseline, BaselineSettings
from fewsight.methods.ops.vectors import inverse_length, unit
from fewsight.methods.shared import CosineLayer


class BaselinePPSettings(BaselineSettings):
    scale: PositiveFloat = 2.0
    base_scale: PositiveFloat = 2.0


@register_head("baselinepp")
class BaselinePP(Baseline):
    """Baseline++: as baseline, with a cosine layer in training and for the shots.

    Chen et al., "A Closer Look at Few-shot Classification" (2019).
    https://arxiv.org/abs/1904.04232

    It also has the settings of `Baseline`.

    Args:
        scale: Multiplies the cosines of the layer that is fitted to the shots.
        base_scale: Multiplies the cosines of the base classifier.
    """

    Settings = BaselinePPSettings

    def base_classifier(self, classes: int) -> nn.Module:
        return CosineLayer(self.width, classes, self.settings.base_scale)

    def start(self, weights: Tensor) -> State:
        return {"directions": weights, "lengths": weights.norm(dim=-1)}

    def score(self, state: State, queries: Tensor) -> Tensor:
        scales = self.settings.scale * state["lengths"] * inverse_length(state["directions"])
        return scales[:, None] * (unit(queries) @ state["directions"].mT)
