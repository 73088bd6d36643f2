"""The head of LRPABN.

Only the outline is from the paper: alignment, low-rank pairwise bilinear pooling and a comparator. Every width, the
form of the alignment layer and the weight of its loss are our interpretation.
"""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional as F

from fewsight.core.features import Features, FeatureShape
from fewsight.core.settings import Settings
from fewsight.methods.base import Head, State, register_head
from fewsight.methods.ops.vectors import class_means, unit
from fewsight.methods.shared import Width, mlp, relation_mlp


class LRPABNSettings(Settings):
    rank: Width = 512
    hidden_width: Width = 64
    alignment_weight: NonNegativeFloat = 0.01


@register_head("lrpabn")
class LRPABN(Head):
    """Low-rank pairwise alignment bilinear network. Our interpretation of the paper's outline.

    Huang et al., "Low-Rank Pairwise Alignment Bilinear Network for Few-Shot Fine-Grained Image Classification" (2019).
    https://arxiv.org/abs/1908.01313

    Args:
        rank: The width of the bilinear pooling.
        hidden_width: The width of the comparator.
        alignment_weight: The weight of the alignment loss.
    """

    Settings = LRPABNSettings

    def __init__(self, shape: FeatureShape, settings: LRPABNSettings) -> None:
        super().__init__(shape, settings)
        self.alignment = mlp(shape.positions, shape.positions, shape.positions)
        self.of_class, self.of_query = (nn.Linear(shape.channels, settings.rank, bias=False) for _ in range(2))
        self.of_query.load_state_dict(self.of_class.state_dict())  # so that products start as a similarity
        self.comparator = relation_mlp(shape.positions * settings.rank, settings.hidden_width)

    def embed(self, features: Features) -> Tensor:
        """-> descriptors [B, M, C]."""
        return features.descriptors

    def fit(self, support: Tensor, mask: Tensor) -> State:
        means = class_means(support, mask)
        return {"aligned": means + self.alignment(means.mT).mT}

    def score(self, state: State, queries: Tensor) -> Tensor:
        """The relations before their sigmoid."""
        pooled = self.bilinear(state, queries)
        roots = pooled * (pooled.abs() + 1e-2).rsqrt()  # the signed square root, with a finite slope at zero
        return self.comparator(unit(roots).flatten(3) * self.settings.rank**0.5)[..., 0]

    def bilinear(self, state: State, queries: Tensor) -> Tensor:
        """-> [E, Q, N, M, rank]."""
        return self.of_class(state["aligned"])[:, None] * self.of_query(queries)[:, :, None]

    def losses(self, support: Tensor, mask: Tensor, queries: Tensor, targets: Tensor) -> dict[str, Tensor]:
        state, labels = self.fit(support, mask), F.one_hot(targets, mask.shape[1]).to(queries.dtype)
        own_class = torch.einsum("eqn,enmc->eqmc", labels, state["aligned"])
        return {
            "episode": F.mse_loss(self.score(state, queries).sigmoid(), labels),
            "alignment": self.settings.alignment_weight * F.mse_loss(own_class, queries),
        }

    def working_floats(self, shots: int, embedding: tuple[int, ...]) -> int:
        return self.shape.positions * self.settings.rank
