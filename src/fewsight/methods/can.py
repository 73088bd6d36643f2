"""The head of CAN."""

from typing import Annotated

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn
from torch.nn import functional as F

from fewsight.core.features import Features, FeatureShape
from fewsight.core.settings import Settings
from fewsight.methods.base import Head, Lesson, State, Traits, register_head
from fewsight.methods.ops.vectors import cosine, unit, zero_masked
from fewsight.methods.shared import along_last_axis, soft_cross_entropy


class CANSettings(Settings):
    scale: PositiveFloat = 7.0
    attention_temperature: PositiveFloat = 0.025
    episode_weight: PositiveFloat = 0.5
    adopted: tuple[Annotated[float, Field(gt=0, le=1)], ...] = ()


@register_head("can")
class CAN(Head):
    """Cross attention network: a query and a class each attend to the regions that they share.

    Hou et al., "Cross Attention Network for Few-shot Classification" (2019).
    https://arxiv.org/abs/1910.07677

    Args:
        scale: Multiplies the logits.
        attention_temperature: Divides the attention's logits.
        episode_weight: The weight of the episode loss beside the base-class loss.
        adopted: For CAN+T, the fraction of the queries that join the shots in each round.
    """

    Settings = CANSettings

    def __init__(self, shape: FeatureShape, settings: CANSettings) -> None:
        super().__init__(shape, settings)
        self.squeeze, self.norm = nn.Linear(shape.positions, shape.height), nn.BatchNorm1d(shape.height)
        self.expand = nn.Linear(shape.height, shape.positions)

    @property
    def traits(self) -> Traits:
        transductive = bool(self.settings.adopted)
        return self.traits_with(transductive=transductive, classwise=not transductive, uses_base_classifier=True)

    def embed(self, features: Features) -> Tensor:
        """-> descriptors [B, M, C]."""
        return features.descriptors

    def fit(self, support: Tensor, mask: Tensor) -> State:
        return {"sums": zero_masked(support, mask).sum(2), "counts": mask.sum(2)}

    def score(self, state: State, queries: Tensor) -> Tensor:
        sums, counts = state["sums"], state["counts"][..., None, None]
        logits = self._pooled_logits(sums / counts, queries)
        for share in self.settings.adopted:  # CAN+T: the most confident queries join their classes
            confidence, ways = logits.max(-1)
            most_confident = (-confidence).argsort(dim=1).argsort(dim=1) < round(share * queries.shape[1])
            joined = F.one_hot(ways, sums.shape[1]).where(most_confident[..., None], 0).to(queries.dtype)
            maps = (sums + torch.einsum("eqn,eqmc->enmc", joined, queries)) / (counts + joined.sum(1)[..., None, None])
            logits = self._pooled_logits(maps, queries)
        return logits

    def multipliers(self, classes: Tensor, queries: Tensor) -> Tensor:
        """1 + attention [2, E, Q, N, M], of the query and of the class."""
        cosines = torch.einsum("eqic,enjc->eqnij", unit(queries), unit(classes))
        cosines = torch.stack([cosines, cosines.mT])
        kernel = self.expand(along_last_axis(self.norm, self.squeeze(cosines.mean(-2))).relu())
        return 1 + ((cosines * kernel[..., None, :]).mean(-1) / self.settings.attention_temperature).softmax(-1)

    def training_losses(self, lesson: Lesson) -> dict[str, Tensor]:
        """Both losses are taken at every position of the query."""
        state, queries = self.fit(lesson.support, lesson.mask), lesson.queries
        classes = state["sums"] / state["counts"][..., None, None]
        query_attention, class_attention = self.multipliers(classes, queries)
        pooled = unit(torch.einsum("eqnm,enmc->eqnc", class_attention, classes))
        labels = F.one_hot(lesson.targets, classes.shape[1]).to(queries.dtype)
        episode = soft_cross_entropy(self.settings.scale * unit(queries) @ pooled.mT, labels[:, :, None])
        attended = queries * (query_attention * labels[..., None]).sum(2)[..., None]
        base_labels = lesson.classes.gather(1, lesson.targets).flatten().repeat_interleave(queries.shape[2])
        return {
            "episode": self.settings.episode_weight * episode.mean(),
            "global": F.cross_entropy(lesson.base_classifier(attended).flatten(0, 2), base_labels),
        }

    def working_floats(self, shots: int, embedding: tuple[int, ...]) -> int:
        return max(2 * self.shape.positions**2, self.shape.channels)

    def _pooled_logits(self, classes: Tensor, queries: Tensor) -> Tensor:
        query_attention, class_attention = self.multipliers(classes, queries)
        pooled_classes = torch.einsum("eqnm,enmc->eqnc", class_attention, classes)
        return self.settings.scale * cosine(query_attention @ queries, pooled_classes)
