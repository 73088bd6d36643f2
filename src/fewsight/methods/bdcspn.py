"""The head of BD-CSPN."""

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn
from torch.nn import functional as F

from fewsight.methods.base import State, Traits, register_head
from fewsight.methods.ops.vectors import list_shots, unit
from fewsight.methods.shared import CosineLayer, CountOrZero, VectorHead, VectorSettings


class BDCSPNSettings(VectorSettings):
    sharpness: NonNegativeFloat = 10.0
    gathered: CountOrZero = 8
    scale: PositiveFloat = 10.0


@register_head("bdcspn")
class BDCSPN(VectorHead):
    """Prototype rectification: queries are shifted towards the shots, and the most confident refine prototypes.

    Liu et al., "Prototype Rectification for Few-Shot Learning" (2020).
    https://arxiv.org/abs/1911.10713

    Args:
        features: The vector of an image: the `pooled` one, the `flat` map, or each channel's `max`.
        sharpness: ε, which multiplies the cosines that weigh a prototype's members.
        gathered: The maximum number of queries that join one class.
        scale: Multiplies the logits.
    """

    Settings = BDCSPNSettings
    traits = Traits(transductive=True, classwise=False)

    def base_classifier(self, classes: int) -> nn.Module:
        return CosineLayer(self.width, classes, self.settings.scale, shared_length=True)

    def fit(self, support: Tensor, mask: Tensor) -> State:
        shots, labels = list_shots(unit(support), mask)
        return {"shots": shots, "labels": labels}

    def score(self, state: State, queries: Tensor) -> Tensor:
        shifted = shift_to_shots(state, unit(queries))
        return self.settings.scale * unit(shifted) @ unit(self.rectified(state, shifted)).mT

    def rectified(self, state: State, shifted: Tensor) -> Tensor:
        """The new prototypes [E, N, D]."""
        shots, labels = state["shots"], state["labels"]
        points = torch.cat([shots, shifted], 1)
        cosines = unit(points) @ unit(labels.mT @ shots).mT
        query_cosines = cosines[:, shots.shape[1] :]
        nearest = F.one_hot(query_cosines.argmax(-1), labels.shape[2]).bool()
        ranks = query_cosines.masked_fill(~nearest, -2).argsort(dim=1, descending=True).argsort(dim=1)
        members = torch.cat([labels > 0, nearest & (ranks < self.settings.gathered)], 1)
        return (self.settings.sharpness * cosines).masked_fill(~members, -torch.inf).softmax(1).mT @ points


def shift_to_shots(state: State, queries: Tensor) -> Tensor:
    """The queries [E, Q, D], moved so that their mean is the shots'. A single query is left as it is."""
    if queries.shape[1] == 1:
        return queries
    mean = state["shots"].sum(1, keepdim=True) / state["labels"].sum((1, 2), keepdim=True)
    return queries + mean - queries.mean(1, keepdim=True)
