"""The head of CovaMNet."""

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from fewsight.core.errors import FewsightError
from fewsight.core.features import Features, FeatureShape
from fewsight.core.settings import Settings
from fewsight.methods.base import Head, State, register_head
from fewsight.methods.ops.vectors import pool_shots, unit
from fewsight.methods.shared import PositionWeights


class CovaMNetSettings(Settings):
    dropout: float = Field(0.5, ge=0, lt=1)
    scale: PositiveFloat = 1.0


@register_head("covamnet")
class CovaMNet(Head):
    """Covariance metric network: the variance of a class's descriptors along each query descriptor.

    Li et al., "Distribution Consistency based Covariance Metric Networks for Few-shot Learning" (2019).
    https://doi.org/10.1609/aaai.v33i01.33018642

    Args:
        dropout: The dropout rate before the positions are weighed.
        scale: Multiplies the logits.
    """

    Settings = CovaMNetSettings

    def __init__(self, shape: FeatureShape, settings: CovaMNetSettings) -> None:
        super().__init__(shape, settings)
        if shape.positions < 2:
            raise FewsightError(
                "CovaMNet compares covariances of local descriptors, so it needs a map with several positions, "
                "and this backbone gives one vector."
            )
        self.weights = PositionWeights(shape.positions, settings.dropout, settings.scale)

    def embed(self, features: Features) -> Tensor:
        """-> descriptors [B, M, C]."""
        return features.descriptors

    def fit(self, support: Tensor, mask: Tensor) -> State:
        descriptors, real = pool_shots(support, mask)
        count = real.sum(-1)[..., None, None]
        centred = (descriptors - descriptors.sum(2, keepdim=True) / count) * real[..., None]
        return {"covariances": centred.mT @ centred / (count - 1).clamp_min(1)}

    def score(self, state: State, queries: Tensor) -> Tensor:
        return self.weights(self.variances(state, queries))

    def variances(self, state: State, queries: Tensor) -> Tensor:
        """-> [E, Q, N, M]. Each channel of a query's map is first scaled to length 1."""
        directions = unit(queries.mT).mT
        return (torch.einsum("eqmc,encd->eqnmd", directions, state["covariances"]) * directions[:, :, None]).sum(-1)

    def working_floats(self, shots: int, embedding: tuple[int, ...]) -> int:
        return self.shape.positions * self.shape.channels
