"""The head of TemperatureNet.

This follows the authors' release; the paper's own formulas were not at hand.
"""

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor
from torch.nn import functional as F

from fewsight.core.features import Features, FeatureShape
from fewsight.core.settings import Settings
from fewsight.methods.base import Head, Lesson, State, episode_loss, register_head
from fewsight.methods.ops.vectors import pool_shots, squared_distances
from fewsight.methods.shared import Count, PositionWeights


class TemperatureNetSettings(Settings):
    temperature: PositiveFloat = 10.0
    periods: Count = 3
    cooling: PositiveFloat = 0.5
    warming: PositiveFloat = 1.5
    dropout: float = Field(0.5, ge=0, lt=1)
    scale: PositiveFloat = 1.0


@register_head("temperaturenet")
class TemperatureNet(Head):
    """Temperature network: a kernel on local descriptors, trained with one temperature for the true class.

    Zhu et al., "Temperature Network for Few-shot Learning with Distribution-aware Large-margin Metric" (2021). The link
    is to the authors' code.
    https://github.com/zwvews/TemperatureNetwork

    Args:
        temperature: The kernel's initial temperature.
        periods: The number of periods in the run. The temperatures change between them.
        cooling: Multiplies the true class's temperature after each period.
        warming: Multiplies the other classes' temperature after each period.
        dropout: The dropout rate before the positions are weighed.
        scale: Multiplies the logits.
    """

    Settings = TemperatureNetSettings
    temperature: Tensor

    def __init__(self, shape: FeatureShape, settings: TemperatureNetSettings) -> None:
        super().__init__(shape, settings)
        self.weights = PositionWeights(shape.positions, settings.dropout, settings.scale)
        self.register_buffer("temperature", torch.tensor(settings.temperature))

    def embed(self, features: Features) -> Tensor:
        """-> descriptors [B, M, C]."""
        return features.descriptors

    def fit(self, support: Tensor, mask: Tensor) -> State:
        descriptors, real = pool_shots(support, mask)
        return {"descriptors": descriptors, "real": real}

    def score(self, state: State, queries: Tensor) -> Tensor:
        return self._score(state, queries, self.temperature)

    def training_losses(self, lesson: Lesson) -> dict[str, Tensor]:
        settings = self.settings
        period = int(lesson.progress * settings.periods)
        positive = settings.temperature * settings.cooling**period
        negative = settings.temperature * settings.warming**period
        self.temperature.fill_(positive)
        one_hot = F.one_hot(lesson.targets, lesson.mask.shape[1]).to(lesson.queries.dtype)
        temperatures = (negative + (positive - negative) * one_hot)[:, :, None, :, None]
        logits = self._score(self.fit(lesson.support, lesson.mask), lesson.queries, temperatures)
        return {"episode": episode_loss(logits, lesson.targets)}

    def working_floats(self, shots: int, embedding: tuple[int, ...]) -> int:
        return shots * self.shape.positions**2

    def _score(self, state: State, queries: Tensor, temperatures: Tensor) -> Tensor:
        real = state["real"][:, None, None]
        squares = squared_distances(queries.flatten(1, 2), state["descriptors"].flatten(1, 2))
        squares = squares.unflatten(2, real.shape[3:]).unflatten(1, queries.shape[1:3])  # [E, Q, M, N, K·M]
        kernel, count = (-(squares.clamp_min(0) + 1e-9).sqrt() / temperatures).exp() * real, real.sum(-1)
        mean = kernel.sum(-1) / count
        variance = ((kernel - mean[..., None]).square() * real).sum(-1) / (count - 1).clamp_min(1)
        return self.weights((mean * (variance + 1e-9).sqrt()).mT)
