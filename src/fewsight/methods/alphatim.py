"""The head of α-TIM."""

from functools import partial
from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor

from fewsight.methods.base import register_head
from fewsight.methods.ops.descent import adam
from fewsight.methods.shared import CountOrZero, VectorSettings
from fewsight.methods.tim import TIM


class AlphaTIMSettings(VectorSettings):
    alpha: Annotated[float, Field(gt=1, le=100)] | Literal["auto"] = "auto"
    steps: CountOrZero = 1000
    rate: PositiveFloat = 1e-4
    scale: PositiveFloat = 15.0
    shot_weight: PositiveFloat = 1.0
    conditional_weight: NonNegativeFloat = 1.0


@register_head("alphatim")
class AlphaTIM(TIM):
    """TIM with Tsallis's α-entropies, which are more robust when the query classes are imbalanced.

    Veilleux et al., "Realistic Evaluation of Transductive Few-Shot Learning" (2021).
    https://arxiv.org/abs/2204.11181

    Its other settings are those of `TIM` with gradient descent.

    Args:
        alpha: The order of the entropies. With `auto` it is the authors' choice: 2 at one shot, 7 from five shots on,
            and 5 between.
    """

    Settings = AlphaTIMSettings

    def _adapt(self, weights: Tensor, points: Tensor, labels: Tensor) -> Tensor:
        objective = partial(self._tsallis_objective, points=points, labels=labels, alpha=self._alpha(labels))
        return adam(weights, objective, self.settings.steps, self.settings.rate)

    def _alpha(self, labels: Tensor) -> Tensor:
        """One-hot ``labels`` [E, N, n] -> [E, 1, 1]."""
        shots = labels.sum((1, 2), keepdim=True) / labels.shape[1]
        if self.settings.alpha != "auto":
            return torch.full_like(shots, self.settings.alpha)
        return torch.full_like(shots, 5).masked_fill(shots < 2, 2).masked_fill(shots >= 5, 7)

    def _tsallis_objective(self, weights: Tensor, points: Tensor, labels: Tensor, alpha: Tensor) -> Tensor:
        log_probabilities, shots = self._logits(weights, points).log_softmax(1), labels.shape[2]
        cross_entropy = -(log_probabilities[..., :shots] * labels).sum((1, 2)) / labels.sum((1, 2))
        # An α-entropy is (1 − Σ p^α) / (α − 1), whose constant term has no gradient.
        queries = log_probabilities[..., shots:]
        marginal = -(queries.exp().mean(2, keepdim=True) ** alpha).sum((1, 2))
        conditional = -(alpha * queries).exp().sum(1).mean(1)
        information = (marginal - self.settings.conditional_weight * conditional) / (alpha.flatten() - 1)
        return (self.settings.shot_weight * cross_entropy - information).sum()
