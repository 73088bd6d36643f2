"""The head of DSN."""

from math import prod

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from fewsight.core.features import Features
from fewsight.methods.base import Lesson, State, Traits, episode_loss, pixels_of, register_head
from fewsight.methods.ops.vectors import class_means, identity_like, squared_distances, zero_masked
from fewsight.methods.shared import VectorHead, VectorSettings

_RIDGE = 1e-5  # of the Gram matrix's trace; a direction with less variance than that is dropped


class DSNSettings(VectorSettings):
    mirror: bool = True
    squared: bool = True
    temperature: PositiveFloat = 1.0
    overlap_weight: NonNegativeFloat = 0.03


@register_head("dsn")
class DSN(VectorHead):
    """Deep subspace network: the distance to the affine subspace of each class's shots.

    Simon et al., "Adaptive Subspaces for Few-Shot Learning" (2020).
    https://openaccess.thecvf.com/content_CVPR_2020/html/Simon_Adaptive_Subspaces_for_Few-Shot_Learning_CVPR_2020_paper.html

    Args:
        features: The vector of an image: the `pooled` one, the `flat` map, or each channel's `max`.
        mirror: Whether a single shot is joined by its mirror image, so that the two span a line.
        squared: Whether distances are squared.
        temperature: Divides the logits.
        overlap_weight: The weight of the loss that pushes the subspaces apart.
    """

    Settings = DSNSettings

    @property
    def traits(self) -> Traits:
        # Not divisible, since the mirror images' BatchNorm statistics are those of all episodes.
        return Traits(reads_pixels=self.settings.mirror, divisible=False)

    def embed(self, features: Features) -> Tensor:
        """-> [B, views, D]. The second view, the mirror image, serves classes that have one shot."""
        if self.training or not self.settings.mirror:
            return self.vectors(features)[:, None]
        return torch.stack([self.vectors(features), self._mirrored(pixels_of(features))], 1)

    def fit(self, support: Tensor, mask: Tensor) -> State:
        views = torch.stack([mask, mask & (mask.sum(-1, keepdim=True) == 1)], -1)[..., : support.shape[3]]
        shots, real = support.flatten(2, 3), views.flatten(2)
        means = class_means(shots, real)
        centred = zero_masked(zero_masked(shots, real) - means[:, :, None], real)
        # Rows whose products give the projector. An SVD's gradient would blow up at equal singular values.
        gram = centred @ centred.mT
        ridge = _RIDGE * centred.square().sum((2, 3), keepdim=True) + 1e-12
        factor = torch.linalg.cholesky_ex(gram + ridge * identity_like(gram)).L
        return {"means": means, "bases": torch.linalg.solve_triangular(factor, centred, upper=False)}

    def score(self, state: State, queries: Tensor) -> Tensor:
        means, bases, queries = state["means"], state["bases"], queries[:, :, 0]
        along = (queries @ bases.flatten(1, 2).mT).unflatten(2, bases.shape[1:3])
        along = along - (bases * means[:, :, None]).sum(-1)[:, None]
        residuals = (squared_distances(queries, means) - along.square().sum(-1)).clamp_min(0)
        return -(residuals if self.settings.squared else (residuals + 1e-12).sqrt()) / self.settings.temperature

    def training_losses(self, lesson: Lesson) -> dict[str, Tensor]:
        support, (_, ways, shots) = lesson.support, lesson.mask.shape
        if shots == 1 and self.settings.mirror:
            support = torch.cat([support, self._mirrored(lesson.support_pixels.flatten(0, 2)).view_as(support)], 3)
        state = self.fit(support, lesson.mask)
        rows = state["bases"].flatten(1, 2)
        overlaps = (rows @ rows.mT).square().unflatten(2, (ways, -1)).unflatten(1, (ways, -1)).sum((2, 4))
        return {
            "episode": episode_loss(self.score(state, lesson.queries), lesson.targets),
            "overlap": self.settings.overlap_weight * (overlaps * (1 - identity_like(overlaps))).sum((1, 2)).mean(),
        }

    def working_floats(self, shots: int, embedding: tuple[int, ...]) -> int:
        return shots * prod(embedding[:-1])

    def _mirrored(self, pixels: Tensor) -> Tensor:
        return self.vectors(self.network.run(pixels.flip(-1)))
