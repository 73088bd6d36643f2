"""The head of MLCN and QPN together."""

from dataclasses import replace

import torch
from pydantic import PositiveFloat
from torch import Tensor

from fewsight.core.features import Features, FeatureShape
from fewsight.methods.base import Head, State, Traits, register_head
from fewsight.methods.mlcn import MLCN, MLCNSettings
from fewsight.methods.ops.regions import Region
from fewsight.methods.qpn import QPN, QPNSettings


class MLCNQPNSettings(MLCNSettings, QPNSettings):
    qpn_scale: PositiveFloat = 1.0


@register_head("mlcnqpn")
class MLCNQPN(Head):
    """The sum of MLCN's and QPN's scores, each trained by its own loss.

    The sum is in neither paper. Its parts are those of
    https://arxiv.org/abs/2412.03159 and https://arxiv.org/abs/2103.11384

    It also has the settings of `MLCN` and `QPN`.

    Args:
        qpn_scale: Multiplies QPN's part of the score.
    """

    Settings = MLCNQPNSettings
    settings: MLCNQPNSettings

    def __init__(self, shape: FeatureShape, settings: MLCNQPNSettings) -> None:
        super().__init__(shape, settings)
        self.mlcn, self.qpn = MLCN(shape, settings), QPN(shape, settings)

    @property
    def traits(self) -> Traits:
        return replace(self.mlcn.traits, needs_training=True)

    def embed(self, features: Features) -> Tensor:
        """-> [B, rows, C]: MLCN's rows, then QPN's regions."""
        return torch.cat([self.mlcn.embed(features), self.qpn.embed(features)], 1)

    def fit(self, support: Tensor, mask: Tensor) -> State:
        maps, regions = self._parts(support)
        return self.mlcn.fit(maps, mask) | self.qpn.fit(regions, mask)

    def score(self, state: State, queries: Tensor) -> Tensor:
        maps, regions = self._parts(queries)
        return self.mlcn.score(state, maps) + self.settings.qpn_scale * self.qpn.score(state, regions)

    def losses(self, support: Tensor, mask: Tensor, queries: Tensor, targets: Tensor) -> dict[str, Tensor]:
        (maps, regions), (query_maps, query_regions) = self._parts(support), self._parts(queries)
        losses = self.mlcn.losses(maps, mask, query_maps, targets)
        return losses | self.qpn.losses(regions, mask, query_regions, targets)

    def observe_base(self, means: Tensor) -> None:
        self.mlcn.observe_base(self._parts(means)[0])

    def explain_scores(self, state: State, queries: Tensor) -> dict[str, Tensor]:
        return self.mlcn.explain_scores(state, self._parts(queries)[0])

    def explain_attention(self, state: State, queries: Tensor) -> dict[str, Tensor]:
        return self.mlcn.explain_attention(state, self._parts(queries)[0])

    def explain_regions(self, embeddings: Tensor) -> Tensor | None:
        return self.qpn.explain_regions(self._parts(embeddings)[1])

    def region_boxes(self) -> list[Region]:
        return self.qpn.region_boxes()

    def working_floats(self, shots: int, embedding: tuple[int, ...]) -> int:
        return max(head.working_floats(shots, embedding) for head in (self.mlcn, self.qpn))

    def _parts(self, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        regions = len(self.qpn.regions)
        return embeddings[..., :-regions, :], embeddings[..., -regions:, :]
