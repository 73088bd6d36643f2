"""The head of FEAT."""

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor, nn
from torch.nn import functional as F

from fewsight.core.features import FeatureShape
from fewsight.methods.base import State, Traits, episode_loss, register_head
from fewsight.methods.ops.vectors import class_means, list_shots, squared_distances, zero_masked
from fewsight.methods.shared import VectorHead, VectorSettings, soft_cross_entropy


class FEATSettings(VectorSettings):
    temperature: PositiveFloat = 64.0
    contrast_weight: NonNegativeFloat = 0.01
    contrast_temperature: PositiveFloat = 64.0
    dropout: float = Field(0.5, ge=0, lt=1)


@register_head("feat")
class FEAT(VectorHead):
    """Few-shot embedding adaptation: self-attention moves an episode's prototypes apart.

    Ye et al., "Few-Shot Learning via Embedding Adaptation with Set-to-Set Functions" (2020).
    https://arxiv.org/abs/1812.03664

    Args:
        features: The vector of an image: the `pooled` one, the `flat` map, or each channel's `max`.
        temperature: Divides the logits.
        contrast_weight: The weight of the contrastive loss.
        contrast_temperature: Divides the logits of the contrastive loss.
        dropout: The dropout rate after the attention.
    """

    Settings = FEATSettings
    traits = Traits(needs_training=True, classwise=False)

    def __init__(self, shape: FeatureShape, settings: FEATSettings) -> None:
        super().__init__(shape, settings)
        self.query, self.key, self.value = (nn.Linear(self.width, self.width, bias=False) for _ in range(3))
        self.output, self.norm = nn.Linear(self.width, self.width), nn.LayerNorm(self.width)
        self.attention_dropout, self.dropout = nn.Dropout(0.1), nn.Dropout(settings.dropout)
        for layer in (self.query, self.key, self.value, self.output):
            nn.init.xavier_normal_(layer.weight)

    def adapt(self, vectors: Tensor, members: Tensor | None = None) -> Tensor:
        """The set function on [..., n, D]. Only the ``members`` [..., n] are attended to."""
        logits = self.query(vectors) @ self.key(vectors).mT / self.width**0.5
        if members is not None:
            logits = logits.masked_fill(~members[..., None, :], -torch.inf)
        mixed = self.attention_dropout(logits.softmax(-1)) @ self.value(vectors)
        return self.norm(vectors + self.dropout(self.output(mixed)))

    def fit(self, support: Tensor, mask: Tensor) -> State:
        return {"prototypes": self.adapt(class_means(support, mask))}

    def score(self, state: State, queries: Tensor) -> Tensor:
        return -squared_distances(queries, state["prototypes"]) / self.settings.temperature

    def losses(self, support: Tensor, mask: Tensor, queries: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """The contrastive loss adapts each class's shots and queries as one set, and classifies them by its mean."""
        ways, (shots, labels) = mask.shape[1], list_shots(support, mask)
        query_labels = F.one_hot(targets, ways)
        sets = torch.cat([zero_masked(support, mask), queries[:, None].expand(-1, ways, -1, -1)], 2)
        members = torch.cat([mask, query_labels.mT.bool()], 2)
        centres = class_means(self.adapt(sets, members), members)
        logits = -squared_distances(torch.cat([shots, queries], 1), centres) / self.settings.contrast_temperature
        labels = torch.cat([labels, query_labels], 1)
        return {
            "episode": episode_loss(self(support, mask, queries), targets),
            "contrast": self.settings.contrast_weight * soft_cross_entropy(logits, labels).sum() / labels.sum(),
        }
