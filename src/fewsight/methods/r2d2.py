"""The head of R2D2."""

import math

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn
from torch.nn import functional as F

from fewsight.core.features import Features, FeatureShape
from fewsight.methods.base import State, Traits, register_head
from fewsight.methods.ops.vectors import identity_like, list_shots, solve
from fewsight.methods.shared import VectorHead, VectorSettings


class R2D2Settings(VectorSettings):
    with_earlier: bool = False
    penalty: PositiveFloat = 1.0
    learn_penalty: bool = True
    scale: PositiveFloat = 10.0


@register_head("r2d2")
class R2D2(VectorHead):
    """Ridge regression on the shots, solved in closed form and trained through.

    Bertinetto et al., "Meta-learning with Differentiable Closed-form Solvers" (2019).
    https://arxiv.org/abs/1805.08136

    Args:
        features: The vector of an image: the `pooled` one, the `flat` map, or each channel's `max`.
        with_earlier: Whether the backbone's earlier map is added to the vector.
        penalty: λ for each shot.
        learn_penalty: Whether λ is learned.
        scale: The initial value of the learned factor of the logits.
    """

    Settings = R2D2Settings
    traits = Traits(classwise=False)

    def __init__(self, shape: FeatureShape, settings: R2D2Settings) -> None:
        super().__init__(shape, settings)
        self.scale = nn.Parameter(torch.tensor(settings.scale))
        self.log_penalty = nn.Parameter(torch.tensor(math.log(settings.penalty)), settings.learn_penalty)

    def embed(self, features: Features) -> Tensor:
        """-> vectors that end in a constant 1, for the intercept."""
        vectors = self.vectors(features)
        if self.settings.with_earlier and features.earlier is not None:
            vectors = torch.cat([features.earlier.flatten(1), vectors], 1)
        return F.pad(vectors, (0, 1), value=1)

    def fit(self, support: Tensor, mask: Tensor) -> State:
        shots, labels = list_shots(support, mask)
        gram, penalty = shots @ shots.mT, self.log_penalty.exp() * mask.sum((1, 2))[:, None, None]
        return {"weights": shots.mT @ solve(gram + penalty * identity_like(gram), labels)}

    def score(self, state: State, queries: Tensor) -> Tensor:
        return self.scale * queries @ state["weights"]
