"""The head of Baseline."""

from typing import Any, ClassVar

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from fewsight.methods.base import State, Traits, register_head
from fewsight.methods.ops.descent import damped_descent, mini_batches, take_rows
from fewsight.methods.ops.vectors import list_shots
from fewsight.methods.shared import CountOrZero, VectorHead, VectorSettings, soft_cross_entropy, starting_weights


class BaselineSettings(VectorSettings):
    passes: CountOrZero = 100
    batch: CountOrZero = 4
    rate: PositiveFloat = 0.01
    weight_decay: NonNegativeFloat = 1e-3


@register_head("baseline")
class Baseline(VectorHead):
    """Supervised training on the base classes, then a new linear layer fitted to the shots by SGD.

    Chen et al., "A Closer Look at Few-shot Classification" (2019).
    https://arxiv.org/abs/1904.04232

    Args:
        features: The vector of an image: the `pooled` one, the `flat` map, or each channel's `max`.
        passes: The number of SGD epochs over the shots.
        batch: The shots in each step; 0 takes all.
        rate: The learning rate.
        weight_decay: The weight decay of the new layer.
    """

    Settings: ClassVar[Any] = BaselineSettings
    traits = Traits(classwise=False, ordered=True)

    def fit(self, support: Tensor, mask: Tensor) -> State:
        settings = self.settings
        shots, labels = list_shots(support.detach(), mask)
        start = self.start(starting_weights(labels, self.width))

        def losses(weights: list[Tensor], batch: Tensor) -> Tensor:
            logits = self.score(dict(zip(start, weights, strict=True)), take_rows(shots, batch))
            return soft_cross_entropy(logits, take_rows(labels, batch))

        batches = mini_batches(labels.sum(-1), settings.batch, settings.passes)
        fitted = damped_descent(list(start.values()), losses, batches, settings.rate, settings.weight_decay)
        return dict(zip(start, fitted, strict=True))

    def start(self, weights: Tensor) -> State:
        """The layer before it is fitted, from random ``weights`` [E, N, D]."""
        return {"weights": weights, "biases": torch.zeros_like(weights[..., 0])}

    def score(self, state: State, queries: Tensor) -> Tensor:
        return queries @ state["weights"].mT + state["biases"][:, None]
